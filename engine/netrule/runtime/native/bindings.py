"""Which ops run on our own kernels. A binding returns None to leave its op to oneDNN."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array
from netrule.ops.window import Window, split_layout
from netrule.runtime.constants import Constant
from netrule.runtime.joins import joined_order
from netrule.runtime.native import sliding
from netrule.runtime.native.convolution import Convolution
from netrule.runtime.native.costs import cheapest
from netrule.runtime.native.images import (
    as_image,
    map_pixels,
    read_image,
    result_image,
)
from netrule.runtime.native.panels import Filter
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings.elementwise import activation, apply, function_of
from netrule.runtime.onednn.bindings.images import image_order
from netrule.runtime.onednn.bindings.products import as_matrix
from netrule.runtime.onednn.bindings.windows import as_global_pool, window_of
from netrule.runtime.onednn.device import Eltwise
from netrule.runtime.onednn.layout import ITEM_BYTES, Layout, Order, Shape, channels_last, plain
from netrule.runtime.onednn.library import Algorithm
from netrule.runtime.onednn.stage import Stage

_WORTH_COMPILING = 2**21
"""Our kernels come into use at a plan's first op with this many products."""
_LEAST_GROUP_OUTPUTS = 12
_UNLIMITED = {"low": -math.inf, "high": math.inf}
_ONE_PIXEL = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), (1, 1))


def bind_native(stage: Stage, op: Op, shape: Shape) -> View | None:
    if not stage.device.has_avx512 or stage.device.is_hasty:
        return None
    if op.kind == "ReduceMean" and stage.has_jobs:
        pooled = _pool(stage, *as_global_pool(stage, op))
        return pooled if len(shape) == 4 else pooled and pooled.seen_as(Layout.dense(shape))
    if op.kind in _PRODUCTS:
        return _PRODUCTS[op.kind](stage, op, shape)
    if op.kind in _OTHERS and stage.has_jobs and len(shape) == 4:
        return _OTHERS[op.kind](stage, op, shape)
    return None


def _is_worthwhile(stage: Stage, shape: Shape, filter: Filter) -> bool:
    products = math.prod(shape) * math.prod(filter.layout.shape[1:])
    return stage.has_jobs or products >= _WORTH_COMPILING


def _fields_of(function: Eltwise | None) -> dict[str, float] | None:
    """Return the fields that make a kernel apply the function, if it can."""
    if function is None:
        return _UNLIMITED
    algorithm, alpha, beta = function
    if algorithm == Algorithm.RELU:
        return {"slope": float(alpha)} if alpha else {"low": 0.0, "high": math.inf}
    return {"low": float(alpha), "high": float(beta)} if algorithm == Algorithm.CLIP else None


def _values(stage: Stage, blobs: list[int]) -> list[Array] | None:
    """Return the flat values of the blobs, if all are finite constants."""
    if not all(blob in stage.constants for blob in blobs):
        return None
    values = [stage.constants[blob].read().ravel() for blob in blobs]
    return values if all(np.isfinite(value).all() for value in values) else None


def _conv(stage: Stage, op: Op, shape: Shape) -> View | None:
    x, *weights = op.inputs
    addend = weights.pop(0) if op.kind == "FusedConvSum" else None
    w, *b = weights
    biases, fields = _values(stage, b), _fields_of(activation(op))
    if len(stage.shape(x)) != 4 or w not in stage.constants or biases is None or fields is None:
        return None
    order, window = image_order(op, 4), window_of(stage, op)
    layout = Layout.dense(stage.shape(w)).transposed(order)
    filter = Filter(stage.constants[w], layout, op.args["group"])
    sizes = stage.shape(x)[0], layout.shape[0], window.output
    if len(shape) != 4 or split_layout(shape, op.args["layout"]) != sizes:
        return None
    if addend is not None and stage.shape(addend) != shape:
        return None
    if not _is_worthwhile(stage, shape, filter):
        return None
    bias = biases[0] if biases else np.zeros(layout.shape[0], np.float32)
    if filter.groups == 1 or filter.outputs >= _LEAST_GROUP_OUTPUTS:
        return _convolve(stage, op, shape, order, filter, window, bias, addend, fields)
    if (filter.inputs, filter.outputs, addend) != (1, 1, None) or not sliding.can_slide(window):
        return None
    if not (values := _values(stage, [w])):
        return None
    taps = np.moveaxis(layout.over(values[0])[..., 0], 0, -1)
    source, result = read_image(stage, x, order), result_image(stage, op, shape)
    sliding.weigh(stage, source, result, window, taps, bias, fields)
    return result.view


def _convolve(
    stage: Stage,
    op: Op,
    shape: Shape,
    order: Order,
    filter: Filter,
    window: Window,
    bias: Array,
    addend: int | None,
    fields: dict[str, float],
) -> View:
    device, start = stage.device, None if addend is None else read_image(stage, addend, order)
    view = stage.home(op.outputs[0], order)
    if not view and addend is not None and start and stage.may_overwrite(addend, start.view):
        view = start.view
    result = as_image(view or stage.new(shape, order), order)
    batch = result.pixels // math.prod(window.output)
    is_exact = bool(op.args.get("exact"))
    method = cheapest(filter, window, batch, device.threads, device.uses_bf16, is_exact)
    Convolution(stage, method, filter, window, bias, start, fields, result).plan(
        op.inputs[0], order
    )
    return result.view


