"""Ops that reduce axes."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import (
    FLOATS,
    INDICES,
    NUMBERS,
    Shape,
    agree,
    axis_in,
    element_count,
    element_type,
    product,
    stated_integers,
)
from netrule.ops.families.matmul import as_matrix
from netrule.ops.families.unary import limits_of
from netrule.ops.registry import Known, OpError, is_onnx, kernel, shape_rule

# Each formula takes x, then `axis`, `keepdims` and `where` as NumPy's reductions do.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "Sum": np.sum,
    "Mean": np.mean,
    "Max": lambda x, **how: np.max(x, initial=limits_of(x).min, **how),
    "Min": lambda x, **how: np.min(x, initial=limits_of(x).max, **how),
    "L1": lambda x, **how: np.sum(np.abs(x), **how),
    "L2": lambda x, **how: np.sqrt(np.sum(np.square(x), **how)),
}
_ANY_AXES = {f"Reduce{name}": formula for name, formula in _FORMULAS.items()}
# Caffe2 starts from the finite limits.
_ONNX_EXTREMES: dict[str | None, Callable[..., Any]] = {
    "ReduceMax": partial(np.max, initial=-np.inf),
    "ReduceMin": partial(np.min, initial=np.inf),
}
_END_AXES = {
    f"Reduce{end}{name}": (end == "Front", name)
    for end in ("Front", "Back")
    for name in ("Sum", "Mean", "Max")
}


def _reduced(shape: Shape | None, axes: Collection[int], keepdims: bool) -> Shape | None:
    if shape is None:
        return None if axes or keepdims else ()
    gone = {axis_in(axis, len(shape)) for axis in axes} or range(len(shape))
    kept = (1 if axis in gone else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(kept) if keepdims or axis not in gone)


@shape_rule(*_ANY_AXES)
def _reduce_type(op: Op, x: Known, along: Known | None = None) -> TensorType:
    dtype, axes = element_type(NUMBERS, x), stated_integers(op, "axes", along)
    if axes is None:
        return TensorType(
            dtype, x.shape and (None,) * len(x.shape) if op.args["keepdims"] else None
        )
    return TensorType(dtype, _reduced(x.shape, axes, op.args["keepdims"]))


@kernel(*_ANY_AXES)
def _reduce(op: Op, x: Array, along: Array | None = None) -> Array:
    stated = op.args["axes"] if along is None else along.tolist()
    axes = tuple({axis_in(axis, x.ndim) for axis in stated}) or None
    formula = _ANY_AXES[op.kind or ""]
    if is_onnx(op):
        formula = _ONNX_EXTREMES.get(op.kind, formula) if x.dtype.kind == "f" else formula
    elif x.size == 0 and op.kind == "ReduceMean":
        formula = np.sum  # Caffe2's mean of nothing is 0.
    if x.size == 0 and formula is np.mean:
        return np.asarray(np.sum(x, axes, keepdims=op.args["keepdims"]) * np.nan).astype(x.dtype)
    return np.asarray(formula(x, axis=axes, keepdims=op.args["keepdims"]), x.dtype)


@shape_rule(*_END_AXES)
def _reduce_end_type(op: Op, x: Known, lengths: Known | None = None) -> TensorType:
    (front, _), count, dtype = _END_AXES[op.kind or ""], op.args["count"], element_type(NUMBERS, x)
    if x.shape is None:
        return TensorType(dtype, None)
    if not 0 <= count <= len(x.shape):
        raise OpError(f"it cannot reduce {count} of {len(x.shape)} axes")
    shape = x.shape[count:] if front else x.shape[: len(x.shape) - count]
    if lengths:
        element_type(INDICES, lengths)
        agree(element_count(lengths), product(shape), "the numbers of lengths and of results")
    return TensorType(dtype, shape)


@kernel(*_END_AXES)
def _reduce_end(op: Op, x: Array, lengths: Array | None = None) -> Array:
    front, name = _END_AXES[op.kind or ""]
    cut = op.args["count"] if front else x.ndim - op.args["count"]
    shape, rows = x.shape[cut:] if front else x.shape[:cut], as_matrix(x, cut, transposed=front)
    if x.size == 0:
        return np.zeros(shape, x.dtype)
    counts = np.full(len(rows), rows.shape[1]) if lengths is None else lengths.ravel()
    if counts.min() < 0 or counts.max() > rows.shape[1]:
        raise OpError(f"its lengths must lie from 0 to {rows.shape[1]}")
    # In Caffe2, a length of 0 still takes the first element.
    taken = lengths is None or np.arange(rows.shape[1]) < np.maximum(counts, 1)[:, None]
    y = _FORMULAS["Sum" if name == "Mean" else name](rows, axis=1, where=taken)
    with np.errstate(all="ignore"):
        return np.asarray(y / counts if name == "Mean" else y, x.dtype).reshape(shape)


@shape_rule("ArgMax", "ArgMin")
def _arg_type(op: Op, x: Known) -> TensorType:
    element_type(NUMBERS, x)
    shape = _reduced(x.shape, [op.args["axis"]], op.args["keepdims"])
    if x.shape and x.shape[op.args["axis"]] == 0:
        raise OpError("the axis is empty")
    return TensorType("int64", shape)


@kernel("ArgMax", "ArgMin")
def _arg(op: Op, x: Array) -> Array:
    find = x.argmax if op.kind == "ArgMax" else x.argmin
    return np.asarray(find(op.args["axis"], keepdims=op.args["keepdims"]), np.int64)


@shape_rule("LpNorm")
def _lp_norm_type(op: Op, x: Known) -> TensorType:
    if op.args["p"] not in (1, 2):
        raise OpError(f"p must be 1 or 2, and is {op.args['p']}")
    return TensorType(element_type(FLOATS, x), (1,))


@kernel("LpNorm")
def _lp_norm(op: Op, x: Array) -> Array:
    count = max(x.size, 1) if op.args["average"] else 1
    return np.array([np.sum(np.abs(x) ** op.args["p"]) / count], x.dtype)
