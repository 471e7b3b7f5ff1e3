"""Write the ONNX equivalent of a Caffe2 ResNet, for ONNX Runtime to run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from netrule.graph.program import Op, Program
from netrule.graph.tensors import Array

_OPSET, _IR_VERSION = 17, 8


def write_onnx(program: Program, inputs: Mapping[str, Array], path: Path) -> None:
    ports = {blob: name for name, blob in (*program.inputs.items(), *program.outputs.items())}
    names = [ports.get(blob, f"blob{blob}") for blob in range(len(program.names))]
    nodes = [node for op in program.ops for node in _nodes(op, names)]
    read = {blob for op in program.ops for blob in op.inputs} - ports.keys()
    weights = [
        numpy_helper.from_array(tensor.load(), names[blob])
        for blob, tensor in program.tensors.items()
        if blob in read and tensor.load
    ]
    fed = [_port(name, value.shape) for name, value in inputs.items()]
    results = [_port(name, None) for name in program.outputs]
    graph = helper.make_graph(nodes, "resnet", fed, results, weights)
    opsets = [helper.make_opsetid("", _OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)


def _port(name: str, shape: tuple[int, ...] | None) -> Any:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _nodes(op: Op, names: list[str]) -> list[Any]:
    (x, *others), y, args = [names[blob] for blob in op.inputs], names[op.outputs[0]], op.args
    type, attributes = op.kind, {}
    if op.kind == "FC":
        flatten = helper.make_node("Flatten", [x], [f"{x}_flat"])
        return [flatten, helper.make_node("Gemm", [f"{x}_flat", *others], [y], transB=1)]
    if op.kind == "BatchNorm":
        type, attributes = "BatchNormalization", {"epsilon": args["epsilon"]}
    elif op.kind == "Sum":
        type = "Add"
    elif args.get("global_pooling"):
        type = f"Global{op.kind}"
    elif "kernel" in args:
        attributes = {
            "kernel_shape": args["kernel"],
            "strides": args["strides"],
            "pads": args["pads"],
        }
    return [helper.make_node(type, [x, *others], [y], **attributes)]
