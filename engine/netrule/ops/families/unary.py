"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import FLOATS, NUMBERS, PLAIN, agree, element_count, element_type
from netrule.ops.randomness import generator
from netrule.ops.registry import Known, OpError, is_onnx, kernel, shape_rule

_LARGEST_HALF = 65504.0
_ERF_STEP, _ERF_END = 2**-10, 6


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


@cache
def _erf_table() -> tuple[Array, Array]:
    """Return erf and its slope at each multiple of the step."""
    points = np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)
    return np.array([*map(math.erf, points)]), 2 / math.sqrt(math.pi) * np.exp(-points * points)


def _erf(x: Array) -> Array:
    """Take three terms of the series at the nearest point of a table: the error is below 1e-13."""
    (values, slopes), size = _erf_table(), np.minimum(np.abs(x, dtype=np.float64), _ERF_END)
    steps = np.rint(np.fmin(size, _ERF_END) / _ERF_STEP)
    index, near = steps.astype(np.intp), steps * _ERF_STEP
    gap = size - near
    rise = gap * (1 - gap * (near - gap * (2 * near * near - 1) / 3))
    return np.asarray(np.copysign(values[index] + slopes[index] * rise, x))


def _gelu(x: Array, fast_gelu: bool) -> Any:
    if fast_gelu:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def limits_of(x: Array) -> Any:
    return np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)


def _clip(x: Array, min: float | None, max: float | None) -> Array:
    limits = limits_of(x)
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


@shape_rule("Gelu")
def _gelu_type(op: Op, x: Known) -> TensorType:
    # ONNX defines it by steps, and in float16 their rounding shows.
    return TensorType(element_type(("float32", "float64") if is_onnx(op) else FLOATS, x), x.shape)


@shape_rule("Clip")
def _clip_type(op: Op, x: Known, *limits: Known | None) -> TensorType:
    for limit in filter(None, limits):
        agree(element_count(limit), 1, "the size of a limit and that of a scalar")
    return TensorType(element_type(NUMBERS if is_onnx(op) else FLOATS, x, *limits), x.shape)


@kernel("Clip")
def _clip_kernel(op: Op, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    stated = (op.args["min"], low), (op.args["max"], high)
    limits = (argument if given is None else given.item() for argument, given in stated)
    with np.errstate(all="ignore"):
        return np.asarray(_clip(x, *limits), x.dtype)


@shape_rule("Cast")
def _cast_type(op: Op, x: Known) -> TensorType:
    if op.args["to"] not in PLAIN and is_onnx(op):
        raise OpError(f"it makes no {op.args['to']}")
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
def _dropout_type(op: Op, x: Known, *settings: Known | None) -> tuple[TensorType, TensorType]:
    if is_onnx(op):
        switch = settings[1] if len(settings) > 1 else None
        if switch and (switch.value is None or switch.value().any()):
            raise OpError("it may be in training mode")
    elif not 0 <= op.args["ratio"] < 1:
        raise OpError(f"the ratio {op.args['ratio']} must be at least 0 and less than 1")
    y = TensorType(element_type(FLOATS, x), x.shape)
    return y, y if _has_float_mask(op) else TensorType("bool", x.shape)


def _has_float_mask(op: Op) -> bool:
    return is_onnx(op) and op.args["node"].dialect.opsets[""] < 10


@kernel("Dropout")
def _dropout(op: Op, x: Array, *settings: Array | None) -> tuple[Array, Array]:
    if _has_float_mask(op):
        return x, np.broadcast_to(np.ones((), x.dtype), x.shape)
    if is_onnx(op) or not op.args["training"]:
        return x, np.broadcast_to(True, x.shape)
    kept = np.asarray(generator(op).random(x.shape) >= op.args["ratio"])
    return np.asarray(x * kept / (1 - op.args["ratio"])), kept
