"""Audit a folder of different ONNX models, beside a loop of onnx.load and onnx.checker."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks.measuring import NETRULE, Measure, Options, measure, print_header, print_row
from sample_models import write_models

_RUNS = 2
_OPS = (20, 100)
_PATTERNS = ("t = Conv(x, ...), y = Relu(t)", "t = onnx.Softmax(x), y = onnx.MatMul(t, v)")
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
result = audit(sys.argv[1])
print(time.perf_counter() - start)
assert result.passed and len(result.models) == int(sys.argv[2])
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
    caption = f"{count:,} models of 4 MB. A speed-up is over the peer's loop, without its imports."
    titles = "`onnx.load` and `check_model`", "First audit", "With `--db`", "Repeat", "In Python"
    print_header(caption, "Ops in a model", "Files", *titles)
    for ops in _OPS:
        shutil.rmtree(tree, ignore_errors=True)
        paths = write_models(tree, count, ops=ops)
        os.sync()
        _beside_peer(paths, db, ops, on_disk=True)
        _beside_peer(paths, db, ops, on_disk=False)
    # Links stand for the further models, since 10,000 would take 40 GB.
    for copy in range(11):
        (folder := options.scratch / "many" / str(copy)).mkdir(parents=True)
        for path in paths:
            (folder / path.name).hardlink_to(path)
    _at_scale(options.scratch / "many", db, count)


def _beside_peer(paths: list[Path], db: Path, ops: int, on_disk: bool) -> None:
    def best(*command: object, is_repeat: bool = False) -> Measure:
        results = []
        for _ in range(_RUNS):
            if not is_repeat:
                db.unlink(missing_ok=True)
            for path in paths:
                _set_cached(path, not on_disk)
            results.append(measure(command))
        return min(results)

    tree = paths[0].parent
    loop = float(best(sys.executable, "-c", _PEER, tree).output)
    call = float(best(sys.executable, "-c", _AUDIT, tree, len(paths)).output)
    plain = *NETRULE, "audit", tree
    commands = best(*plain), best(*plain, "--db", db), best(*plain, "--db", db, is_repeat=True)
    times = (f"{s:.2f} s, {loop / s:.1f}x" for s in (*(c.seconds for c in commands), call))
    print_row(f"about {ops}", "on disk" if on_disk else "in memory", f"{loop:.2f} s", *times)


def _set_cached(path: Path, is_cached: bool) -> None:
    """Put a file in the system's cache, or take it out."""
    with path.open("rb") as file:
        if is_cached:
            file.read()
        else:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _at_scale(many: Path, db: Path, count: int) -> None:
    caption = "Ten times as many, as ten links to each file of about 100 ops."
    print_header(caption, "Models", "First audit", "With `--db`", "Repeat", "Catalog")
    for copies in (1, 10):
        plain: list[object] = [*NETRULE, "audit", *(many / str(n) for n in range(copies))]
        kept = [*plain, "--db", db]
        db.unlink(missing_ok=True)
        times = (measure(plain), measure(kept), measure(kept))
        print_row(f"{copies * count:,}", *times, f"{db.stat().st_size / 1e6:,.0f} MB")
    measure([*NETRULE, "audit", many, "--db", db])
    query = [*NETRULE, "sql", "SELECT count(*) FROM ops", db, "--format", "csv"]
    ops = int(measure(query).output.split()[-1])
    caption = f"Patterns over a catalog of {ops:,} ops."
    print_header(caption, "Pattern", "Matches", "Python, warm", "`find --count`")
    for pattern in _PATTERNS:
        matches, seconds = json.loads(measure([sys.executable, "-c", _FIND, db, pattern]).output)
        command = measure([*NETRULE, "find", pattern, db, "--count"], _RUNS)
        assert int(command.output) == matches > 0
        print_row(f"`{pattern}`", f"{matches:,}", f"{seconds:.3g} s", command)