def _fully_connected(stage: Stage, op: Op, shape: Shape) -> View | None:
    x, w, *b = op.inputs
    if op.kind == "Gemm":
        if op.args["trans_a"] or (op.args["alpha"], op.args["beta"]) != (1, 1):
            return None
        if b and stage.shape(b[0]) not in (shape[1:], (1, shape[1])):
            return None
        matrix = as_matrix(stage.shape(w), 1, not op.args["trans_b"])
    elif op.kind == "BroadcastMatMul":
        if len(stage.shape(w)) != 2:
            return None
        matrix = as_matrix(stage.shape(w), 1, True)
    else:
        matrix = as_matrix(stage.shape(w), op.args["axis_w"], "Transposed" in str(op.kind))
    (outputs, inputs), (output_stride, input_stride) = matrix
    biases, function = _values(stage, b), activation(op)
    if w not in stage.constants or biases is None:
        return None
    layout = Layout((outputs, 1, 1, inputs), (output_stride, 0, 0, input_stride))
    filter, fields = Filter(stage.constants[w], layout), _fields_of(function)
    if not _is_worthwhile(stage, shape, filter):
        return None
    rows = math.prod(shape[:-1])
    op = op._replace(inputs=(stage.temporary(stage.read(x).seen_as(Layout.dense((rows, inputs)))),))
    bias = biases[0] if biases else np.zeros(outputs, np.float32)
    window, finish = _ONE_PIXEL._replace(output=(1, rows)), fields or _UNLIMITED
    result = _convolve(stage, op, (rows, outputs), plain(2), filter, window, bias, None, finish)
    result = result.seen_as(Layout.dense(shape))
    return apply(stage, function, stage.temporary(result)) if function and not fields else result


def _pool(stage: Stage, op: Op, shape: Shape) -> View | None:
    window, order = window_of(stage, op), image_order(op, 4)
    counts_padding = op.kind == "AveragePool" and op.args["count_include_pad"]
    if counts_padding and op.args["padding"] == "ceil":
        return None
    sizes = split_layout(stage.shape(op.inputs[0]), op.args["layout"])[2]
    is_global = window.kernel == sizes and window.output == (1, 1) and not any(window.begins)
    if is_global:
        window = _ONE_PIXEL._replace(kernel=(math.prod(sizes), 1))
    if not sliding.can_slide(window):
        return None
    source, result = read_image(stage, op.inputs[0], order), result_image(stage, op, shape)
    if is_global:
        source = source._replace(height=math.prod(sizes), width=1)
    if op.kind == "MaxPool":
        sliding.take_largest(stage, source, result, window)
    else:
        sliding.take_mean(stage, source, result, window, counts_padding)
    return result.view


def _per_channel(stage: Stage, op: Op, shape: Shape) -> View | None:
    parameters = list(op.inputs[1:])
    values, fields = _values(stage, parameters), _fields_of(activation(op))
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


def _map(stage: Stage, op: Op, shape: Shape, order: Order, fields: dict[str, object]) -> View:
    source, view = read_image(stage, op.inputs[0], order), stage.home(op.outputs[0], order)
    if not view and stage.may_overwrite(op.inputs[0], source.view):
        view = source.view
    result = as_image(view or stage.new(shape, order), order)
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
    groups, source = op.args["group"], read_image(stage, op.inputs[0], image_order(op, 4))
    result, size = result_image(stage, op, shape), source.channels // groups
    sizes = source.pixels, groups, size
    stage.copy(
        source.view.seen_as(Layout(sizes, (source.stride // ITEM_BYTES, size, 1))),
        result.view.seen_as(Layout(sizes, (result.stride // ITEM_BYTES, 1, groups))),
    )
    stage.implementation = stage.implementation or "reorder"
    return result.view


def _function(stage: Stage, op: Op, shape: Shape) -> View | None:
    order, fields = stage.order(op.inputs[0]), _fields_of(function_of(op))
    if fields is None or order != channels_last(4):
        return None
    ones = np.ones(shape[1], np.float32)
    # Adding minus zero changes nothing, not even the sign of a zero.
    return _map(stage, op, shape, order, {"scale": ones, "shift": ones * -0.0, **fields})


_Binding = Callable[[Stage, Op, Shape], View | None]
_PRODUCTS: dict[str, _Binding] = {
    **dict.fromkeys(("Conv", "ConvRelu", "FusedConv", "FusedConvSum"), _conv),
    **dict.fromkeys(("FC", "FCTransposed", "FusedFC", "FusedFCTransposed"), _fully_connected),
    **dict.fromkeys(("Gemm", "BroadcastMatMul"), _fully_connected),
}
_OTHERS: dict[str, _Binding] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("BatchNorm", "FusedBatchNorm"), _per_channel),
    **dict.fromkeys(("AffineChannel", "FusedAffineChannel"), _per_channel),
    **dict.fromkeys(("Relu", "LeakyRelu", "Clip", "ReluN"), _function),
    "Concat": _concat,
    "ChannelShuffle": _channel_shuffle,
}
