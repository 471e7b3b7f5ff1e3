"""Ops that prepare features for ranking models."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import (
    FLOATS,
    INDICES,
    NUMBERS,
    PLAIN,
    agree,
    check_size,
    element_count,
    element_type,
    product,
    ranked,
    require_rank,
    same_shape,
)
from netrule.ops.families.indexing import check_indices
from netrule.ops.registry import Known, OpError, kernel, shape_rule


@shape_rule("BatchBoxCox")
def _box_cox_type(op: Op, x: Known, *parameters: Known) -> TensorType:
    require_rank(x, 1)
    for parameter in parameters if x.shape else ():
        columns = product((x.shape or ())[1:])
        agree(columns, element_count(parameter), "the input's columns and a parameter's")
    return TensorType(element_type(FLOATS, x, *parameters), x.shape)


@kernel("BatchBoxCox")
def _box_cox(op: Op, x: Array, power: Array, shift: Array) -> Array:
    power, shifted = power.reshape(x.shape[1:]), np.maximum(x + shift.reshape(x.shape[1:]), 1e-6)
    with np.errstate(all="ignore"):
        return np.asarray(np.where(power == 0, np.log(shifted), (shifted**power - 1) / power))


@shape_rule("Bucketize")
def _bucketize_type(op: Op, x: Known) -> TensorType:
    element_type(FLOATS, x)
    if list(op.args["boundaries"]) != sorted(op.args["boundaries"]):
        raise OpError("the boundaries must be in increasing order")
    return TensorType("int32", x.shape)


kernel("Bucketize")(lambda op, x: np.asarray(np.searchsorted(op.args["boundaries"], x), np.int32))


def _index_count(x: Known, name: str) -> Dim:
    element_type(INDICES, x)
    return ranked(x, 1, name)[0]


def _run_numbers(lengths: Array, count: int | None = None) -> Array:
    """Return the run of each element, of which there must be `count` if that is given."""
    if lengths.min(initial=0) < 0:
        raise OpError("a length is negative")
    found = sum(lengths.tolist())
    check_size([found])
    agree(found, count, "the sum of the lengths and the number of elements")
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def _starts(lengths: Array) -> Array:
    return np.asarray(np.cumsum(lengths) - lengths, lengths.dtype)


def _positions(lengths: Array) -> Array:
    runs = _run_numbers(lengths)
    return np.asarray(np.arange(len(runs)) - _starts(lengths)[runs], np.int32)


@shape_rule("LengthsSum", "LengthsMean")
def _lengths_sum_type(op: Op, x: Known, lengths: Known) -> TensorType:
    require_rank(x, 1)
    count = _index_count(lengths, "the lengths")
    return TensorType(element_type(FLOATS, x), x.shape and (count, *x.shape[1:]))


@kernel("LengthsSum", "LengthsMean")
def _lengths_sum(op: Op, x: Array, lengths: Array) -> Array:
    y = np.zeros((len(lengths), *x.shape[1:]), x.dtype)
    np.add.at(y, _run_numbers(lengths, len(x)), x)
    if op.kind == "LengthsMean":
        np.divide(y.T, np.maximum(lengths, 1), out=y.T)
    return y


@shape_rule("LengthsToRanges", "LengthsToSegmentIds", "LengthsRangeFill")
def _runs_type(op: Op, lengths: Known) -> TensorType:
    count, dtype = _index_count(lengths, "the lengths"), "int32"
    element_type([dtype], lengths)
    return TensorType(dtype, (count, 2) if op.kind == "LengthsToRanges" else (None,))


kernel("LengthsToRanges")(lambda op, lengths: np.stack([_starts(lengths), lengths], 1))
kernel("LengthsToSegmentIds")(lambda op, lengths: _run_numbers(lengths))
kernel("LengthsRangeFill")(lambda op, lengths: _positions(lengths))


@shape_rule("GatherRanges")
def _gather_ranges_type(op: Op, x: Known, ranges: Known) -> tuple[TensorType, TensorType]:
    ranked(x, 1)
    element_type(INDICES, ranges)
    rows, _, pair = ranked(ranges, 3, "the ranges")
    agree(pair, 2, "the size of a range and that of a pair")
    return TensorType(element_type(PLAIN, x), (None,)), TensorType("int32", (rows,))


@kernel("GatherRanges")
def _gather_ranges(op: Op, x: Array, ranges: Array) -> tuple[Array, Array]:
    starts, lengths = ranges.reshape(-1, 2).T
    indices = starts[_run_numbers(lengths)] + _positions(lengths)
    check_indices(indices, len(x))
    return x[indices], ranges[..., 1].sum(1).astype(np.int32)


def _dense_size(stated: int, like: Dim) -> Dim:
    return agree(like, stated, "the stated size and that of the last input") if stated > 0 else like


@shape_rule("SparseToDense")
def _sparse_to_dense_type(op: Op, indices: Known, values: Known, *like: Known) -> TensorType:
    require_rank(values, 1, "the values")
    count = _index_count(indices, "the indices")
    agree(count, values.shape[0] if values.shape else None, "the numbers of indices and of values")
    for other in like:
        require_rank(other, 1, "the last input")
    rows = _dense_size(
        op.args["output_first_dim"], like[0].shape[0] if like and like[0].shape else None
    )
    return TensorType(element_type(NUMBERS, values), values.shape and (rows, *values.shape[1:]))


@kernel("SparseToDense")
def _sparse_to_dense(op: Op, indices: Array, values: Array, like: Array | None = None) -> Array:
    rows = op.args["output_first_dim"] if like is None else len(like)
    if rows <= 0 and like is None:
        rows = int(indices.max(initial=-1)) + 1
    check_indices(indices, rows)
    check_size(shape := (rows, *values.shape[1:]))
    y = np.zeros(shape, values.dtype)
    np.add.at(y, indices, values)
    return y


@shape_rule("BatchSparseToDense")
def _batch_sparse_to_dense_type(
    op: Op, lengths: Known, indices: Known, values: Known, like: Known | None = None
) -> TensorType:
    same_shape([(_index_count(indices, "the indices"),), values.shape])
    if like is None and op.args["dense_last_dim"] < 1:
        raise OpError("it needs either a fourth input or the argument dense_last_dim")
    width = _dense_size(op.args["dense_last_dim"], ranked(like, 2)[1] if like else None)
    return TensorType(element_type(FLOATS, values), (_index_count(lengths, "the lengths"), width))


@kernel("BatchSparseToDense")
def _batch_sparse_to_dense(
    op: Op, lengths: Array, indices: Array, values: Array, like: Array | None = None
) -> Array:
    width = op.args["dense_last_dim"] if like is None else like.shape[1]
    check_indices(indices, width)
    y = np.full((len(lengths), width), op.args["default_value"], values.dtype)
    y[_run_numbers(lengths, len(values)), indices] = values
    return y
