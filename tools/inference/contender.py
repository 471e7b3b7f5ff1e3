"""Check, then time, one runtime on one net, and print the figures as JSON.

Usage: python contender.py RUNTIME FOLDER EXPECTED.npz SECONDS

Each runtime gets a process of its own, so that its threads and its peak memory are its alone.
Caffe2's interpreter runs this file too, so it keeps to Python 3.9.
"""

from __future__ import annotations

import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

Arrays = dict[str, Any]


class Loaded(NamedTuple):
    run: Callable[[], Arrays]
    profile: Callable[[], dict[str, Any]] = dict


def load_netrule(folder: Path, inputs: Arrays, outputs: list[str]) -> Loaded:
    import netrule

    runner = netrule.load(folder).compile()

    def profile() -> dict[str, Any]:
        seconds: Counter[str] = Counter()
        for _ in range(5):
            runner.run(inputs, outputs, profile=True)
            for row in runner.plan():
                seconds.update({f"{row.type} on {row.backend}": row.seconds or 0})
        ((slowest, spent),) = seconds.most_common(1)
        return {
            "slowest": f"{slowest}, {spent / seconds.total():.0%}",
            "on_numpy": sorted({row.type for row in runner.plan() if row.backend == "numpy"}),
        }

    return Loaded(partial(runner.run, inputs, outputs), profile)


def load_onnxruntime(folder: Path, inputs: Arrays, outputs: list[str]) -> Loaded:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(folder / ".peer.onnx"))
    return Loaded(lambda: {name: session.run([name], inputs)[0] for name in outputs})


def load_caffe2(folder: Path, inputs: Arrays, outputs: list[str], ideep: bool = False) -> Loaded:
    from caffe2.proto import caffe2_pb2
    from caffe2.python import transformations, workspace
    from google.protobuf import text_format

    device = caffe2_pb2.DeviceOption(device_type=caffe2_pb2.IDEEP if ideep else caffe2_pb2.CPU)

    def read(path: Path) -> Any:
        net = caffe2_pb2.NetDef()
        if path.suffix == ".pbtxt":
            # A step net is text inside an argument, and has device options of its own.
            text = re.sub(r"cuda_gpu_id: \d+|device_type: 1\b", "", path.read_text("utf-8"))
            text_format.Parse(text, net)
        else:
            net.ParseFromString(path.read_bytes())
        for placed in (net, *net.op):
            placed.device_option.CopyFrom(device)
        return net

    def feed() -> None:
        for name, value in inputs.items():
            workspace.FeedBlob(name, value, device)

    workspace.RunNetOnce(read(folder / "init_net.pb"))
    net = read(next(folder.glob("predict_net.*")))
    net.name = "predict"
    feed()
    for name in net.external_input:
        workspace.CreateBlob(name)
    if ideep:
        transformations.optimizeForMKLDNN(Wrapped(net))
    workspace.CreateNet(net)

    def run() -> Arrays:
        feed()
        workspace.C.run_net(net.name, 1, False)
        return {name: workspace.FetchBlob(name) for name in outputs}

    return Loaded(run)


class Wrapped:
    """Caffe2's passes take an object whose `Proto` gives the net."""

    def __init__(self, net: Any) -> None:
        self.Proto = lambda: net


RUNTIMES: dict[str, Callable[[Path, Arrays, list[str]], Loaded]] = {
    "netrule": load_netrule,
    "onnxruntime": load_onnxruntime,
    "caffe2": load_caffe2,
    "caffe2-ideep": partial(load_caffe2, ideep=True),
}


def is_right(actual: Any, expected: Any) -> bool:
    """Compare at the goldens' tolerance: pixels may be off by one."""
    rtol, atol = (0, 1) if expected.dtype == np.uint8 else (1e-3, 1e-5)
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol, atol)


def measure(runtime: str, folder: Path, expected: Arrays, seconds: float) -> dict[str, Any]:
    loaded = RUNTIMES[runtime](folder, dict(np.load(folder / "inputs.npz")), list(expected))
    results = loaded.run()
    if wrong := [name for name in expected if not is_right(results[name], expected[name])]:
        sys.exit(f"{runtime} gives a wrong {wrong[0]}")
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < 5 or perf_counter() < deadline:
        began = perf_counter()
        loaded.run()
        times.append(perf_counter() - began)
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return {"seconds": statistics.median(times), "peak": int(peak) * 1024, **loaded.profile()}


if __name__ == "__main__":
    runtime, folder, expected, seconds = sys.argv[1:]
    print(json.dumps(measure(runtime, Path(folder), dict(np.load(expected)), float(seconds))))
