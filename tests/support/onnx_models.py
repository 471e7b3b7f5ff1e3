"""The light models of the `onnx` package with weights that tell results apart, and a judge."""

import math
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def light_names():
    return sorted(path.stem for path in LIGHT.glob("light_*.onnx"))


def light_model(name):
    """Return a light model whose uniform fills are seeded initializers, each unlike the rest."""
    model = onnx.load(LIGHT / f"{name}.onnx")
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    shapes = {tensor.name: tensor.dims for tensor in stored.values() if tensor.data_type == 1}
    shapes |= {node.output[0]: numpy_helper.to_array(stored[node.input[0]]) for node in fills}
    dropped = {node.input[0] for node in fills} | shapes.keys()
    factors = {node.input[0] for node in nodes if node.op_type == "Unsqueeze"}
    factors |= {n.input[i] for n in nodes if n.op_type == "BatchNormalization" for i in (1, 4)}
    tensors = [tensor for tensor in stored.values() if tensor.name not in dropped]
    inputs = [info for info in graph.input if info.name not in dropped]
    for weight, sizes in shapes.items():
        value = _seeded(weight, [int(size) for size in sizes], weight in factors)
        tensors.append(numpy_helper.from_array(value, weight))
        inputs.append(helper.make_tensor_value_info(weight, onnx.TensorProto.FLOAT, value.shape))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, graph.output, tensors))
    return model


def _seeded(name, shape, is_factor):
    """Return weights under which activations neither vanish nor saturate the final softmax."""
    unit = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    if is_factor:
        return 0.5 + unit / 2
    if len(shape) < 2:
        return (unit - 0.5) / 5
    return (2 * unit - 1) * math.sqrt(4 / (unit.size // next((s for s in shape if s > 1), 1)))


def run_in_onnx_runtime(model, feeds):
    """Return the outputs of a model, given as a path or a message, with the optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)
