"""Optimise a model from file to file, with netrule or a peer. Runs in that tool's own Python.

Usage: python optimizers.py TOOL SOURCE TARGET [SMALL RUNS]

With SMALL, it warms up on that model, and prints the least time of the runs.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path


def with_netrule(source: str, target: str, verify: bool = False) -> None:
    import netrule

    netrule.load(source).optimize(verify=verify).save(target)


def with_onnx_runtime(source: str, target: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def with_onnxscript(source: str, target: str) -> None:
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), target)


def with_onnxslim(source: str, target: str) -> None:
    import onnx
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), target)


def with_caffe2(source: str, target: str) -> None:
    """Of Caffe2's passes, only this one, which folds batch norms, does any of the same work."""
    from caffe2.proto import caffe2_pb2
    from caffe2.python import core, workspace

    workspace.ResetWorkspace()
    workspace.RunNetOnce(Path(source, "init_net.pb").read_bytes())
    folded = workspace.C.transform_fuseConvBN(Path(source, "predict_net.pb").read_bytes())
    read = {name for op in caffe2_pb2.NetDef.FromString(folded).op for name in op.input}
    init = caffe2_pb2.NetDef()
    for name in filter(workspace.HasBlob, sorted(read)):
        value = workspace.FetchBlob(name)
        fill = core.CreateOperator("GivenTensorFill", [], name, shape=value.shape, values=value)
        init.op.append(fill)
    Path(target).mkdir(exist_ok=True)
    Path(target, "predict_net.pb").write_bytes(folded)
    Path(target, "init_net.pb").write_bytes(init.SerializeToString())


TOOLS: dict[str, Callable[[str, str], None]] = {
    "netrule": with_netrule,
    "netrule, verified": partial(with_netrule, verify=True),
    "ONNX Runtime": with_onnx_runtime,
    "onnxscript": with_onnxscript,
    "OnnxSlim": with_onnxslim,
    "Caffe2": with_caffe2,
}


def main(tool: str, source: str, target: str, small: str = "", runs: str = "1") -> None:
    if small:
        TOOLS[tool](small, target)
    times = []
    for _ in range(int(runs)):
        start = time.perf_counter()
        TOOLS[tool](source, target)
        times.append(time.perf_counter() - start)
    print(min(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
