"""Nets of several shapes and any size, with seeded weights, in both formats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import netrule
from netrule.formats import wire
from netrule.graph.tensors import Array

_IMAGE, _ROWS = (1, 8, 4, 4), (4, 16)
_WIDTHS = (4, 6, 8, 12, 16)


class Net(ABC):
    """Takes ops as ONNX spells them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.ops, self._weights = shape, 0, 0
        self.random = np.random.default_rng(0)

    def pick(self, choices: Sequence[Any]) -> Any:
        return choices[int(self.random.random() * len(choices))]

    def weight(self, shape: tuple[int, ...], low: float, high: float) -> str:
        return self.constant(self.random.uniform(low, high, shape))

    def constant(self, value: Any) -> str:
        self._weights += 1
        self._add_weight(name := f"w{self._weights}", np.asarray(value, np.float32))
        return name

    def op(self, type: str, *inputs: str, **args: Any) -> str:
        self.ops += 1
        self._add_op(type, inputs, name := f"v{self.ops}", args)
        return name

    @abstractmethod
    def _add_weight(self, name: str, value: Array) -> None: ...

    @abstractmethod
    def _add_op(
        self, type: str, inputs: Sequence[str], output: str, args: dict[str, Any]
    ) -> None: ...

    @abstractmethod
    def save(self, output: str, path: Path) -> None: ...


