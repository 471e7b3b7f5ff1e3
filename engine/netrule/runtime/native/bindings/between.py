"""The cheap ops between products. On our kernels, they share one start of the threads."""

import math
from collections.abc import Callable

import numpy as np

from netrule.graph.program import Op
from netrule.ops.window import split_layout
from netrule.runtime.constants import Constant
from netrule.runtime.joins import joined_order
from netrule.runtime.native import sliding
from netrule.runtime.native.bindings.operands import ONE_PIXEL, fields_of, finite_values
from netrule.runtime.native.compiler import compiled
from netrule.runtime.native.images import (
    add_job,
    map_pixels,
    read_image,
    result_image,
    shares,
)
from netrule.runtime.native.kernels import softmax
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings.elementwise import activation, function_of
from netrule.runtime.onednn.bindings.images import image_order
from netrule.runtime.onednn.bindings.norms import scores_and_mask
from netrule.runtime.onednn.bindings.windows import as_global_pool, on_column_means, window_of
from netrule.runtime.onednn.layout import ITEM_BYTES, Layout, Order, Shape, channels_last
from netrule.runtime.onednn.stage import Stage


def _pool(stage: Stage, op: Op, shape: Shape) -> View | None:
    op = on_column_means(stage, op, _pool)
    window, order = window_of(stage, op), image_order(op, 4)
    counts_padding = op.kind == "AveragePool" and op.args["count_include_pad"]
    if counts_padding and op.args["padding"] == "ceil":
        return None
    sizes = split_layout(stage.shape(op.inputs[0]), op.args["layout"])[2]
    is_global = (window.kernel, window.output, window.begins) == (sizes, (1, 1), (0, 0))
    is_global &= window.dilations == (1, 1)
    if is_global:
        window = ONE_PIXEL._replace(kernel=(math.prod(sizes), 1))
    if not sliding.can_slide(window):
        return None
    source, result = read_image(stage, op.inputs[0], order), result_image(stage, op, shape, order)
    if is_global:
        source = source._replace(height=math.prod(sizes), width=1)
    if op.kind == "MaxPool":
        sliding.take_largest(stage, source, result, window)
    else:
        sliding.take_mean(stage, source, result, window, counts_padding)
    return result.view


def _mean(stage: Stage, op: Op, shape: Shape) -> View | None:
    pooled = _pool(stage, *as_global_pool(stage, op))
    return pooled.seen_as(Layout.dense(shape)) if pooled and len(shape) != 4 else pooled


def _per_channel(stage: Stage, op: Op, shape: Shape) -> View | None:
    parameters = list(op.inputs[1:])
    values, fields = finite_values(stage, parameters), fields_of(activation(op))
    if op.args.get("training") or values is None or fields is None:
        return None
    scale, shift, *statistics = (value.astype(float) for value in values)
    if statistics:
        mean, variance = statistics[:2]
        scale = scale / np.sqrt(variance + op.args["epsilon"])
        shift = shift - mean * scale
        # (x - mean) * scale is exact for x near a large mean, but x * scale - mean * scale is not.
        if not (abs(mean * scale) <= 256).all():
            return None
    affine = {"scale": scale.astype(np.float32), "shift": shift.astype(np.float32)}
    return _map(stage, op, shape, image_order(op, 4), {**affine, **fields})


def _function(stage: Stage, op: Op, shape: Shape) -> View | None:
    order, fields = stage.order(op.inputs[0]), fields_of(function_of(op))
    if fields is None or order != channels_last(4):
        return None
    ones = np.ones(shape[1], np.float32)
    # Adding minus zero changes nothing, not even the sign of a zero.
    return _map(stage, op, shape, order, {"scale": ones, "shift": ones * -0.0, **fields})


def _map(stage: Stage, op: Op, shape: Shape, order: Order, fields: dict[str, object]) -> View:
    source = read_image(stage, op.inputs[0], order)
    result = result_image(stage, op, shape, order, op.inputs[0], source)
    map_pixels(stage, source, result, **fields)
    return result.view


def _concat(stage: Stage, op: Op, shape: Shape) -> View | None:
    order = joined_order(op, 4)
    if not order or not any(map(stage.holds, op.inputs)):
        return None
    axis = order[-1]
    whole = stage.home(op.outputs[0], order) or stage.new(shape, order)
    start, stage.implementation = 0, "view"
    for blob in op.inputs:
        source = read_image(stage, blob, order)
        target = whole.part(axis, start, source.channels)
        if (source.view.buffer, source.view.offset) != (target.buffer, target.offset):
            stage.copy(source.view, target)
            stage.implementation = "reorder"
        start += source.channels
    for blob in op.outputs[1:]:
        sizes = np.array([stage.shape(part)[axis] for part in op.inputs], np.int32)
        stage.constants[blob] = Constant.holding(sizes)
    return whole


def _channel_shuffle(stage: Stage, op: Op, shape: Shape) -> View:
    groups, order = op.args["group"], image_order(op, 4)
    source = read_image(stage, op.inputs[0], order)
    result, size = result_image(stage, op, shape, order), source.channels // groups
    sizes = source.pixels, groups, size
    stage.copy(
        source.view.seen_as(Layout(sizes, (source.stride // ITEM_BYTES, size, 1))),
        result.view.seen_as(Layout(sizes, (result.stride // ITEM_BYTES, 1, groups))),
    )
    stage.implementation = stage.implementation or "reorder"
    return result.view


def _masked_softmax(stage: Stage, op: Op, shape: Shape) -> View | None:
    scores, mask = scores_and_mask(stage, op, shape)
    sizes, columns = stage.shape(mask), shape[-1]
    if op.args["axis"] not in (-1, 3) or stage.shape(scores) != shape or sizes[-1] != columns:
        return None
    starts = np.arange(math.prod(sizes[:-1])).reshape(sizes[:-1]) * columns * ITEM_BYTES
    mask_rows, source = np.broadcast_to(starts, shape[:-1]).flatten(), stage.read(scores)
    result = stage.result_for(scores, source)
    add_job(
        stage,
        compiled(softmax.masked_softmax),
        shares(stage, mask_rows.size, columns),
        "netrule:softmax",
        source=source,
        mask=stage.read(stage.as_mask(mask)),
        mask_rows=mask_rows,
        columns=columns,
        result=result,
    )
    return result


BINDINGS: dict[str, Callable[[Stage, Op, Shape], View | None]] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("BatchNorm", "FusedBatchNorm"), _per_channel),
    **dict.fromkeys(("AffineChannel", "FusedAffineChannel"), _per_channel),
    **dict.fromkeys(("Relu", "LeakyRelu", "Clip", "ReluN"), _function),
    **dict.fromkeys(("Swish", "HardGated", "SoftGated"), _function),
    "ReduceMean": _mean,
    "Concat": _concat,
    "ChannelShuffle": _channel_shuffle,
    "FusedMaskedSoftmax": _masked_softmax,
}
"""For results of four axes, but that a mean may drop two."""
