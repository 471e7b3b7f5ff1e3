"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import FLOATS, NUMBERS, PLAIN, element_type
from netrule.ops.randomness import generator
from netrule.ops.registry import Known, OpError, kernel, shape_rule

_LARGEST_HALF = 65504.0
# Abramowitz and Stegun, formula 7.1.26: the error is below 1.5e-7.
_ERF_P = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0)


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _erf(x: Array) -> Array:
    size = np.abs(x, dtype=np.float64)
    far = 1 - np.polyval(_ERF_POLYNOMIAL, 1 / (1 + _ERF_P * size)) * np.exp(-size * size)
    # Near zero, the series keeps the relative error small too.
    near = 2 / math.sqrt(math.pi) * size * np.polyval((-1 / 42, 1 / 10, -1 / 3, 1), size * size)
    return np.asarray(np.copysign(np.where(size < 0.2, near, far), x))


def _gelu(x: Array, fast_gelu: bool) -> Any:
    if fast_gelu:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _clip(x: Array, min: float | None, max: float | None) -> Array:
    limits = np.finfo(x.dtype)
    return np.clip(x, limits.min if min is None else min, limits.max if max is None else max)


def _logit(x: Array, eps: float) -> Any:
    x = np.clip(x, eps, 1 - eps)
    return np.log(x / (1 - x))


# Each formula takes the kind's arguments by name.
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Acos": np.arccos,
    "Asin": np.arcsin,
    "Atan": np.arctan,
    "Cbrt": np.cbrt,
    "Ceil": np.ceil,
    "Clip": _clip,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Log": np.log,
    "Log1p": np.log1p,
    "Logit": _logit,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "ReluN": lambda x, n: np.clip(x, 0, n),
    "ReplaceNaN": lambda x, value: np.where(np.isnan(x), value, x),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Scale": lambda x, scale: x * scale,
    "Selu": lambda x, alpha, scale: scale * _elu(x, alpha),
    "Sigmoid": sigmoid,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqr": np.square,
    "Sqrt": np.sqrt,
    "Swish": lambda x: x * sigmoid(x),
    "Tan": np.tan,
    "Tanh": np.tanh,
    "ThresholdedRelu": lambda x, alpha: np.where(x > alpha, x, 0),
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Cube": lambda x: x * x * x,
    "Negative": np.negative,
    "Sign": lambda x: (x > 0).astype(x.dtype) - (x < 0),
}


def _register(kind: str, formula: Callable[..., Any], dtypes: Sequence[str]) -> None:
    @shape_rule(kind)
    def rule(op: Op, x: Known) -> TensorType:
        return TensorType(element_type(dtypes, x), x.shape)

    @kernel(kind)
    def apply(op: Op, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(
                formula(x, **{name: op.args[name] for name in op.args if name != "node"}), x.dtype
            )


for _kind, _formula in _ON_FLOATS.items():
    _register(_kind, _formula, FLOATS)
for _kind, _formula in _ON_NUMBERS.items():
    _register(_kind, _formula, NUMBERS)
_register("Not", np.logical_not, ["bool"])


@shape_rule("Cast")
def _cast_type(op: Op, x: Known) -> TensorType:
    if "string" in (element_type(PLAIN, x), op.args["to"]):
        raise OpError("casts to and from strings are not supported")
    return TensorType(op.args["to"], x.shape)


@kernel("Cast")
def _cast(op: Op, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return x.astype(op.args["to"], copy=False)


shape_rule("HalfToFloat")(lambda op, x: _converted(x, "float16", "float32"))
shape_rule("FloatToHalf")(lambda op, x: _converted(x, "float32", "float16"))
kernel("HalfToFloat")(lambda op, x: x.astype(np.float32))


def _converted(x: Known, source: str, target: str) -> TensorType:
    element_type([source], x)
    return TensorType(target, x.shape)


@kernel("FloatToHalf")
def _float_to_half(op: Op, x: Array) -> Array:
    return np.asarray(_clip(x, -_LARGEST_HALF, _LARGEST_HALF) if op.args["clip"] else x, np.float16)


@shape_rule("Dropout")
def _dropout_type(op: Op, x: Known) -> tuple[TensorType, TensorType]:
    if not 0 <= op.args["ratio"] < 1:
        raise OpError(f"the ratio {op.args['ratio']} must be at least 0 and less than 1")
    mask = TensorType("bool", x.shape)
    return TensorType(element_type(FLOATS, x), x.shape), mask


@kernel("Dropout")
def _dropout(op: Op, x: Array) -> tuple[Array, Array]:
    if not op.args["training"]:
        return x, np.broadcast_to(True, x.shape)
    kept = np.asarray(generator(op).random(x.shape) >= op.args["ratio"])
    return np.asarray(x * kept / (1 - op.args["ratio"])), kept
