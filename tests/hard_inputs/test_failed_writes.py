"""Whatever stops a write, the old output stays whole and the user is told why."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netrule
from netrule.formats.atomic import write_files
from support.command_line import netrule_command
from support.repositories import write_caffe2, write_onnx

resource = pytest.importorskip("resource")

WRITERS = {
    "optimize": ("optimize", "model", "-o", "out/model"),
    "optimize to text": ("optimize", "model", "-o", "out/model", "--text"),
    "optimize onnx": ("optimize", "onnx/model.onnx", "-o", "out/model.onnx"),
    "convert": ("convert", "model", "-o", "out/model.onnx"),
    "run": ("run", "model", "--inputs", "in.npz", "-o", "out/outputs.npz"),
    "draw": ("draw", "model", "-o", "out/net.svg"),
    "report": ("audit", "model", "-o", "out/report.html"),
    "baseline": ("audit", "model", "--baseline", "out/baseline.json", "--update-baseline"),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_caffe2(tmp_path / "model")
    write_onnx(tmp_path / "onnx/model.onnx", ("Identity", "Relu"))
    np.savez("in.npz", x=np.ones((1, 4), np.float32))


def on_a_full_disk(*arguments):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        return netrule_command(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("arguments", WRITERS.values(), ids=WRITERS)
def test_a_full_disk_or_an_interrupt_leaves_the_old_output(workplace, monkeypatch, arguments):
    assert netrule_command(*arguments).status == 0
    for path in contents("out"):
        path.write_bytes(path.read_bytes() + b"\n" * (path.suffix in (".json", ".pbtxt", ".svg")))
    before = contents("out")
    result = on_a_full_disk(*arguments)
    assert result.status == 2
    assert "error[unwritable_file]: cannot write this: File too large" in result.err
    assert contents("out") == before
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    result = netrule_command(*arguments)
    assert (result.status, result.err.partition(":")[0]) == (130, "interrupted")
    assert contents("out") == before


def test_a_full_disk_leaves_the_catalog_usable(workplace):
    assert netrule_command("audit", "model", "--db", "all.db").status == 0
    result = on_a_full_disk("audit", "model", "onnx", "--db", "all.db")
    assert (result.status, "File too large" in result.err) == (2, True)
    count = netrule_command("sql", "SELECT count(*) AS n FROM models", "all.db", "--format", "csv")
    assert count.out == "n\n1\n"


@pytest.mark.parametrize(
    ("call", "last_line"),
    [
        ("netrule.cli.main(['sql', query, 'model'])", "interrupted:"),
        ("netrule.cli.main(['sql', query, 'all.db'])", "interrupted:"),
        ("netrule.Catalog('all.db').sql(query)", "KeyboardInterrupt"),
    ],
)
def test_an_interrupt_ends_a_long_query(workplace, call, last_line):
    assert netrule_command("audit", "model", "--db", "all.db").status == 0
    script = f"""
import os, signal, threading, duckdb, netrule.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupted(run):
    def start(*arguments):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        return run(*arguments)
    return start
for name in ("to_table", "to_arrow_table"):
    setattr(duckdb.DuckDBPyRelation, name, interrupted(getattr(duckdb.DuckDBPyRelation, name)))
# It would take minutes, most likely on one of DuckDB's own threads.
query = "SET threads = 8; SELECT sum(hash(range)) FROM range(100_000_000_000)"
{call}
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.stderr.decode().splitlines()[-1].startswith(last_line)
    assert result.returncode in (130, -signal.SIGINT)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("added", "data", "model")]
    for path in paths[1:]:
        path.write_bytes(b"old")
    return dict.fromkeys(paths, lambda file: file.write(b"new"))


def before_each_rename(monkeypatch, action):
    replace, calls = Path.replace, []

    def watched(path, target):
        calls.append(path)
        action(len(calls))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", watched)


@pytest.mark.parametrize("failing", range(1, 6))
def test_a_failed_rename_is_rolled_back(tmp_path, files, monkeypatch, failing):
    def fail(number):
        if number == failing:
            raise OSError(5, "Input/output error")

    before = contents(tmp_path)
    before_each_rename(monkeypatch, fail)
    with pytest.raises(netrule.NetruleError, match="cannot write this: Input/output error"):
        write_files(files)
    assert contents(tmp_path) == before


def test_an_interrupt_waits_for_the_renames(tmp_path, files, monkeypatch):
    before_each_rename(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write_files(files)
    assert contents(tmp_path) == dict.fromkeys(files, b"new")


def test_at_no_moment_is_a_model_beside_the_other_data(tmp_path, files, monkeypatch):
    def look(_):
        model = tmp_path / "model"
        seen.append(model.exists() and (tmp_path / "data").read_bytes() != model.read_bytes())

    seen = []
    before_each_rename(monkeypatch, look)
    write_files(files)
    assert seen == [False] * 5


def test_after_a_crash_the_old_files_can_be_renamed_back(workplace, monkeypatch):
    def copy_at_last_rename(number):
        if number == 6:
            shutil.copytree("out", "crashed")

    model = netrule.load("model", inputs={"x": (1, 4)})
    model.save("out")
    before = {path.name: data for path, data in contents("out").items()}
    before_each_rename(monkeypatch, copy_at_last_rename)
    model.save("out")
    with pytest.raises(netrule.NetruleError, match=r"cut short.*-predict_net\.pb"):
        netrule.load("crashed")
    old = Path("crashed").glob(".netrule-old-*")
    assert {path.name.split("-", 3)[3]: path.read_bytes() for path in old} == before


def test_a_termination_leaves_no_draft(tmp_path):
    script = """
import signal
from pathlib import Path
from netrule.formats.atomic import write_files
write_files({Path("a/b/c"): lambda file: signal.raise_signal(signal.SIGTERM)})
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (-signal.SIGTERM, b"")
    assert not list(tmp_path.iterdir())


def test_a_link_to_a_stream_is_not_replaced(workplace):
    with Path("log").open("wb") as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        for out in ("stdout", "-"):
            result = netrule_command("audit", "model", "--format", "csv", "-o", out)
            assert (result.status, "writes only to files" in result.err) == (2, True)
    assert Path("stdout").is_symlink()
    assert not Path("-").exists()


def test_a_private_file_stays_private(tmp_path, files):
    (tmp_path / "model").chmod(0o600)
    write_files(files)
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_a_name_that_is_too_long_is_reported(workplace):
    for arguments in (("draw", "model", "-o", "x" * 300 + ".svg"), ("info", "x" * 300)):
        result = netrule_command(*arguments)
        assert (result.status, result.err.endswith("File name too long\n")) == (2, True)
