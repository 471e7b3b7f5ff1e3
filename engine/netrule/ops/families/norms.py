"""Normalisation, and maps with one parameter per channel."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import (
    FLOATS,
    agree,
    axis_in,
    element_count,
    element_type,
    ranked,
    require_rank,
)
from netrule.ops.families.matmul import as_matrix, matrix_shape
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.window import channels_first, in_layout, padded, split_layout

_Types = tuple[TensorType, ...]


def _like(x: Known, *parameters: Known) -> TensorType:
    return TensorType(element_type(FLOATS, x, *parameters), x.shape)


def _check_parameters(count: Dim, *parameters: Known) -> Dim:
    for parameter in parameters:
        count = agree(count, element_count(parameter), "the input's channels and a parameter's")
    return count


def _batch_and_channels(op: Op, x: Known, *parameters: Known) -> tuple[Dim, Dim]:
    require_rank(x, 2)
    batch, channels, _ = split_layout(x.shape or (None, None), op.args["layout"])
    return batch, _check_parameters(channels, *parameters)


def _per_channel(op: Op, x: Array, values: Array) -> Array:
    return values.reshape(values.size, *[1] * (x.ndim - 2 if op.args["layout"] == "NCHW" else 0))


def standardise(rows: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Return the last axis with mean 0 and deviation 1, and the mean and deviation that it had."""
    count = max(rows.shape[-1], 1)
    mean = rows.sum(-1, keepdims=True) / count
    centred = rows - mean
    deviation = np.sqrt(np.square(centred).sum(-1, keepdims=True) / count + epsilon)
    centred /= deviation
    return centred, mean, deviation


@shape_rule("AffineChannel")
def _affine_channel_type(op: Op, x: Known, *parameters: Known) -> TensorType:
    _batch_and_channels(op, x, *parameters)
    return _like(x, *parameters)


@kernel("AffineChannel")
def _affine_channel(op: Op, x: Array, scale: Array, bias: Array) -> Array:
    y: Array = x * _per_channel(op, x, scale)
    y += _per_channel(op, x, bias)
    return y


@shape_rule("BatchNorm")
def _batch_norm_type(op: Op, x: Known, *parameters: Known) -> _Types:
    _, channels = _batch_and_channels(op, x, *parameters)
    y = _like(x, *parameters)
    if len(op.outputs) != (5 if op.args["training"] else 1):
        raise OpError("it takes 5 outputs in training, and 1 with is_test set")
    saved = TensorType(y.dtype, (channels,))
    return y, _like(parameters[2]), _like(parameters[3]), saved, saved


@kernel("BatchNorm")
def _batch_norm(
    op: Op, x: Array, scale: Array, bias: Array, mean: Array, var: Array, *sums: Array
) -> Array:
    if op.args["training"]:
        raise OpError("batch norm in training mode is not supported; set is_test")
    factor = scale.ravel() / np.sqrt(var.ravel() + op.args["epsilon"])
    return _affine_channel(op, x, factor, bias.ravel() - mean.ravel() * factor)


@shape_rule("InstanceNorm", "GroupNorm")
def _group_norm_type(op: Op, x: Known, *parameters: Known) -> _Types:
    batch, channels = _batch_and_channels(op, x, *parameters)
    groups = op.args.get("group", channels)
    if "group" in op.args and (groups < 1 or (isinstance(channels, int) and channels % groups)):
        raise OpError(f"{channels} channels do not divide into {groups} groups")
    y = _like(x, *parameters)
    return y, *[TensorType(y.dtype, (batch, groups))] * 2


