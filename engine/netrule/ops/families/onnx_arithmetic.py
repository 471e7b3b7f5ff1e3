"""Arithmetic that only ONNX has, or that broadcasts where Caffe2's does not."""

from functools import reduce

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.broadcast import numpy_broadcast
from netrule.ops.dims import (
    FLOATS,
    NUMBERS,
    PLAIN,
    Shape,
    agree,
    axis_in,
    element_type,
    ranked,
    require_rank,
    same_shape,
    scalar_in,
)
from netrule.ops.families.matmul import INNER_SIZES, as_matrix, matrix_product
from netrule.ops.families.norms import standardise
from netrule.ops.registry import Invalid, Known, kernel, shape_rule


def _broadcast(*inputs: Known) -> Shape | None:
    return reduce(numpy_broadcast, (x.shape for x in inputs))


def _stretched_to(shape: Shape | None, *parameters: Known | None) -> Shape | None:
    """Return `shape`, to which each parameter must broadcast."""
    for parameter in filter(None, parameters):
        same_shape([shape, numpy_broadcast(shape, parameter.shape)])
    return shape


@shape_rule("BroadcastSum", "BroadcastMean", "BroadcastMax", "BroadcastMin", "Remainder")
def _combined_type(op: Op, *inputs: Known) -> TensorType:
    allowed = FLOATS if op.kind == "BroadcastMean" else NUMBERS
    return TensorType(element_type(allowed, *inputs), _broadcast(*inputs))


@kernel("Remainder")
def _remainder(op: Op, a: Array, b: Array) -> Array:
    if b.dtype.kind != "f" and a.size and not b.all():
        raise Invalid("it divides an integer by zero")
    return np.asarray((np.fmod if op.args["fmod"] else np.mod)(a, b))


@shape_rule("Power")
def _power_type(op: Op, a: Known, b: Known) -> TensorType:
    element_type(NUMBERS, b)
    return TensorType(element_type(NUMBERS, a), _broadcast(a, b))


@kernel("Power")
def _power(op: Op, a: Array, b: Array) -> Array:
    if b.size == 1 and b.ndim <= a.ndim and b.item() in (2, 3):
        # NumPy's general power is many times slower.
        return np.asarray(a * a if b.item() == 2 else a * a * a)
    return np.asarray(np.power(a, b)).astype(a.dtype, copy=False)


@shape_rule("BroadcastWhere")
def _where_type(op: Op, condition: Known, a: Known, b: Known) -> TensorType:
    element_type(["bool"], condition)
    return TensorType(element_type(PLAIN, a, b), _broadcast(condition, a, b))


kernel("BroadcastWhere")(lambda op, condition, a, b: np.where(condition, a, b))


@shape_rule("BroadcastPRelu")
def _prelu_type(op: Op, x: Known, slope: Known) -> TensorType:
    return TensorType(element_type(NUMBERS, x, slope), _stretched_to(x.shape, slope))


kernel("BroadcastPRelu")(lambda op, x, slope: np.where(x < 0, x * slope, x))


@shape_rule("IsNaN")
def _is_nan_type(op: Op, x: Known) -> TensorType:
    element_type(FLOATS, x)
    return TensorType("bool", x.shape)


kernel("IsNaN")(lambda op, x: np.asarray(np.isnan(x)))


@shape_rule("CastLike")
def _cast_like_type(op: Op, x: Known, like: Known) -> TensorType:
    element_type((*NUMBERS, "bool"), x)
    return TensorType(element_type((*NUMBERS, "bool"), like), x.shape)


kernel("CastLike")(lambda op, x, like: x.astype(like.dtype, copy=False))


@shape_rule("CumSum")
def _cumulative_sum_type(op: Op, x: Known, along: Known) -> TensorType:
    if (axis := scalar_in(along, "the axis")) is not None and x.shape is not None:
        axis_in(axis, len(x.shape))
    return TensorType(element_type(NUMBERS, x), x.shape)


@kernel("CumSum")
def _cumulative_sum(op: Op, x: Array, along: Array) -> Array:
    axis, step = axis_in(along.item(), x.ndim), -1 if op.args["reverse"] else 1
    y = np.zeros_like(x)
    terms, sums = (np.moveaxis(array, axis, 0)[::step] for array in (x, y))
    if op.args["exclusive"]:
        terms, sums = terms[:-1], sums[1:]
    np.cumsum(terms, 0, x.dtype, sums)
    return y


@shape_rule("Gemm")
def _gemm_type(op: Op, a: Known, b: Known, c: Known | None = None) -> TensorType:
    rows, inner = ranked(a, 2, "a")[:: -1 if op.args["trans_a"] else 1]
    other, columns = ranked(b, 2, "b")[:: -1 if op.args["trans_b"] else 1]
    agree(inner, other, INNER_SIZES)
    return TensorType(element_type(FLOATS, a, b, c), _stretched_to((rows, columns), c))


@kernel("Gemm")
def _gemm(op: Op, a: Array, b: Array, c: Array | None = None) -> Array:
    y = matrix_product(a.T if op.args["trans_a"] else a, b.T if op.args["trans_b"] else b)
    if op.args["alpha"] != 1:
        y *= op.args["alpha"]
    if c is not None and op.args["beta"]:
        y += op.args["beta"] * c
    return y


@shape_rule("BroadcastMatMul")
def _matmul_type(op: Op, a: Known, b: Known) -> TensorType:
    dtype = element_type(NUMBERS, a, b)
    require_rank(a, 1)
    require_rank(b, 1)
    if a.shape is None or b.shape is None:
        return TensorType(dtype, None)
    (*rows, inner), (other, *columns) = a.shape[-2:], b.shape[-2:]
    agree(inner, other, INNER_SIZES)
    batch = numpy_broadcast(a.shape[:-2], b.shape[:-2]) or ()
    return TensorType(dtype, (*batch, *rows, *columns))


@kernel("BroadcastMatMul")
def _matmul(op: Op, a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:
        return np.reshape(as_matrix(a, -1) @ b, (*a.shape[:-1], b.shape[1]))
    return np.asarray(a @ b)


@shape_rule("LayerNormalization")
def _layer_norm_type(op: Op, x: Known, *parameters: Known) -> tuple[TensorType, ...]:
    y = TensorType(element_type(FLOATS, x, *parameters), _stretched_to(x.shape, *parameters))
    moments = None
    if x.shape is not None:
        axis = axis_in(op.args["axis"], len(x.shape))
        moments = (*x.shape[:axis], *[1] * (len(x.shape) - axis))
    return y, *[TensorType("float32", moments)] * 2


@kernel("LayerNormalization")
def _layer_norm(op: Op, x: Array, scale: Array, bias: Array | None = None) -> tuple[Array, ...]:
    axis = op.args["axis"] % x.ndim
    rows = as_matrix(x, axis)
    standard, mean, deviation = standardise(rows, op.args["epsilon"])
    y = standard.reshape(x.shape)
    y *= scale
    if bias is not None:
        y += bias
    moments = (*x.shape[:axis], *[1] * (x.ndim - axis))
    return y, *(part.reshape(moments).astype(np.float32) for part in (mean, 1 / deviation))
