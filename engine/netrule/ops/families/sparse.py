"""Ops that look rows up in a table and reduce consecutive runs of them."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.families.indexing import check_indices
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, floats

_KINDS = (
    "SparseLengthsSum",
    "SparseLengthsMean",
    "SparseLengthsWeightedSum",
    "SparseLengthsPositionalWeightedSum",
)


def _scale_type(bits: int) -> np.dtype[np.floating]:
    """A quantized row ends in a scale and a bias of this type."""
    return np.dtype("<f4" if bits == 8 else "<f2")


@shape_rule(*_KINDS)
def reduced_type(op: Op, table: Known, *others: Known) -> TensorType:
    sizes, bits, (*factors, indices, lengths) = Sizes(), op.args["rowwise_bits"], others
    check_dtype("indices", indices, "int32", "int64")
    sizes.check("indices", Known(None, indices.shape), "lookups")
    sizes.check("lengths", lengths, "runs", dtype="int32")
    if factors:
        sizes.check("factors", factors[0], "lookups" if op.kind == _KINDS[2] else None)
    if bits:
        sizes.check("table", table, "rows", "bytes", dtype="uint8")
        if not isinstance(size := sizes["bytes"], int):
            return floats(sizes["runs"], None)
        if (size := size - 2 * _scale_type(bits).itemsize) <= 0:
            raise OpError("its table's rows are too short for values, a scale and a bias")
        return floats(sizes["runs"], size * 8 // bits)
    check_dtype("table", table, "float32", "float16")
    if table.shape == ():
        raise OpError("its table must have at least one axis")
    return TensorType("float32", table.shape and (sizes["runs"], *table.shape[1:]))


@kernel(*_KINDS)
def reduce_runs(op: Op, table: Array, *others: Array) -> Array:
    *factors, indices, lengths = others
    check_indices(indices, len(table))
    if (lengths < 0).any() or lengths.sum() != len(indices):
        raise OpError(f"its lengths must add up to its {len(indices)} indices, with none negative")
    rows, bits = table.take(indices, axis=0), op.args["rowwise_bits"]
    rows = _dequantized(rows, bits) if bits else rows.astype(np.float32, copy=False)
    starts, per_row = np.cumsum(lengths) - lengths, (-1,) + (1,) * (rows.ndim - 1)
    if op.kind == "SparseLengthsPositionalWeightedSum":
        if lengths.max(initial=0) > len(factors[0]):
            raise OpError(f"a run is longer than its {len(factors[0])} factors")
        factors = [factors[0][np.arange(len(indices)) - np.repeat(starts, lengths)]]
    if factors:
        rows *= factors[0].reshape(per_row)
    y = np.zeros((len(lengths), *rows.shape[1:]), np.float32)
    y[lengths > 0] = np.add.reduceat(rows, starts[lengths > 0])
    if op.kind == "SparseLengthsMean":
        y /= np.maximum(lengths, 1).reshape(per_row)
    return y


def _dequantized(rows: Array, bits: int) -> Array:
    size = rows.shape[1] - 2 * _scale_type(bits).itemsize
    scale, bias = rows[:, size:].copy().view(_scale_type(bits)).astype(np.float32).T[..., None]
    codes = rows[:, :size, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return codes.reshape(len(rows), size * 8 // bits) * scale + bias  # type: ignore[no-any-return]