@kernel("InstanceNorm", "GroupNorm")
def _group_norm(op: Op, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    x = channels_first(x, op.args["layout"])
    groups = op.args.get("group", x.shape[1])
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // max(groups, 1))
    y, mean, deviation = standardise(rows, op.args["epsilon"])
    y = _affine_channel(op, in_layout(y.reshape(x.shape), op.args["layout"]), scale, bias)
    return y, mean[..., 0], 1 / deviation[..., 0]


@shape_rule("LayerNorm")
def _layer_norm_type(op: Op, x: Known, *parameters: Known) -> _Types:
    if op.args["elementwise_affine"]:
        if len(parameters) != 2:
            raise OpError("with elementwise_affine it takes a scale and a bias")
        _check_parameters(matrix_shape(x, op.args["axis"])[1], *parameters)
    y = _like(x, *parameters)
    moments = None if x.shape is None else (*x.shape[: axis_in(op.args["axis"], len(x.shape))], 1)
    return y, *[TensorType(y.dtype, moments)] * 2


@kernel("LayerNorm")
def _layer_norm(op: Op, x: Array, *parameters: Array) -> tuple[Array, Array, Array]:
    y, mean, deviation = standardise(as_matrix(x, op.args["axis"]), op.args["epsilon"])
    if op.args["elementwise_affine"]:
        y = y * parameters[0].ravel() + parameters[1].ravel()
    moments = (*x.shape[: op.args["axis"]], 1)
    return y.reshape(x.shape), mean.reshape(moments), deviation.reshape(moments)


@shape_rule("RMSNorm")
def _rms_norm_type(op: Op, x: Known, *parameters: Known) -> _Types:
    y = _elementwise_linear_type(op, x, *parameters)
    return y, TensorType(y.dtype, x.shape and x.shape[: op.args["axis"]])


@kernel("RMSNorm")
def _rms_norm(op: Op, x: Array, scale: Array, bias: Array) -> tuple[Array, Array]:
    rows = as_matrix(x, op.args["axis"])
    factor = 1 / np.sqrt(np.square(rows).mean(1, keepdims=True) + op.args["epsilon"])
    y = rows * factor * scale.ravel() + bias.ravel()
    return y.reshape(x.shape), factor.reshape(x.shape[: op.args["axis"]])


@shape_rule("ElementwiseLinear")
def _elementwise_linear_type(op: Op, x: Known, *parameters: Known) -> TensorType:
    _check_parameters(matrix_shape(x, op.args["axis"])[1], *parameters)
    return _like(x, *parameters)


@kernel("ElementwiseLinear")
def _elementwise_linear(op: Op, x: Array, scale: Array, bias: Array) -> Array:
    y: Array = as_matrix(x, op.args["axis"]) * scale.ravel() + bias.ravel()
    return y.reshape(x.shape)


@shape_rule("PRelu")
def _prelu_type(op: Op, x: Known, slope: Known) -> TensorType:
    count = element_count(slope)
    if isinstance(count, int) and count != 1:
        _batch_and_channels(op, x, slope)
    return _like(x, slope)


@kernel("PRelu")
def _prelu(op: Op, x: Array, slope: Array) -> Array:
    slope = slope.reshape(()) if slope.size == 1 else _per_channel(op, x, slope)
    return np.asarray(np.maximum(x, 0) + np.minimum(x, 0) * slope)


@shape_rule("LRN")
def _lrn_type(op: Op, x: Known) -> _Types:
    if op.args["size"] < 1 or op.args["size"] % 2 == 0:
        raise OpError(f"the size {op.args['size']} must be positive and odd")
    return (TensorType(element_type(FLOATS, x), ranked(x, 4)),) * 2


@kernel("LRN")
def _lrn(op: Op, x: Array) -> tuple[Array, Array]:
    args, axis = op.args, 1 if op.args["layout"] == "NCHW" else 3
    channels = x.shape[axis]
    reach = min(args["size"] // 2, channels)
    pads = [reach, *[0] * (3 - axis)]
    squares = np.moveaxis(padded(np.square(x), pads, pads), axis, 0)
    sums = sum(squares[first : first + channels] for first in range(2 * reach + 1))
    scale = np.moveaxis(args["bias"] + args["alpha"] / args["size"] * sums, 0, axis)
    return x * scale ** -args["beta"], scale


@shape_rule("Softmax", "AxisSoftmax", "Normalize", "NormalizeL1")
def _along_axis_type(op: Op, x: Known) -> TensorType:
    if x.shape is not None:
        axis_in(op.args["axis"], len(x.shape))
    return _like(x)


@kernel("Softmax")
def softmax(op: Op, x: Array) -> Array:
    return _softmax_along(as_matrix(x, op.args["axis"]), 1).reshape(x.shape)


def _softmax_along(x: Array, axis: int) -> Array:
    y: Array = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    y /= y.sum(axis, keepdims=True)
    return y


kernel("AxisSoftmax")(lambda op, x: _softmax_along(x, op.args["axis"]))


@kernel("Normalize")
def _normalize(op: Op, x: Array) -> Array:
    norm = np.sqrt(np.square(x).sum(op.args["axis"], keepdims=True))
    return np.asarray(x / np.maximum(norm, 1e-12))


@kernel("NormalizeL1")
def _normalize_l1(op: Op, x: Array) -> Array:
    norm = np.abs(x).sum(op.args["axis"], keepdims=True)
    return np.asarray(x / np.where(norm == 0, 1, norm))
