"""Pooling."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import FLOATS, Shape, element_type, ranked, require_rank
from netrule.ops.registry import Known, OpError, is_onnx, kernel, shape_rule
from netrule.ops.window import (
    Window,
    channels_first,
    in_layout,
    join_layout,
    output_sizes,
    padded,
    resolve_window,
    split_layout,
)


@shape_rule("MaxPool", "AveragePool", "LpPool")
def _pool_type(op: Op, x: Known) -> TensorType:
    if op.args.get("p") == 0:
        raise OpError("p must not be 0")
    return TensorType(element_type(FLOATS, x), pool_shape(op, x))


def pool_shape(op: Op, x: Known) -> Shape | None:
    args = op.args
    require_rank(x, 3)
    shape = x.shape if args["global_pooling"] else ranked(x, len(args["kernel"]) + 2)
    if shape is None:
        return None
    batch, channels, sizes = split_layout(shape, args["layout"])
    output = output_sizes(args, sizes)
    if any(dilation != 1 for dilation in args.get("dilations", ())):
        raise OpError("pooling takes no dilation")
    if not args["global_pooling"] and any(
        map(int.__ge__, args["pads"], args["kernel"] * 2, strict=False)
    ):
        raise OpError(f"pads {list(args['pads'])} must be less than kernel {list(args['kernel'])}")
    return join_layout(batch, channels, output, args["layout"])


@kernel("MaxPool")
def max_pool(op: Op, x: Array) -> Array:
    x = channels_first(x, op.args["layout"])
    lowest = -np.inf if is_onnx(op) else float(np.finfo(x.dtype).min)
    y = _reduce(np.maximum, x, resolve_window(op.args, x.shape[2:]), lowest)
    return in_layout(y, op.args["layout"])


@kernel("AveragePool")
def average_pool(op: Op, x: Array) -> Array:
    x = channels_first(x, op.args["layout"])
    window = resolve_window(op.args, x.shape[2:])
    count: Array | int = math.prod(window.kernel)
    if not op.args["count_include_pad"]:
        count = _reduce(np.add, np.ones((1, 1, *x.shape[2:]), x.dtype), window, 0)
    elif op.args["padding"] == "ceil":
        # The stated padding counts, and what rounding up adds to it does not.
        stated = np.array(op.args["pads"][len(window.kernel) :])
        ones = np.ones((1, 1, *(stated + window.begins + x.shape[2:])), x.dtype)
        beyond = window._replace(begins=(0,) * len(stated), ends=tuple(window.ends - stated))
        count = _reduce(np.add, ones, beyond, 0)
    return in_layout(_reduce(np.add, x, window, 0) / count, op.args["layout"])


@kernel("LpPool")
def _lp_pool(op: Op, x: Array) -> Array:
    x, p = channels_first(x, op.args["layout"]), op.args["p"]
    sums = _reduce(np.add, np.abs(x) ** p, resolve_window(op.args, x.shape[2:]), 0)
    return in_layout(sums ** (1 / p), op.args["layout"])


def _reduce(combine: np.ufunc, x: Array, window: Window, neutral: float) -> Array:
    """Reduce each window, one spatial axis at a time."""
    x = padded(x, window.begins, window.ends, neutral)
    axes = zip(window.kernel, window.strides, window.output, strict=True)
    for axis, (size, stride, count) in enumerate(axes, 2):
        before = (slice(None),) * axis
        if count == 1:
            x = combine.reduce(x[*before, :size], axis, keepdims=True)
            continue
        span = (count - 1) * stride + 1
        y = x[*before, :span:stride].copy("K")
        for offset in range(1, size):
            combine(y, x[*before, offset : offset + span : stride], out=y)
        x = y
    return x
