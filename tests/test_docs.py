"""Run the examples of README.md and docs/*.md. Each page has a folder, and its blocks run in order.

The words after a block's language say what to do with it:

- `file=NAME` writes it to that file.
- `python run` executes it, and `rules run` compiles it.
- `console run` runs each `$ netrule ...` line, and compares what it prints with the lines below it,
  where `...` stands for anything.
"""

import contextlib
import doctest
import io
import re
import shlex
import shutil
from pathlib import Path

import pytest

from netrule.cli import main
from netrule.matching.rule_sets import compile_file

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w+) (run|file=\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def printed_by(arguments):
    both = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with (
        contextlib.redirect_stdout(both),
        contextlib.redirect_stderr(both),
        contextlib.suppress(SystemExit),
    ):
        main(arguments)
    return both.buffer.getvalue().decode()


def run_console(text):
    for example in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "netrule"
        actual, expected = printed_by(arguments).strip(), expected.strip()
        agrees = doctest.OutputChecker().check_output(expected, actual, doctest.ELLIPSIS)
        assert agrees, f"$ {command}\n{actual}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, action, text in BLOCK.findall(page.read_text("utf-8")):
        if action != "run":
            path = Path(action.removeprefix("file="))
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), variables)
        elif language == "rules":
            Path("example.rules").write_text(text, "utf-8")
            compile_file(Path("example.rules"))
        else:
            assert language == "console"
            run_console(text)
