"""Convolutions, and products with a matrix of weights."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.ops.window import Window, join_layout, split_layout
from netrule.runtime.native import sliding
from netrule.runtime.native.bindings.operands import ONE_PIXEL, UNLIMITED, fields_of, finite_values
from netrule.runtime.native.convolution import Convolution
from netrule.runtime.native.costs import Method, cheapest
from netrule.runtime.native.images import (
    as_image,
    read_image,
    result_image,
)
from netrule.runtime.native.panels import Filter
from netrule.runtime.native.processor import host
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings.elementwise import activation, apply
from netrule.runtime.onednn.bindings.images import image_order
from netrule.runtime.onednn.bindings.products import as_matrix
from netrule.runtime.onednn.bindings.windows import window_of
from netrule.runtime.onednn.layout import Layout, Shape, plain
from netrule.runtime.onednn.stage import Stage

_WORTH_COMPILING = 2**21
"""Our kernels come into use at a plan's first op with this many products."""
_LEAST_GROUP_OUTPUTS = 12
# oneDNN skips the padding, which our direct product multiplies.
_LEAST_SHARE_INSIDE = 0.75


def _is_worthwhile(stage: Stage, shape: Shape, filter: Filter) -> bool:
    products = math.prod(shape) * math.prod(filter.layout.shape[1:])
    return stage.has_jobs or products >= _WORTH_COMPILING


def _method(stage: Stage, op: Op, filter: Filter, window: Window, batch: int) -> Method:
    device, is_exact = stage.device, bool(op.args.get("exact"))
    return cheapest(filter, window, batch, device.threads, device.uses_bf16, is_exact)


def _share_inside(window: Window, sizes: Shape) -> float:
    """Return the share of all windows' taps that lie in the image."""
    share = 1.0
    for size, taps, stride, dilation, begin, _, count in zip(sizes, *window, strict=True):
        places = np.arange(count)[:, None] * stride + np.arange(taps) * dilation - begin
        share *= np.mean((places >= 0) & (places < size))
    return share


def _conv(stage: Stage, op: Op, shape: Shape) -> View | None:
    x, *weights = op.inputs
    addend = weights.pop(0) if op.kind == "FusedConvSum" else None
    w, *b = weights
    biases, fields = finite_values(stage, b), fields_of(activation(op))
    if len(stage.shape(x)) != 4 or w not in stage.constants or biases is None or fields is None:
        return None
    order, window = image_order(op, 4), window_of(stage, op)
    layout = Layout.dense(stage.shape(w)).transposed(order)
    filter = Filter(stage.constants[w], layout, op.args["group"])
    batch, _, sizes = split_layout(stage.shape(x), op.args["layout"])
    own_shape = join_layout(batch, layout.shape[0], window.output, op.args["layout"])
    if shape != own_shape or (addend is not None and stage.shape(addend) != shape):
        return None
    if not _is_worthwhile(stage, shape, filter):
        return None
    bias = biases[0] if biases else np.zeros(layout.shape[0], np.float32)
    if (filter.inputs, filter.outputs) != (1, 1):
        filter = filter.with_merged_groups(host().merged_outputs)
    if filter.groups > 1 and filter.outputs < _LEAST_GROUP_OUTPUTS:
        is_depthwise = (filter.inputs, filter.outputs, addend) == (1, 1, None)
        if not (is_depthwise and sliding.can_slide(window) and (taps := finite_values(stage, [w]))):
            return None
        source, result = read_image(stage, x, order), result_image(stage, op, shape, order)
        by_tap = np.moveaxis(layout.over(taps[0])[..., 0], 0, -1)
        sliding.weigh(stage, source, result, window, by_tap, bias, fields)
        return result.view
    method = _method(stage, op, filter, window, batch)
    if not (method.tile or method.as_bf16) and _share_inside(window, sizes) < _LEAST_SHARE_INSIDE:
        return None
    start = None if addend is None else read_image(stage, addend, order)
    result = result_image(stage, op, shape, order, addend, start)
    Convolution(stage, method, filter, window, bias, start, fields, result).plan(x, order)
    return result.view


def _weight_matrix(stage: Stage, op: Op, shape: Shape) -> Layout | None:
    """Return the op's second input as (outputs, inputs), if the op is x @ w.T + b."""
    _, w, *b = map(stage.shape, op.inputs)
    if op.kind == "BroadcastMatMul":
        return as_matrix(w, 1, True) if len(w) == 2 else None
    if op.kind != "Gemm":
        return as_matrix(w, op.args["axis_w"], "Transposed" in str(op.kind))
    is_plain = (op.args["trans_a"], op.args["alpha"], op.args["beta"]) == (False, 1, 1)
    adds_a_row = not b or b[0] in (shape[1:], (1, shape[1]))
    return as_matrix(w, 1, not op.args["trans_b"]) if is_plain and adds_a_row else None


def _fully_connected(stage: Stage, op: Op, shape: Shape) -> View | None:
    """Its rows are the pixels of a convolution."""
    x, w, *b = op.inputs
    matrix, biases = _weight_matrix(stage, op, shape), finite_values(stage, b)
    if matrix is None or w not in stage.constants or biases is None:
        return None
    (outputs, inputs), (output_stride, input_stride) = matrix
    layout = Layout((outputs, 1, 1, inputs), (output_stride, 0, 0, input_stride))
    filter, function = Filter(stage.constants[w], layout), activation(op)
    if not _is_worthwhile(stage, shape, filter):
        return None
    rows, fields = math.prod(shape[:-1]), fields_of(function)
    window = ONE_PIXEL._replace(output=(1, rows))
    method, bias = _method(stage, op, filter, window, 1), (*biases, np.zeros(outputs))[0]
    source = stage.temporary(stage.read(x).seen_as(Layout.dense((rows, inputs))))
    result = as_image(stage.new((rows, outputs)), plain(2))
    product = Convolution(stage, method, filter, window, bias, None, fields or UNLIMITED, result)
    product.plan(source, plain(2))
    view = result.view.seen_as(Layout.dense(shape))
    return apply(stage, function, stage.temporary(view)) if function and not fields else view


BINDINGS = {
    **dict.fromkeys(("Conv", "ConvRelu", "FusedConv", "FusedConvSum"), _conv),
    **dict.fromkeys(("FC", "FCTransposed", "FusedFC", "FusedFCTransposed"), _fully_connected),
    **dict.fromkeys(("Gemm", "BroadcastMatMul"), _fully_connected),
}
