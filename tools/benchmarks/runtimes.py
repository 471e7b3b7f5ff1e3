"""Run one model on one runtime, in a process of its own.

Usage: python runtimes.py RUNTIME MODEL [REQUEST...]

Requests not given there are read as lines. Each is JSON: the files of inputs and for results, and
the seconds to spend on timing. Its answer is a line with a run's median time and the peak memory.
Caffe2's interpreter runs this file too, so it keeps to Python 3.9.
"""

from __future__ import annotations

import json
import re
import statistics
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Run = Callable[[Arrays], Any]
"""Feeds the inputs, and returns the first output."""


def load_netrule(path: Path, precision: str = "f32") -> Run:
    import netrule

    runner = netrule.load(path).compile(precision=precision)
    return lambda inputs: next(iter(runner.run(inputs).values()))


def load_onnxruntime(path: Path) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    return lambda inputs: session.run(None, inputs)[0]


def load_openvino(path: Path) -> Run:
    # Without this module, OpenVINO sends no statistics of its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()

    @lru_cache(1)
    def request(*shapes: tuple[str, tuple[int, ...]]) -> Any:
        """It is fastest when compiled for fixed shapes."""
        model = core.read_model(path)
        model.reshape({name: list(shape) for name, shape in shapes})
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        return core.compile_model(model, "CPU", settings).create_infer_request()

    def run(inputs: Arrays) -> Any:
        shapes = ((name, value.shape) for name, value in inputs.items())
        return request(*shapes).infer(inputs, share_inputs=True)[0]

    return run


def load_caffe2(folder: Path, on_onednn: bool) -> Run:
    from caffe2.proto import caffe2_pb2
    from caffe2.python import transformations, workspace

    device = caffe2_pb2.DeviceOption(device_type=caffe2_pb2.IDEEP if on_onednn else caffe2_pb2.CPU)

    def read(name: str) -> Any:
        net = caffe2_pb2.NetDef.FromString((folder / name).read_bytes())
        for placed in (net, *net.op):
            placed.device_option.CopyFrom(device)
        return net

    workspace.RunNetOnce(read("init_net.pb"))
    net = read("predict_net.pb")
    net.name = "predict"

    @cache
    def prepare() -> None:
        for name in net.external_input:
            workspace.CreateBlob(name)
        if on_onednn:
            transformations.optimizeForMKLDNN(SimpleNamespace(Proto=lambda: net))
        workspace.CreateNet(net)

    def run(inputs: Arrays) -> Any:
        for name, value in inputs.items():
            workspace.FeedBlob(name, value, device)
        prepare()
        workspace.C.run_net(net.name, 1, False)
        return workspace.FetchBlob((net.external_output or net.op[-1].output)[0])

    return run


RUNTIMES: dict[str, Callable[[Path], Run]] = {
    "netrule": load_netrule,
    "netrule bf16": partial(load_netrule, precision="bf16"),
    "ONNX Runtime": load_onnxruntime,
    "OpenVINO": load_openvino,
    "Caffe2": partial(load_caffe2, on_onednn=False),
    "Caffe2 on oneDNN": partial(load_caffe2, on_onednn=True),
}


def answer(run: Run, inputs: str, results: str, seconds: float) -> dict[str, float]:
    arrays = dict(np.load(inputs))
    np.save(results, run(arrays))
    times: list[float] = []
    while sum(times) < seconds:
        began = perf_counter()
        run(arrays)
        times.append(perf_counter() - began)
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return {"seconds": statistics.median_low(times or [0]), "peak_bytes": int(peak) * 1024}


if __name__ == "__main__":
    loaded = RUNTIMES[sys.argv[1]](Path(sys.argv[2]))
    for line in sys.argv[3:] or sys.stdin:
        print(json.dumps(answer(loaded, **json.loads(line))), flush=True)
