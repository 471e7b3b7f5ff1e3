"""Functions of several tensors, element by element."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.broadcast import aligned_shape, broadcast_shape
from netrule.ops.dims import (
    FLOATS,
    INDICES,
    NUMBERS,
    PLAIN,
    agree,
    element_count,
    element_type,
    ranked,
    require_rank,
    same_shape,
)
from netrule.ops.registry import Invalid, Known, OpError, kernel, shape_rule


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if a.size and not b.all():
        raise Invalid("it divides an integer by zero")
    return (a - np.fmod(a, b)) // b  # Towards zero, as in C.


_Formula = Callable[[Array, Array], Any]
_ARITHMETIC: dict[str, _Formula] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
}
_COMPARISONS: dict[str, _Formula] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_LOGIC: dict[str, _Formula] = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}


def _apply(formula: _Formula, op: Op, a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(formula(a, b.reshape(aligned_shape(op.args, a.shape, b.shape))))


def _register(kind: str, formula: _Formula, dtypes: Sequence[str], result: str | None) -> None:
    @shape_rule(kind)
    def rule(op: Op, a: Known, b: Known) -> TensorType:
        dtype = element_type(dtypes, a, b)
        return TensorType(result or dtype, broadcast_shape(op.args, a.shape, b.shape))

    kernel(kind)(lambda op, a, b: _apply(formula, op, a, b))


for _formulas, _dtypes, _result in (
    (_ARITHMETIC, NUMBERS, None),
    (_COMPARISONS, (*NUMBERS, "bool"), "bool"),
    (_LOGIC, ("bool",), "bool"),
):
    for _kind, _formula in _formulas.items():
        _register(_kind, _formula, _dtypes, _result)


@shape_rule("Pow")
def _pow_type(op: Op, a: Known, b: Known | None = None) -> TensorType:
    if (b is None) == (op.args["exponent"] is None):
        raise OpError("it needs either a second input or the argument exponent")
    if b and op.args["broadcast"]:
        return TensorType(element_type(FLOATS, a, b), broadcast_shape(op.args, a.shape, b.shape))
    return TensorType(element_type(FLOATS, a, b), same_shape([a.shape, b.shape if b else None]))


@kernel("Pow")
def _pow(op: Op, a: Array, b: Array | None = None) -> Array:
    return _apply(np.power, op, a, np.array(op.args["exponent"], a.dtype) if b is None else b)


@shape_rule("Sum", "SumRelu", "Max", "Min")
def _same_type(op: Op, *inputs: Known) -> TensorType:
    return TensorType(element_type(NUMBERS, *inputs), same_shape(x.shape for x in inputs))


@shape_rule("Mean")
def _mean_type(op: Op, *inputs: Known) -> TensorType:
    element_type(FLOATS, *inputs)
    return _same_type(op, *inputs)


@kernel("Sum", "BroadcastSum")
def _sum(op: Op, *inputs: Array) -> Array:
    return np.asarray(reduce(np.add, inputs))


kernel("SumRelu")(lambda op, *inputs: np.asarray(np.maximum(_sum(op, *inputs), 0)))
kernel("Mean", "BroadcastMean")(lambda op, *inputs: np.asarray(_sum(op, *inputs) / len(inputs)))
kernel("Max", "BroadcastMax")(lambda op, *inputs: np.asarray(reduce(np.maximum, inputs)))
kernel("Min", "BroadcastMin")(lambda op, *inputs: np.asarray(reduce(np.minimum, inputs)))


@shape_rule("WeightedSum")
def _weighted_sum_type(op: Op, *inputs: Known) -> TensorType:
    if len(inputs) % 2:
        raise OpError("its inputs must be pairs of a tensor and its weight")
    for weight in inputs[1::2]:
        agree(element_count(weight), 1, "the size of a weight and that of a scalar")
    return TensorType(element_type(FLOATS, *inputs), same_shape(x.shape for x in inputs[::2]))


@kernel("WeightedSum")
def _weighted_sum(op: Op, *inputs: Array) -> Array:
    return _sum(op, *(x * w.reshape(()) for x, w in zip(inputs[::2], inputs[1::2], strict=True)))


@shape_rule("Where")
def _where_type(op: Op, condition: Known, a: Known, b: Known) -> TensorType:
    element_type(["bool"], condition)
    if not op.args["broadcast_on_rows"]:
        return TensorType(element_type(PLAIN, a, b), same_shape(x.shape for x in (a, b, condition)))
    require_rank(a, 1)
    shape = same_shape([a.shape, b.shape])
    rows = shape[0] if shape else None
    agree(ranked(condition, 1, "the condition")[0], rows, "the rows of the condition and of a")
    return TensorType(element_type(PLAIN, a, b), shape)


@kernel("Where")
def _where(op: Op, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@shape_rule("Mod")
def _mod_type(op: Op, x: Known) -> TensorType:
    if not 0 < abs(op.args["divisor"]) < 2 ** (31 if x.dtype == "int32" else 63):
        raise OpError(f"the divisor {op.args['divisor']} is 0 or out of range")
    return TensorType(element_type(INDICES, x), x.shape)


@kernel("Mod")
def _mod(op: Op, x: Array) -> Array:
    return np.asarray(
        (np.mod if op.args["sign_follow_divisor"] else np.fmod)(x, op.args["divisor"])
    )
