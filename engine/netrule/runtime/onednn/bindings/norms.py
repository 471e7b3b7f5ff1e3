"""Normalisation, and maps with one parameter per channel."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.ops.window import split_layout
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.bindings.elementwise import RELU, activation, add, apply
from netrule.runtime.onednn.bindings.images import describe_image, image_axes, image_order
from netrule.runtime.onednn.bindings.products import as_matrix
from netrule.runtime.onednn.device import Declined
from netrule.runtime.onednn.layout import Layout, Order, Shape, channels_last
from netrule.runtime.onednn.library import FORWARD_INFERENCE, Algorithm, Arg
from netrule.runtime.onednn.stage import Stage

_GIVEN_STATISTICS, _SCALE, _SCALE_AND_SHIFT, _THEN_RELU = 0x1, 0x2, 0x6, 0x8


def _scale_channels(stage: Stage, op: Op, x: int, parameters: list[int], epsilon: float) -> View:
    """Return batch norm by the scale, bias, mean and variance in `parameters`."""
    shape, then = stage.shape(x), activation(op)
    batch, channels, sizes = split_layout(shape, op.args["layout"])
    as_image = Layout.dense((batch, channels, math.prod(sizes), 1), channels_last(4))
    image = stage.device.describe(as_image)
    flags = _GIVEN_STATISTICS | _SCALE_AND_SHIFT | (_THEN_RELU if then == RELU else 0)
    design = stage.device.design(
        "batch_normalization_forward", FORWARD_INFERENCE, image, image, epsilon, flags
    )
    source = stage.read(x, image_order(op, len(shape)))
    result = stage.result_for(x, source)
    args = Arg.SCALE, Arg.SHIFT, Arg.MEAN, Arg.VARIANCE
    operands = dict(zip(args, map(stage.read, parameters), strict=True))
    stage.run(design, {Arg.SRC: source, Arg.DST: result, **operands})  # type: ignore[dict-item]
    return apply(stage, then, stage.temporary(result)) if then and then != RELU else result


def _batch_norm(stage: Stage, op: Op, shape: Shape) -> View:
    x, scale, bias, mean, variance, *_ = op.inputs
    if op.args.get("training"):
        raise Declined("it is in training mode")
    if variance in stage.constants and stage.constants[variance].value.min() <= -op.args["epsilon"]:
        raise Declined("a variance is not positive, and oneDNN would hide the NaN")
    return _scale_channels(stage, op, x, [scale, bias, mean, variance], op.args["epsilon"])


def _affine(stage: Stage, op: Op, x: int) -> View:
    _, scale, bias = op.inputs
    zeros = np.zeros(stage.shape(scale), np.float32)
    standard = [stage.temporary(zeros), stage.temporary(zeros + 1)]
    return _scale_channels(stage, op, x, [scale, bias, *standard], 0)


def _standardise(stage: Stage, op: Op, rows: Layout, order: Order | None, *affine: int) -> View:
    """Return the op's input with each of its `rows` at mean 0 and deviation 1."""
    x, matrix = op.inputs[0], stage.device.describe(rows)
    flags = (0, _SCALE, _SCALE_AND_SHIFT)[len(affine)]
    arguments = FORWARD_INFERENCE, matrix, matrix, None, op.args["epsilon"], flags
    design = stage.device.design("layer_normalization_forward", *arguments)
    operands: dict[int, View] = {
        Arg.SRC: stage.read(x, order),
        Arg.DST: stage.new(stage.shape(x), order),
    }
    operands.update(zip((Arg.SCALE, Arg.SHIFT), map(stage.read, affine), strict=False))
    stage.run(design, operands)
    return operands[Arg.DST]


def _layer_norm(stage: Stage, op: Op, shape: Shape) -> View:
    affine = op.inputs[1:] if op.args["elementwise_affine"] else ()
    return _standardise(stage, op, as_matrix(shape, op.args["axis"]), None, *affine)


def _layer_normalization(stage: Stage, op: Op, shape: Shape) -> View:
    affine, row = op.inputs[1:], shape[op.args["axis"] :]
    for sizes in map(stage.shape, affine):
        if sizes[-len(row) :] != row or math.prod(sizes) != math.prod(row):
            raise Declined("its scale or bias is broadcast")
    return _standardise(stage, op, as_matrix(shape, op.args["axis"]), None, *affine)


