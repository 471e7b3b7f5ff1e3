"""Convolution, its transpose, and pooling."""

import math
from collections.abc import Callable
from typing import cast

from netrule.graph.program import Op
from netrule.ops.window import Window, join_layout, resolve_window, split_layout, with_kernel
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.bindings.elementwise import activation, add
from netrule.runtime.onednn.bindings.images import describe_image, image_axes, image_order
from netrule.runtime.onednn.device import Declined, Eltwise, dims
from netrule.runtime.onednn.layout import Layout, Shape
from netrule.runtime.onednn.library import FORWARD_INFERENCE, Algorithm, Arg
from netrule.runtime.onednn.stage import Stage

_POOLS = ("MaxPool", "AveragePool")
_LONGEST_SUM = 1024
_GLOBAL_POOL = {
    "global_pooling": True,
    "layout": "NCHW",
    "padding": "explicit",
    "pads": (0, 0, 0, 0),
    "strides": (1, 1),
    "dilations": (1, 1),
    "count_include_pad": False,
}


def window_of(stage: Stage, op: Op) -> Window:
    """Return the op's window, less any end padding that it never reaches."""
    sizes = split_layout(stage.shape(op.inputs[0]), op.args["layout"])[2]
    args = op.args
    if op.kind not in _POOLS:
        filter = stage.shape(op.inputs[2 if op.kind == "FusedConvSum" else 1])
        args = with_kernel(args, split_layout(filter, args["layout"])[2])
    window = resolve_window(args, sizes)
    if min(window.begins) < 0:
        raise Declined("its padding crops the input")
    extents = [(k - 1) * d + 1 for k, d in zip(window.kernel, window.dilations, strict=True)]
    if op.kind != "ConvTranspose":
        axes = zip(window.output, window.strides, extents, sizes, window.begins, strict=True)
        ends = (max((n - 1) * s + extent - size - begin, 0) for n, s, extent, size, begin in axes)
        window = window._replace(ends=tuple(ends))
    if op.kind in _POOLS and any(
        map(int.__ge__, window.begins + window.ends, extents * 2, strict=False)
    ):
        raise Declined("some of its windows lie wholly in the padding")
    return window


def _filter_layout(op: Op, shape: Shape) -> Layout:
    """Return the filter as oneDNN sees it: ([groups,] outputs, inputs, *kernel)."""
    rank, groups = len(shape), op.args["group"]
    (leading, *sizes), (stride, *strides) = Layout.dense(shape).transposed(image_axes(op, rank))
    leading //= groups
    layout = Layout((groups, leading, *sizes), (leading * stride, stride, *strides))
    channels = (2, 1) if op.kind == "ConvTranspose" else (1, 2)
    return layout.transposed([*[0][: groups > 1], *channels, *range(3, rank + 1)])


def _convolve(
    stage: Stage,
    op: Op,
    inputs: tuple[int, ...],
    shape: Shape,
    then: Eltwise | None,
    addend: int | None = None,
) -> View:
    device, (x, w, *bias) = stage.device, inputs
    window, order = window_of(stage, op), image_order(op, len(shape))
    filter = _filter_layout(op, stage.shape(w))
    is_transposed = op.kind == "ConvTranspose"
    design = device.design(
        "deconvolution_forward" if is_transposed else "convolution_forward",
        FORWARD_INFERENCE,
        Algorithm.DECONVOLUTION if is_transposed else Algorithm.CONVOLUTION,
        describe_image(stage, op, stage.shape(x)),
        device.any_layout(filter.shape),
        device.describe(Layout.dense(stage.shape(bias[0]))) if bias else None,
        describe_image(stage, op, shape),
        dims(window.strides),
        dims([dilation - 1 for dilation in window.dilations]),
        dims(window.begins),
        dims(window.ends),
        add=addend is not None,
        then=then,
    )
    stage.require_fast(design)
    operands: dict[int, View] = {
        Arg.SRC: stage.read(x, order),
        Arg.WEIGHTS: stage.arranged(w, filter, device.wanted(design, Arg.WEIGHTS)),
    }
    if bias:
        operands[Arg.BIAS] = stage.read(bias[0])
    if addend is None:
        result = stage.new(shape, order)
    else:
        start = stage.read(addend, order)
        result = stage.result_for(addend, start)
        if result is not start:
            stage.copy(start, result)
    stage.run(design, {**operands, Arg.DST: result})
    return result


