"""Audit a folder of different ONNX models, beside a loop of onnx.load and onnx.checker."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from benchmarks.measuring import NETRULE, Measure, Options, measure, print_header, print_row
from sample_models import write_models

_RUNS = 3
_PATTERNS = ("t = Conv(x, ...), y = Relu(t)", "t = Softmax(x), y = MatMul(t, v)")
_PEER = """
import pathlib, sys, time, onnx
start = time.perf_counter()
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.onnx")):
    onnx.checker.check_model(onnx.load(path))
print(time.perf_counter() - start)
"""
_AUDIT = """
import sys, time
from netrule import audit
start = time.perf_counter()
result = audit(sys.argv[1], db=sys.argv[2] or None)
print(time.perf_counter() - start)
assert result.passed and len(result.models) == int(sys.argv[3])
"""
_FIND = """
import json, sys, time
from netrule import Catalog
catalog, times = Catalog(sys.argv[1]), []
for _ in range(4):
    start = time.perf_counter()
    found = catalog.find(sys.argv[2])
    times.append(time.perf_counter() - start)
print(json.dumps([len(found), min(times[1:])]))
"""


def run(options: Options) -> None:
    count = 100 if options.quick else 1000
    tree, db = options.scratch / "models", options.scratch / "models.duckdb"
    paths = write_models(tree, count)
    os.sync()
    _beside_peer(tree, db, count)
    # Links stand for the further models, since 10,000 would take 40 GB.
    for copy in range(11):
        (folder := options.scratch / "many" / str(copy)).mkdir(parents=True)
        for path in paths:
            (folder / path.name).hardlink_to(path)
    _at_scale(options.scratch / "many", db, count)


def _first(command: list[object], db: Path, runs: int = _RUNS) -> Measure:
    results = []
    for _ in range(runs):
        db.unlink(missing_ok=True)
        results.append(measure(command))
    return min(results)


def _beside_peer(tree: Path, db: Path, count: int) -> None:
    peer = measure([sys.executable, "-c", _PEER, tree], _RUNS)
    loop = float(peer.output)
    caption = f"{count:,} models of 4 MB, with all default checks, against the peer's loop alone."
    print_header(caption, "Job", "Command", "Speed-up", "Python", "Speed-up")
    print_row("`onnx.load` and `check_model`", peer, None, f"{loop:.3g} s", None)

    def row(job: str, command: Measure, call: Measure | None) -> None:
        seconds = float(call.output) if call else None
        in_python = (f"{seconds:.3g} s", f"{loop / seconds:.1f}") if seconds else (None, None)
        print_row(job, command, f"{loop / command.seconds:.1f}", *in_python)

    plain: list[object] = [*NETRULE, "audit", tree]
    kept, call = [*plain, "--db", db], [sys.executable, "-c", _AUDIT, tree]
    row("First audit", measure(plain, _RUNS), measure([*call, "", count], _RUNS))
    empty_cache = ["env", f"NETRULE_CACHE_DIR={db.with_name('cache')}"]
    row("The same, with no rules compiled yet", measure([*empty_cache, *plain]), None)
    row("The same, with `--jobs 1`", measure([*plain, "--jobs", 1]), None)
    row("First audit with `--db`", _first(kept, db), _first([*call, db, count], db))
    row("Repeat", measure(kept, _RUNS), measure([*call, db, count], _RUNS))


def _at_scale(many: Path, db: Path, count: int) -> None:
    caption = "Ten times as many. Memory is the largest process's."
    print_header(caption, "Models", "First audit", "With `--db`", "Repeat", "Catalog")
    for copies in (1, 10):
        plain: list[object] = [*NETRULE, "audit", *(many / str(n) for n in range(copies))]
        kept = [*plain, "--db", db]
        times = (measure(plain), _first(kept, db, runs=1), measure(kept))
        print_row(f"{copies * count:,}", *times, f"{db.stat().st_size / 1e6:,.0f} MB")
    measure([*NETRULE, "audit", many, "--db", db])
    query = [*NETRULE, "sql", "SELECT count(*) FROM ops", db, "--format", "csv"]
    ops = int(measure(query).output.split()[-1])
    caption = f"Patterns over a catalog of {ops:,} ops."
    print_header(caption, "Pattern", "Matches", "Python, warm", "`find --count`")
    for pattern in _PATTERNS:
        matches, seconds = json.loads(measure([sys.executable, "-c", _FIND, db, pattern]).output)
        command = measure([*NETRULE, "find", pattern, db, "--count"], _RUNS)
        assert int(command.output) == matches
        print_row(f"`{pattern}`", f"{matches:,}", f"{seconds:.3g} s", command)
