"""Matrix products."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.broadcast import numpy_broadcast
from netrule.ops.dims import (
    FLOATS,
    Shape,
    agree,
    axis_in,
    element_count,
    element_type,
    product,
    require_rank,
    same_shape,
)
from netrule.ops.registry import Known, kernel, shape_rule

INNER_SIZES = "the inner sizes of the product"


def matrix_shape(x: Known | TensorType, axis: int, transposed: bool = False) -> tuple[Dim, Dim]:
    """Return the shape of x as a matrix whose columns are the axes from `axis` on."""
    if x.shape is None:
        return None, None
    axis = axis_in(axis, len(x.shape))
    rows, columns = product(x.shape[:axis]), product(x.shape[axis:])
    return (columns, rows) if transposed else (rows, columns)


def as_matrix(x: Array, axis: int, transposed: bool = False) -> Array:
    matrix = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return matrix.T if transposed else matrix


@shape_rule("FC", "FCTransposed")
def _fc_type(op: Op, x: Known, w: Known, b: Known) -> TensorType:
    return TensorType(element_type(FLOATS, x, w, b), fc_shape(op, x, w, b))


def fc_shape(op: Op, x: Known, w: Known, b: Known) -> Shape | None:
    axis = op.args["axis"]
    made, taken = matrix_shape(w, op.args["axis_w"], op.kind == "FCTransposed")
    agree(matrix_shape(x, axis)[1], taken, "the features of the input and of the weights")
    made = agree(made, element_count(b), "the outputs of the weights and of the bias")
    if x.shape is None:
        return (*[None] * axis, made) if 0 <= axis < 32 else None
    return (*x.shape[:axis], made)


@kernel("FC", "FCTransposed")
def fully_connected(op: Op, x: Array, w: Array, b: Array) -> Array:
    axis = op.args["axis"]
    y = matrix_product(
        as_matrix(x, axis), as_matrix(w, op.args["axis_w"], op.kind != "FCTransposed")
    )
    y += b.reshape(-1)
    return y.reshape(*x.shape[:axis], b.size)


def matrix_product(rows: Array, matrix: Array) -> Array:
    """Return rows @ matrix, with equal results for equal rows, so that tied scores stay tied.

    BLAS rounds a row in a way that depends on its position.
    """
    y: Array = rows @ matrix
    if len(rows) < 2 or rows.size == 0:
        return y
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    return y if len(first) == len(rows) else y[first[copies]]


@shape_rule("MatMul")
def _matmul_type(op: Op, a: Known, b: Known, *ignored: Known) -> TensorType:
    rows, inner = matrix_shape(a, op.args["axis_a"], op.args["trans_a"])
    other, columns = matrix_shape(b, op.args["axis_b"], op.args["trans_b"])
    agree(inner, other, INNER_SIZES)
    return TensorType(element_type(FLOATS, a, b), (rows, columns))


@kernel("MatMul")
def _matmul(op: Op, a: Array, b: Array, *ignored: Array) -> Array:
    left = as_matrix(a, op.args["axis_a"], op.args["trans_a"])
    y: Array = left @ as_matrix(b, op.args["axis_b"], op.args["trans_b"])
    return y


@shape_rule("BatchMatMul")
def _batch_matmul_type(op: Op, a: Known, b: Known) -> TensorType:
    dtype = element_type(FLOATS, a, b)
    require_rank(a, 1)
    require_rank(b, 1)
    if a.shape is None or b.shape is None:
        return TensorType(dtype, None)
    # A vector has only the inner axis, so transposing leaves it as it is.
    *rows, inner = a.shape[-2:][:: -1 if op.args["trans_a"] else 1]
    other, *columns = b.shape[-2:][:: -1 if op.args["trans_b"] else 1]
    agree(inner, other, INNER_SIZES)
    batches = a.shape[:-2], b.shape[:-2]
    stretches = op.args["broadcast"] or not all(batches)
    batch = numpy_broadcast(*batches) if stretches else same_shape(batches)
    return TensorType(dtype, (*(batch or ()), *rows, *columns) or (1,))


@kernel("BatchMatMul")
def _batch_matmul(op: Op, a: Array, b: Array) -> Array:
    a = a.mT if op.args["trans_a"] and a.ndim > 1 else a
    b = b.mT if op.args["trans_b"] and b.ndim > 1 else b
    product: Array = np.atleast_1d(a @ b)
    return product


@shape_rule("DotProduct")
def _dot_product_type(op: Op, a: Known, b: Known) -> TensorType:
    shape = same_shape([a.shape, b.shape])
    return TensorType(element_type(FLOATS, a, b), (None,) if shape is None else shape[:1] or (1,))


@kernel("DotProduct")
def _dot_product(op: Op, a: Array, b: Array) -> Array:
    return np.asarray(np.vecdot(as_matrix(a, 1), as_matrix(b, 1)))
