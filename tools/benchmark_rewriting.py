"""Time loading, querying and rewriting, through the Python API and the command line.

Usage: python tools/benchmark_rewriting.py [--ops 100000]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import netrule


def chain(type: str, count: int, **args: Any) -> netrule.Model:
    net = netrule.NetBuilder()
    x = net.input("x", (1, 4))
    for index in range(count):
        x = net.op(type, x, f"v{index}", **args)
    net.output(x)
    return net.build()


def conv_bn_relu(count: int) -> netrule.Model:
    net, random = netrule.NetBuilder(), np.random.default_rng(0)
    x = net.input("x", (1, 8, 4, 4))
    for layer in range(count // 3):
        w = net.weight(f"w{layer}", random.normal(0, 0.3, (8, 8, 1, 1)))
        norm = [net.weight(f"{name}{layer}", random.uniform(0.5, 1.5, 8)) for name in "sbmv"]
        net.op("Conv", [x, w], f"conv{layer}", kernel=1)
        net.op("SpatialBN", [f"conv{layer}", *norm], f"bn{layer}", is_test=1)
        x = net.op("Relu", f"bn{layer}", f"relu{layer}")
    net.output(x)
    return net.build()


def best_of_three(job: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def optimize(source: Path, target: Path, pack: str) -> netrule.Model:
    result = netrule.load(source).optimize([pack], verify=False)
    result.save(target)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=100_000)
    large = parser.parse_args().ops
    cases: list[tuple[str, str, Callable[[], netrule.Model]]] = [
        *(
            ("Conv, BatchNorm, Relu", "default", partial(conv_bn_relu, n))
            for n in (12, large // 10, large)
        ),
        ("Relu", "in_place", partial(chain, "Relu", large)),
        ("Dropout", "default", partial(chain, "Dropout", large, is_test=1)),
    ]
    print(
        "| Chain | Ops | Pack | Rounds | Python, warm | Command |",
        "| --- | --: | --- | --: | --: | --: |",
        sep="\n",
    )
    for name, pack, build in cases:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in"), Path(folder, "out")
            build().save(source)
            report = optimize(source, target, pack).report
            assert report is not None
            assert report.applied
            warm = best_of_three(partial(optimize, source, target, pack))
            command = [sys.executable, "-m", "netrule", "optimize", str(source), "-o", str(target)]
            command += ["--rules", pack, "--no-verify"]
            cold = best_of_three(partial(subprocess.run, command, check=True, capture_output=True))
        print(
            f"| {name} | {report.ops_before:,} | `{pack}` | {report.rounds} "
            f"| {warm:.2f} s | {cold:.2f} s |"
        )


if __name__ == "__main__":
    main()