class OnnxNet(Net):
    """Joins encoded fields, since `onnx.helper` takes minutes for a million nodes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self._nodes, self._tensors = bytearray(), bytearray()

    def _add_weight(self, name: str, value: Array) -> None:
        named = _tensor_head(value.shape) + wire.field(8, name.encode())
        self._tensors += wire.field(5, named + wire.field(9, value.tobytes()))

    def _add_op(self, type: str, inputs: Sequence[str], output: str, args: dict[str, Any]) -> None:
        names = b"".join([wire.field(1, name.encode()) for name in inputs])
        self._nodes += wire.field(1, names + wire.field(2, output.encode()) + _node(type, **args))

    def save(self, output: str, path: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)
        y = helper.make_tensor_value_info(output, TensorProto.FLOAT, [None] * len(self.shape))
        rest = helper.make_graph([], "net", [x], [y])
        model = helper.make_model(rest, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        model.ClearField("graph")
        graph = b"".join([self._nodes, self._tensors, rest.SerializeToString()])
        path.write_bytes(model.SerializeToString() + wire.field(7, graph))


@cache
def _tensor_head(shape: tuple[int, ...]) -> bytes:
    return bytes(TensorProto(dims=shape, data_type=TensorProto.FLOAT).SerializeToString())


@cache
def _node(type: str, **args: Any) -> bytes:
    return bytes(helper.make_node(type, [], [], **args).SerializeToString())


class Caffe2Net(Net):
    _TYPES = (("BatchNormalization", "SpatialBN"), ("Identity", "Copy"))
    _ARGUMENTS = (("kernel_shape", "kernels"), ("perm", "axes"))

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self._net = netrule.NetBuilder("net")
        self._net.input("x", shape)

    def _add_weight(self, name: str, value: Array) -> None:
        self._net.weight(name, value)

    def _add_op(self, type: str, inputs: Sequence[str], output: str, args: dict[str, Any]) -> None:
        type = dict(self._TYPES).get(type, type)
        args = {dict(self._ARGUMENTS).get(name, name): value for name, value in args.items()}
        if type in ("SpatialBN", "Dropout"):
            args["is_test"] = 1
        self._net.op(type, inputs, [output, f"{output}_sizes"][: 1 + (type == "Concat")], **args)

    def save(self, output: str, path: Path) -> None:
        self._net.output(output)
        self._net.build().save(path)


def _conv_norm(net: Net, x: str, before: int, after: int) -> str:
    size = net.pick((1, 1, 1, 3))
    reach = (3 / (before * size * size)) ** 0.5
    weights = [net.weight((after, before, size, size), -reach, reach)]
    weights += [net.weight((after,), -0.5, 0.5)] if net.pick((True, False)) else []
    y = net.op("Conv", x, *weights, kernel_shape=(size, size), pads=(size // 2,) * 4)
    ranges = (0.5, 1.5), (-0.2, 0.5), (-0.2, 0.2), (0.5, 1.5)
    statistics = [net.weight((after,), *limits) for limits in ranges]
    # Caffe2's own pass gives other results for an epsilon far from 1e-5.
    return net.op("BatchNormalization", y, *statistics, epsilon=net.pick((1e-5, 1.1e-5)))


def conv_chain(net: Net, x: str, width: int) -> tuple[str, int]:
    after = net.pick(_WIDTHS)
    return net.op("Relu", _conv_norm(net, x, width, after)), after


def branches(net: Net, x: str, width: int) -> tuple[str, int]:
    """A residual block, whose body has two branches."""
    (left, a), (right, b) = conv_chain(net, x, width), conv_chain(net, x, width)
    pooled = net.op("MaxPool", right, kernel_shape=(3, 3), pads=(1, 1, 1, 1))
    body = _conv_norm(net, net.op("Concat", left, pooled, axis=1), a + b, width)
    return net.op("Tanh", net.op("Add", body, x)), width


def transformer(net: Net, x: str, width: int) -> tuple[str, int]:
    """A feed-forward block, with LayerNorm and Gelu spelt out as exporters do."""

    def linear(value: str, before: int, after: int) -> str:
        product = net.op("MatMul", value, net.weight((before, after), -0.3, 0.3))
        return net.op("Add", product, net.weight((after,), -0.3, 0.3))

    def mean(value: str) -> str:
        return net.op("ReduceMean", value, axes=(1,))

    hidden = 2 * net.pick(_WIDTHS)
    h = linear(x, width, hidden)
    curve = net.op("Erf", net.op("Div", h, net.constant(2**0.5)))
    h = net.op("Mul", net.op("Mul", h, net.op("Add", curve, net.constant(1))), net.constant(0.5))
    y = net.op("Add", linear(h, hidden, width), x)
    centred = net.op("Sub", y, mean(y))
    variance = net.op("Add", mean(net.op("Mul", centred, centred)), net.constant(1e-5))
    scaled = net.op(
        "Mul", net.op("Div", centred, net.op("Sqrt", variance)), net.weight((width,), 0.5, 1.5)
    )
    return net.op("Add", scaled, net.weight((width,), -0.2, 0.2)), width


def no_ops(net: Net, x: str, width: int) -> tuple[str, int]:
    for _ in range(net.pick((1, 2, 3, 4))):
        x = net.op(net.pick(("Identity", "Dropout")), x)
    order = net.pick(((0, 2, 3, 1), (0, 1, 3, 2), (1, 0, 2, 3)))
    back = tuple(order.index(axis) for axis in range(4))
    x = net.op("Transpose", net.op("Transpose", x, perm=order), perm=back)
    return net.op(net.pick(("Tanh", "Softsign", "Abs")), x), width


def constants(net: Net, x: str, width: int) -> tuple[str, int]:
    """Arithmetic on weights alone, whose result is added to the data."""
    shape = net.pick(((width,), (1, width), (4, 1), (4, width)))
    value = net.weight(shape, 0.5, 1.5)
    for _ in range(net.pick((1, 2, 3))):
        value = net.op(net.pick(("Add", "Mul", "Div")), value, net.weight(shape, 0.5, 1.5))
    return net.op("Sin", net.op("Add", x, net.op("Sqrt", value))), width


Block = Callable[[Net, str, int], tuple[str, int]]
SHAPES: dict[str, tuple[Block, tuple[int, ...]]] = {
    "conv_chain": (conv_chain, _IMAGE),
    "branches": (branches, _IMAGE),
    "transformer": (transformer, _ROWS),
    "no_ops": (no_ops, _IMAGE),
    "constants": (constants, _ROWS),
}


def write_net(shape: str, ops: int, path: Path) -> int:
    """Save a net of at least so many ops, as ONNX if `path` ends so. Return how many it has."""
    block, input_shape = SHAPES[shape]
    net = (OnnxNet if path.suffix == ".onnx" else Caffe2Net)(input_shape)
    x, width = "x", input_shape[1]
    while net.ops < ops:
        x, width = block(net, x, width)
    net.save(x, path)
    return net.ops
