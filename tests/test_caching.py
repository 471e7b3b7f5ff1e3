"""The disk cache saves time, and never changes an answer."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from netrule import NetruleError, find
from netrule.authoring.listing_reader import read_listing
from netrule.language.compiler import Compiler
from netrule.language.library import Library, builtin_paths
from netrule.matching.rule_sets import compile_file
from netrule.resources import PACKAGE
from netrule.system import caching
from netrule.system.caching import cached

EXAMPLE = Path(__file__).parents[1] / "examples" / "tiny_resnet"
NET = read_listing("x = input([1, 2])\na = Relu(x)\nb = Tanh(a)")
COMMAND = """
import sys
from netrule.cli import main
try:
    main()
finally:
    print("imported:", *sorted({"lark", "sqlalchemy", "onnx"} & sys.modules.keys()))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(caching, "_is_unedited", lambda *_: True)
    return tmp_path / "cache"


def stored(folder):
    assert cached(lambda: "old", "test") == "old"
    (entry,) = folder.iterdir()
    return entry


def test_an_entry_is_used_again_under_its_key_alone(folder):
    stored(folder)
    assert cached(lambda: "new", "test") == "old"
    assert cached(lambda: "new", "test", 1) == "new"


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data.replace(b"old", b"odd")],
    ids=["empty", "short", "changed"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    entry = stored(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(lambda: "new", "test") == "new"
    assert cached(lambda: "newer", "test") == "new"


def test_an_entry_that_is_not_private_is_ignored(folder):
    stored(folder).chmod(0o644)
    assert cached(lambda: "new", "test") == "new"


def test_an_entry_of_another_user_is_ignored(folder, monkeypatch):
    owner = stored(folder).stat().st_uid
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert cached(lambda: "new", "test") == "new"


def test_an_entry_cannot_call_a_function(folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    caching._write(stored(folder), pickle.dumps(MakesFolder()))
    assert cached(lambda: "new", "test") == "new"
    assert not (tmp_path / "made").exists()


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert [cached(lambda value=value: value, "test") for value in "ab"] == ["a", "b"]


def test_the_oldest_entries_go_and_other_files_stay(folder, monkeypatch):
    os.utime(stored(folder), (1, 1))
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setattr(caching, "MAX_BYTES", 50_000)
    for number in range(30):
        cached(lambda: "x" * 10_000, "test", number)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 61_000
    assert (folder / "notes.txt").read_text() == "mine"
    assert cached(lambda: "new", "test") == "new"


def test_writers_at_once_leave_one_whole_entry(folder):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: cached(lambda: "x" * 100_000, "test"), range(64))
    assert set(results) == {"x" * 100_000}
    assert len(list(folder.iterdir())) == 1


def test_an_edit_to_an_imported_file_is_seen(tmp_path):
    main, inner = tmp_path / "main.rules", tmp_path / "inner.rules"
    main.write_text('import "inner.rules"\nrelation outer(op):\n  match chosen(op)')
    for kind in ("Relu", "Tanh", "Relu"):
        inner.write_text(f"relation chosen(op):\n  match op: {kind}")
        os.utime(inner, (1, 1))
        assert [m.values["op"].type for m in find("outer(op)", NET, rules=[main])] == [kind]
    inner.write_text('relation chosen(op):\n  sql "SELECT nothing FROM ops"')
    for _ in range(2):
        with pytest.raises(NetruleError, match="nothing"):
            compile_file(main)


def test_a_stored_rewrite_builds_with_the_signatures_in_use():
    compilers = [Compiler(Library(builtin_paths()["fold"])) for _ in range(2)]
    fresh, loaded = (compiler.rewrite("fold_batch_norm") for compiler in compilers)
    assert loaded.query == fresh.query
    assert loaded.builds[0].signature is compilers[1].signatures["Conv"]
    assert loaded.leaves.keys() <= set(loaded.declaration.walk())


@pytest.fixture
def engine(tmp_path):
    """A copy of the package, which is the one that `python` imports."""
    return shutil.copytree(PACKAGE, tmp_path / "netrule")


def python(engine, *arguments):
    command = [sys.executable, "-c", *map(str, arguments)]
    done = subprocess.run(command, cwd=engine.parent, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


@pytest.mark.parametrize("edited", ["language/query.py", "schema/tables.toml"])
def test_an_edit_to_the_engine_is_seen(engine, edited):
    ask = "import sys, netrule.system.caching as c; print(c.cached(lambda: sys.argv[1], 't'))"
    assert python(engine, ask, "a") == python(engine, ask, "b") == ["a"]
    with (engine / edited).open("a") as file:
        file.write("# edited\n")
    assert python(engine, ask, "c") == ["c"]


def test_nothing_is_stored_after_the_engine_changes_under_a_process(engine, folder):
    script = (
        "import os, netrule.system.caching as c; os.utime(c.__file__, (1, 1)); c.cached(str, 't')"
    )
    python(engine, script)
    assert not folder.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["optimize", EXAMPLE, "-o", "out", "--no-verify", "--rules", "mine.rules"],
        ["find", "fold_batch_norm(conv=c)", EXAMPLE],
    ],
    ids=["optimize", "find"],
)
def test_a_repeated_command_compiles_nothing(engine, arguments):
    (engine.parent / "mine.rules").write_text("import default\npack mine:\n  use default")
    first, second = (python(engine, COMMAND, *arguments) for _ in range(2))
    assert first[:-1] == second[:-1] != []
    assert (first[-1], second[-1]) == ("imported: lark sqlalchemy", "imported:")
