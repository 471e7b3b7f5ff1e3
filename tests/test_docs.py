"""Run the examples of README.md and docs/*.md. Each page has a folder, and its blocks run in order.

The words after a block's language say what to do with it:

- `file=NAME` writes it to that file.
- `python run` executes it, and `rules run` compiles it.
- `console run` runs each `$ netrule ...` line, and compares what it prints with the lines below it,
  where `...` stands for anything.
- `yaml run` runs the netrule commands of a workflow, which must succeed.
- `sh` alone is for what needs a network or hours. Its scripts and netrule's options must exist.
"""

import contextlib
import doctest
import io
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from netrule.cli import main
from netrule.matching.rule_sets import compile_file
from netrule.runtime import kernels
from support.command_line import netrule_command

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its nets and rules are copied from rules/, where they are tested.
WRITTEN_PAGES = [page for page in PAGES if page.name != "rules.md"]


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


def run_workflow(text):
    steps = [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    for command in (step.get("run", "") for step in steps):
        if command.startswith("netrule "):
            result = netrule_command(*shlex.split(command)[1:])
            assert result.status == 0, result
    for step in steps:
        assert Path(step.get("with", {}).get("sarif_file", ".")).exists()


def check_shell(text):
    for script in re.findall(r"\b(?:tools|examples)/\S+\.py", text):
        assert (ROOT / script).exists()
    for command, rest in re.findall(r"^netrule (\w+)((?:.|\n )*)", text, re.MULTILINE):
        known = re.findall(r"--?[a-z-]+", netrule_command(command, "--help").out)
        assert known and set(re.findall(r"(?<!\w)--?[a-z][a-z-]*", rest)) <= set(known)


@pytest.mark.parametrize("page", WRITTEN_PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kernels, "_user_kernels", {})
    variables = {}
    for language, action, text in BLOCK.findall(page.read_text("utf-8")):
        match language, action:
            case _, _ if action.startswith("file="):
                path = Path(action.removeprefix("file="))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
            case "python", "run":
                exec(compile(text, page.name, "exec"), variables)
            case "rules", "run":
                Path("example.rules").write_text(text, "utf-8")
                compile_file(Path("example.rules"))
            case "console", "run":
                run_console(text)
            case "yaml", "run":
                run_workflow(text)
            case "sh", "":
                check_shell(text)
            case _:
                assert (language, action) == ("text", ""), f"nothing runs this block:\n{text}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in LINK.findall(prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text("utf-8").partition("## Documentation")[2]
    assert {ROOT / path for path, _ in LINK.findall(table)} == set(PAGES[1:])