def _conv(stage: Stage, op: Op, shape: Shape) -> View:
    return _convolve(stage, op, op.inputs, shape, activation(op))


def _conv_sum(stage: Stage, op: Op, shape: Shape) -> View:
    x, addend, *weights = op.inputs
    layout = op.args["layout"]
    sizes = stage.shape(x)[0], stage.shape(weights[0])[0], window_of(stage, op).output
    conv_shape = cast(Shape, join_layout(*sizes, layout))
    if stage.shape(addend) == conv_shape:
        return _convolve(stage, op, (x, *weights), shape, activation(op), addend)
    convolved = stage.temporary(_convolve(stage, op, (x, *weights), conv_shape, None))
    return add(stage, convolved, addend, shape, activation(op))


def on_column_means(stage: Stage, op: Op, pool: Callable[[Stage, Op, Shape], View | None]) -> Op:
    """Have a large global mean read the means of columns, because a long float32 sum drifts."""
    layout = op.args["layout"]
    batch, channels, sizes = split_layout(stage.shape(op.inputs[0]), layout)
    is_large = len(sizes) == 2 and math.prod(sizes) > _LONGEST_SUM
    if not (is_large and op.kind == "AveragePool" and op.args["global_pooling"]):
        return op
    args = {**_GLOBAL_POOL, "global_pooling": False, "layout": layout, "kernel": (sizes[0], 1)}
    shape = cast(Shape, join_layout(batch, channels, (1, sizes[1]), layout))
    means = pool(stage, op._replace(outputs=(stage.fresh_blob(),), args=args), shape)
    return op._replace(inputs=(stage.temporary(means),)) if means else op


def _pool(stage: Stage, op: Op, shape: Shape) -> View:
    op = on_column_means(stage, op, _pool)
    algorithm = Algorithm.POOL_MAX
    if op.kind == "AveragePool":
        counts_padding = op.args["count_include_pad"]
        if counts_padding and op.args["padding"] == "ceil":
            raise Declined("oneDNN would count the padding that rounding up adds")
        algorithm = Algorithm.POOL_MEAN_WITH_PADDING if counts_padding else Algorithm.POOL_MEAN
    (x,), window, order = op.inputs, window_of(stage, op), image_order(op, len(shape))
    design = stage.device.design(
        "pooling_forward",
        FORWARD_INFERENCE,
        algorithm,
        describe_image(stage, op, stage.shape(x)),
        describe_image(stage, op, shape),
        *map(dims, (window.strides, window.kernel, (), window.begins, window.ends)),
    )
    source, result = stage.read(x, order), stage.new(shape, order)
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


def as_global_pool(stage: Stage, op: Op) -> tuple[Op, Shape]:
    """Return the pool that a ReduceMean amounts to, and the shape of its result."""
    shape = stage.shape(op.inputs[0])
    axes = sorted(axis % len(shape) for axis in op.args["axes"] or ())
    if len(op.inputs) > 1 or len(shape) != 4 or axes != [2, 3] or not stage.holds(op.inputs[0]):
        raise Declined("oneDNN takes only the mean over the pixels of an image that it made")
    return op._replace(kind="AveragePool", args=_GLOBAL_POOL), (*shape[:2], 1, 1)


def _mean(stage: Stage, op: Op, shape: Shape) -> View:
    return _pool(stage, *as_global_pool(stage, op)).seen_as(Layout.dense(shape))


BINDINGS: dict[str, Binding] = {
    **dict.fromkeys(("Conv", "ConvRelu", "FusedConv", "ConvTranspose"), _conv),
    "FusedConvSum": _conv_sum,
    **dict.fromkeys(_POOLS, _pool),
    "ReduceMean": _mean,
}
