"""Write a folder of valid ONNX models, no two of one structure, for benchmarks of the audit.

python tools/sample_models.py FOLDER --count 1000 --megabytes 4
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 17, 8
_POOL = np.random.default_rng(0).normal(0, 0.05, 1 << 20).astype(np.float32)


class Net:
    """A graph under construction, with seeded choices."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, tuple[int, ...]] = {}
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.batch: int | str = self.pick(1, "batch")

    def pick(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def input(self, *shape: int, dtype: int = onnx.TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info("input", dtype, [self.batch, *shape]))
        return "input"

    def op(self, type: str, *inputs: str, **attributes: Any) -> str:
        name = f"/layers.{len(self.nodes)}/{type}"
        self.nodes.append(helper.make_node(type, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def weight(self, *shape: int) -> str:
        name = f"layers.{len(self.nodes)}.weight_{len(self.weights)}"
        self.weights[name] = shape
        return name

    def constant(self, value: Any, dtype: str = "int64") -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.weights.values()))

    def finished(self, features: str, width: int, classes: int) -> onnx.ModelProto:
        """Return the model, with a classifier on `features`."""
        y = self.op("Gemm", features, self.weight(classes, width), self.weight(classes), transB=1)
        output = helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [self.batch, classes])
        stored = [numpy_helper.from_array(self._values(s), n) for n, s in self.weights.items()]
        graph = helper.make_graph(
            self.nodes, "main", self.inputs, [output], stored + self.constants
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _values(self, shape: tuple[int, ...]) -> Any:
        start = self.random.integers(len(_POOL) // 2)
        values = np.resize(_POOL[start : start + math.prod(shape)], shape)
        # A vector may be a variance.
        return np.abs(values) + 0.5 if len(shape) == 1 else values


def _width(net: Net, ideal: float, step: int = 4) -> int:
    return max(step, round(ideal * net.random.uniform(0.7, 1.0) / step) * step)


def _conv(net: Net, x: str, taken: int, made: int, size: int, step: int = 1, group: int = 1) -> str:
    window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [step] * 2}
    w = net.weight(made, taken // group, size, size)
    if net.pick(True, False, False):
        y = net.op("Conv", x, w, group=group, dilations=[1, 1], **window)
        return net.op("BatchNormalization", y, *(net.weight(made) for _ in range(4)), epsilon=1e-5)
    return net.op("Conv", x, w, net.weight(made), group=group, dilations=[1, 1], **window)


def residual(net: Net, ops: int, parameters: int) -> tuple[str, int]:
    blocks, side = max(1, ops // 6), net.pick(64, 96, 128, 160, 224)
    ideal = math.sqrt(parameters / blocks / 18)
    width = _width(net, ideal)
    x = net.op("Relu", _conv(net, net.input(3, side, side), 3, width, net.pick(3, 5, 7), 2))
    for block in range(blocks):
        inner = _width(net, ideal)
        y = _conv(net, net.op("Relu", _conv(net, x, width, inner, 3)), inner, width, 3)
        x = net.op("Relu", net.op("Add", x, y))
        if block in (blocks // 3, blocks * 2 // 3):
            x = net.op(net.pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 2], strides=[2, 2])
    return net.op("Flatten", net.op("GlobalAveragePool", x)), width


def mobile(net: Net, ops: int, parameters: int) -> tuple[str, int]:
    blocks, side = max(1, ops // 7), net.pick(96, 128, 192, 224)
    ideal = math.sqrt(parameters / blocks / 8)
    width, limits = _width(net, ideal), (net.constant(0, "float32"), net.constant(6, "float32"))
    x = _conv(net, net.input(3, side, side), 3, width, 3, 2)
    for block in range(blocks):
        inner, step = _width(net, 4 * ideal), 2 if block in (1, 3, 6) else 1
        y = net.op("Clip", _conv(net, x, width, inner, 1), *limits)
        y = net.op("HardSwish", _conv(net, y, inner, inner, net.pick(3, 5), step, inner))
        y = _conv(net, y, inner, width, 1)
        x = net.op("Add", x, y) if step == 1 else y
    return net.op("ReduceMean", x, axes=[2, 3], keepdims=0), width


def branched(net: Net, ops: int, parameters: int) -> tuple[str, int]:
    blocks, side = max(1, ops // 8), net.pick(64, 112, 224)
    ideal = math.sqrt(parameters / blocks / 12)
    x, width = net.input(3, side, side), 3
    for _ in range(blocks):
        inner, left, right = (_width(net, ideal) for _ in range(3))
        x = net.op("Relu", _conv(net, x, width, inner, 1))
        sides = (_conv(net, x, inner, left, 1), _conv(net, x, inner, right, 3))
        x = net.op("Concat", *(net.op("LeakyRelu", y, alpha=0.1) for y in sides), axis=1)
        width = left + right
    return net.op("Flatten", net.op("GlobalMaxPool", x)), width


def _linear(net: Net, x: str, taken: int, made: int) -> str:
    return net.op("Add", net.op("MatMul", x, net.weight(taken, made)), net.weight(made))


def perceptron(net: Net, ops: int, parameters: int) -> tuple[str, int]:
    layers = max(1, ops // 3)
    ideal = math.sqrt(parameters / layers)
    width = _width(net, ideal)
    x = net.input(width)
    for _ in range(layers):
        taken, width = width, _width(net, ideal)
        x = net.op(net.pick("Relu", "Tanh", "Sigmoid", "Elu"), _linear(net, x, taken, width))
    return x, width


def transformer(net: Net, ops: int, parameters: int) -> tuple[str, int]:
    layers, heads, length = max(1, ops // 35), net.pick(2, 4, 8), net.pick(16, 64, 128)
    width = _width(net, math.sqrt(parameters / layers / 14), heads)
    tokens = net.input(length, dtype=onnx.TensorProto.INT64)
    x = net.op("Gather", net.weight(int(net.random.integers(100, 400)), width), tokens)
    split, joined = net.constant([0, 0, heads, -1]), net.constant([0, 0, width])
    scale, one = net.constant(math.sqrt(heads / width), "float32"), net.constant(1, "float32")

    def normalised(x: str, y: str) -> str:
        return net.op("LayerNormalization", net.op("Add", x, y), *map(net.weight, [width] * 2))

    for _ in range(layers):
        q, k, v = (
            net.op("Transpose", net.op("Reshape", _linear(net, x, width, width), split), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = net.op("Softmax", net.op("Mul", net.op("MatMul", q, k), scale), axis=-1)
        y = net.op("Transpose", net.op("MatMul", scores, v), perm=[0, 2, 1, 3])
        x = normalised(x, _linear(net, net.op("Reshape", y, joined), width, width))
        inner = _width(net, 4 * width)
        y = _linear(net, x, width, inner)
        y = net.op("Mul", y, net.op("Add", net.op("Erf", y), one))
        x = normalised(x, _linear(net, y, inner, width))
    return net.op("ReduceMean", x, axes=[1], keepdims=0), width


FAMILIES = (residual, mobile, branched, perceptron, transformer)


def write_models(
    folder: Path, count: int, megabytes: float = 4, ops: int = 100, seed: int = 0
) -> list[Path]:
    """Write models of about this size, with from half to one and a half times `ops` ops."""
    folder.mkdir(parents=True, exist_ok=True)
    parameters, paths = int(megabytes * 1e6 / 4), []
    heads: set[tuple[int, int]] = set()
    for number in range(count):
        net, family = Net([seed, number]), FAMILIES[number % len(FAMILIES)]
        features, width = family(net, int(ops * net.random.uniform(0.5, 1.5)), parameters)
        # The classifier makes up the size, and no two have one shape.
        classes = max(2, (parameters - net.parameters) // (width + 1))
        while (classes, width) in heads:
            classes += 1
        heads.add((classes, width))
        paths.append(folder / f"{family.__name__}_{number:05}.onnx")
        onnx.save(net.finished(features, width, classes), paths[-1])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--megabytes", type=float, default=4)
    parser.add_argument("--ops", type=int, default=100, help="the mean number of ops")
    parser.add_argument("--seed", type=int, default=0)
    write_models(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
