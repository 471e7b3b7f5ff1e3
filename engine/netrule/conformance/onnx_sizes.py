"""Sizes that must suit each other for an ONNX op to run, which ONNX's inference never compares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tensors import UNKNOWN, Dim, SizesType, TensorType

_Pairs = Iterator[tuple[str, Dim, Dim] | str]
"""Sizes that must be equal, with what they are; or else a fault in words."""
_Rule = Callable[[Mapping[str, Any], TensorType, TensorType, TensorType, TensorType], _Pairs]
"""Takes the attributes, the first three inputs and the first output."""


def size_clashes(graph: Graph, types: Sequence[TensorType]) -> Iterator[tuple[int, str]]:
    """Yield top-level ops with the reason that each cannot run."""
    has_rule = graph.ops_where(lambda s: s.type in _RULES and not s.domain)
    rows = np.flatnonzero(has_rule & (graph.ops.net == MAIN_NET))
    inputs, outputs = graph.flow.inputs, graph.flow.outputs
    known: dict[tuple[Any, ...], list[str]] = {}
    for op, index in zip(rows.tolist(), graph.ops.settings[rows].tolist(), strict=True):
        seen = [types[blob] for blob in (*outputs[op][:1], *inputs[op][:3])]
        key = (index, *seen, *map(_values, seen))
        if key not in known:
            settings, (y, x, w, b) = graph.settings[index], (*seen, *[UNKNOWN] * 4)[:4]
            attributes = {name: value for name, value, _ in settings.stored}
            known[key] = list(_faults(_RULES[settings.type](attributes, x, w, b, y)))
        if known[key] and outputs[op]:
            yield op, known[key][0]


def _faults(pairs: _Pairs) -> Iterator[str]:
    for pair in pairs:
        if isinstance(pair, str):
            yield pair
        elif pair[1] != pair[2] and isinstance(pair[1], int) and isinstance(pair[2], int):
            yield "{} differ: {} and {}".format(*pair)


def _values(type: TensorType) -> tuple[Dim, ...]:
    return type.sizes if isinstance(type, SizesType) else ()


def _size(type: TensorType, axis: int) -> Dim:
    shape = type.shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _unless_one(size: Dim) -> Dim:
    return None if size == 1 else size


def _conv(
    args: Mapping[str, Any], x: TensorType, w: TensorType, b: TensorType, y: TensorType
) -> _Pairs:
    groups, each = args.get("group", 1), _size(w, 1)
    if isinstance(groups, int) and isinstance(each, int):
        yield "the channels of the input and of the filter", _size(x, 1), each * groups
    if isinstance(groups, int) and groups > 0 and isinstance(filters := _size(w, 0), int):
        yield "the filters and those that its groups share out", filters, filters - filters % groups
    yield "the channels of the result and of the bias", _size(w, 0), _size(b, 0)
    yield from _kernel(args, w)
    yield from _window(args, x, (w.shape or ())[2:])


def _pool(
    args: Mapping[str, Any], x: TensorType, w: TensorType, b: TensorType, y: TensorType
) -> _Pairs:
    return _window(args, x, _numbers(args, "kernel_shape", ()))


def _window(args: Mapping[str, Any], x: TensorType, kernel: Sequence[Dim]) -> _Pairs:
    if args.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return
    ones, pads = (1,) * len(kernel), _numbers(args, "pads", (0, 0) * len(kernel))
    steps, dilations = _numbers(args, "strides", ones), _numbers(args, "dilations", ones)
    axes = zip((x.shape or ())[2:], kernel, steps, dilations, strict=False)
    for axis, (size, extent, step, dilation) in enumerate(axes):
        if isinstance(size, int) and isinstance(extent, int) and size:
            padded, window = size + sum(pads[axis :: len(kernel)]), (extent - 1) * dilation + 1
            # Runtimes round towards zero, so a window that juts out by less than a step still runs.
            if window - padded >= max(step, 1):
                yield f"a window of {window} does not fit a padded size of {padded}"


def _numbers(args: Mapping[str, Any], name: str, default: Sequence[int]) -> Sequence[int]:
    value = args.get(name)
    return value if isinstance(value, tuple) and set(map(type, value)) == {int} else default


def _gather(
    args: Mapping[str, Any], x: TensorType, w: TensorType, b: TensorType, y: TensorType
) -> _Pairs:
    if isinstance(axis := args.get("axis", 0), int) and isinstance(size := _size(x, axis), int):
        for index in _values(w):
            if isinstance(index, int) and not -size <= index < size:
                yield f"the index {index} is out of range for a size of {size}"


def _kernel(args: Mapping[str, Any], w: TensorType) -> _Pairs:
    if isinstance(stated := args.get("kernel_shape"), tuple | list):
        for axis, size in enumerate(stated, 2):
            yield "the sizes of the kernel and of the filter", size, _size(w, axis)


def _conv_transpose(
    args: Mapping[str, Any], x: TensorType, w: TensorType, b: TensorType, y: TensorType
) -> _Pairs:
    yield from _kernel(args, w)
    yield "the channels of the input and of the filter", _size(x, 1), _size(w, 0)
    yield "the channels of the result and of the bias", _size(y, 1), _size(b, 0)


def _gemm(_: Any, x: TensorType, w: TensorType, b: TensorType, y: TensorType) -> _Pairs:
    yield "the columns of the result and of the bias", _size(y, -1), _unless_one(_size(b, -1))


def _per_channel(_: Any, x: TensorType, w: TensorType, b: TensorType, y: TensorType) -> _Pairs:
    yield "the channels of the input and of the scale", _size(x, 1), _size(w, 0)
    yield "the channels of the input and of the bias", _size(x, 1), _size(b, 0)


def _layer_norm(_: Any, x: TensorType, w: TensorType, b: TensorType, y: TensorType) -> _Pairs:
    yield "the last sizes of the input and of the scale", _size(x, -1), _unless_one(_size(w, -1))
    yield "the last sizes of the input and of the bias", _size(x, -1), _unless_one(_size(b, -1))


def _prelu(_: Any, x: TensorType, w: TensorType, b: TensorType, y: TensorType) -> _Pairs:
    # Before opset 7, a list of slopes went with the channels.
    for axis in range(-len(w.shape), 0) if w.shape and len(w.shape) > 1 else ():
        sizes = _unless_one(_size(x, axis)), _unless_one(_size(w, axis))
        yield "the sizes of the input and of the slope", *sizes


def _recurrent(
    args: Mapping[str, Any], x: TensorType, w: TensorType, r: TensorType, y: TensorType
) -> _Pairs:
    yield "the features of the input and of the weights", _size(x, 2), _size(w, 2)
    yield "the gates of the two weights", _size(w, 1), _size(r, 1)
    yield "the hidden size and that of the weights", args.get("hidden_size"), _size(r, 2)


def _reshape(_: Any, x: TensorType, w: TensorType, b: TensorType, y: TensorType) -> _Pairs:
    yield "the elements of the input and of the result", x.elements, y.elements


_RULES: dict[str, _Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "LpPool": _pool,
    "Gather": _gather,
    "GatherElements": _gather,
    "Gemm": _gemm,
    "BatchNormalization": _per_channel,
    "InstanceNormalization": _per_channel,
    "LayerNormalization": _layer_norm,
    "PRelu": _prelu,
    "LSTM": _recurrent,
    "GRU": _recurrent,
    "RNN": _recurrent,
    "Reshape": _reshape,
}