def _group_norm(stage: Stage, op: Op, shape: Shape) -> View:
    batch, channels, _ = split_layout(shape, op.args["layout"])
    count, rank = batch * op.args.get("group", channels), len(shape)
    rows = Layout.dense((count, math.prod(shape) // count))
    standard = _standardise(stage, op, rows, image_axes(op, rank))
    return _affine(stage, op, stage.temporary(standard))


def _prelu(stage: Stage, op: Op, shape: Shape) -> View:
    x, slope = op.inputs
    count = math.prod(stage.shape(slope))
    if len(shape) < 2:
        raise Declined("its input is a vector")
    image = describe_image(stage, op, shape)
    slopes = Layout.dense((1, count, *[1] * (len(shape) - 2)), channels_last(len(shape)))
    design = stage.device.design(
        "prelu_forward", FORWARD_INFERENCE, image, stage.device.describe(slopes), image
    )
    stage.require_fast(design)
    order = image_order(op, len(shape))
    source, weights, result = stage.read(x, order), stage.read(slope), stage.new(shape, order)
    stage.run(design, {Arg.SRC: source, Arg.WEIGHTS: weights, Arg.DST: result})
    return result


def _broadcast_prelu(stage: Stage, op: Op, shape: Shape) -> View:
    sizes = stage.shape(op.inputs[1])
    sizes = (1,) * (len(shape) - len(sizes)) + sizes
    if math.prod(sizes) != math.prod(sizes[1:2]):
        raise Declined("its slope varies along other axes than the channels")
    return _prelu(stage, op._replace(args={"layout": "NCHW"}), shape)


def _lrn(stage: Stage, op: Op, shape: Shape) -> View:
    image, order = describe_image(stage, op, shape), image_order(op, len(shape))
    size, alpha, beta, bias = (op.args[name] for name in ("size", "alpha", "beta", "bias"))
    if bias <= 0 or alpha < 0:
        raise Declined("it can give NaN or infinity, which oneDNN would hide")
    design = stage.device.design(
        "lrn_forward", FORWARD_INFERENCE, Algorithm.LRN, image, image, size, alpha, beta, bias
    )
    stage.require_fast(design)
    source, result = stage.read(op.inputs[0], order), stage.new(shape, order)
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


def _softmax(stage: Stage, op: Op, shape: Shape) -> View:
    return _softmax_of(stage, op.inputs[0], op.kind, op.args["axis"])


def scores_and_mask(stage: Stage, op: Op, shape: Shape) -> tuple[int, int]:
    first, second = op.inputs
    if stage.shape(first) != shape or (stage.holds(second) and stage.shape(second) == shape):
        return second, first
    return first, second


def _masked_softmax(stage: Stage, op: Op, shape: Shape) -> View:
    scores, mask = scores_and_mask(stage, op, shape)
    if op.args["axis"] % len(shape) == len(shape) - 1:
        mask = stage.as_mask(mask)
    total = stage.temporary(add(stage, scores, mask, shape, None))
    return _softmax_of(stage, total, op.args["activation"], op.args["axis"])


def _softmax_of(stage: Stage, x: int, kind: str | None, axis: int) -> View:
    shape = stage.shape(x)
    layout = as_matrix(shape, axis)
    if kind == "AxisSoftmax" and (inner := layout.shape[1] // shape[axis]) > 1:
        layout = Layout.dense((layout.shape[0], shape[axis], inner))
    rows = stage.device.describe(layout)
    design = stage.device.design(
        "softmax_forward", FORWARD_INFERENCE, Algorithm.SOFTMAX, rows, rows, 1
    )
    source, result = stage.read(x), stage.new(shape)
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


def _affine_channel(stage: Stage, op: Op, shape: Shape) -> View:
    return _affine(stage, op, op.inputs[0])


BINDINGS: dict[str, Binding] = {
    **dict.fromkeys(("BatchNorm", "FusedBatchNorm"), _batch_norm),
    **dict.fromkeys(("AffineChannel", "FusedAffineChannel"), _affine_channel),
    **dict.fromkeys(("InstanceNorm", "GroupNorm"), _group_norm),
    "LayerNorm": _layer_norm,
    "PRelu": _prelu,
    "BroadcastPRelu": _broadcast_prelu,
    "LRN": _lrn,
    **dict.fromkeys(("Softmax", "AxisSoftmax"), _softmax),
    "FusedMaskedSoftmax": _masked_softmax,
    "LayerNormalization": _layer_normalization,
}
