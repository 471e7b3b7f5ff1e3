"""The operators and functions of `let`, `require` and `into`, in NumPy.

Matches of one shape are computed together, so every array has an extra first axis with one entry
per match, or one for all. Numbers and texts stay Python values: they never widen a tensor's type.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from netrule.graph.tensors import Array

MAX_ELEMENTS = 1 << 29


def batched(value: Any) -> Array:
    """Return a number or a list as an array for all matches."""
    if isinstance(value, np.ndarray):
        return value
    if value is None or (isinstance(value, list | tuple) and None in value):
        raise ValueError("a value is absent or unknown")
    array = np.array([value], np.int64 if value in ([], ()) else None)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def uniform(value: Any) -> Any:
    """Return, as a Python value, an axis or a shape that all the matches share."""
    if not isinstance(value, np.ndarray):
        return value
    if not (value == value[:1]).all():
        raise ValueError("an axis or a shape cannot come from a tensor's values")
    return value[0].tolist()


def elementwise(function: Callable[..., Any], *values: Any) -> Any:
    if any(value is None for value in values):
        raise ValueError('a value is absent; give it a default with "??"')
    ranks = [value.ndim for value in values if isinstance(value, np.ndarray)]
    if not ranks:
        return np.asarray(function(*values)).item()
    aligned = [
        v[:, *[None] * (max(ranks) - v.ndim)] if isinstance(v, np.ndarray) else v for v in values
    ]
    _check_size(np.broadcast(*aligned).shape[1:])
    return function(*aligned)


def _check_size(shape: Any) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a tensor may have at most {MAX_ELEMENTS:,} elements")


def _axis(value: Array, axis: Any) -> int:
    index: int = uniform(axis)
    if not -value.ndim < index < value.ndim - 1:
        raise ValueError(f"a tensor of rank {value.ndim - 1} has no axis {index}")
    return index + 1 if index >= 0 else value.ndim + index


def along(vector: Any, tensor: Array, axis: Any) -> Any:
    if not isinstance(vector, np.ndarray):
        return vector
    shape = [len(vector)] + [1] * (tensor.ndim - 1)
    shape[_axis(tensor, axis)] = -1
    return vector.reshape(shape)


def reshape(tensor: Any, shape: Any) -> Any:
    tensor = batched(tensor)
    return tensor.reshape(len(tensor), *uniform(shape))


def transpose(tensor: Array, axes: Any) -> Array:
    return tensor.transpose(0, *(_axis(tensor, axis) for axis in uniform(axes)))


def concat(first: Any, second: Any, axis: Any = 0) -> Array:
    parts = [batched(first), batched(second)]
    count = max(map(len, parts))
    spread = [np.broadcast_to(part, (count, *part.shape[1:])) for part in parts]
    return np.concatenate(spread, _axis(parts[0], axis))


def index(tensor: Any, indices: Any) -> Any:
    chosen = batched(tensor)[:, uniform(indices)]
    is_one_number = chosen.shape == (1,) and chosen.dtype.kind != "f"
    return chosen.item() if is_one_number else chosen


def filled(value: float, shape: Any, dtype: str = "float32") -> Array:
    sizes = np.atleast_1d(uniform(shape)).astype(np.int64).tolist()
    _check_size(sizes)
    return np.full((1, *sizes), value, dtype)


def reduced(function: Callable[..., Any], tensor: Any, axis: Any = None) -> Any:
    tensor = batched(tensor)
    return function(
        tensor, axis=tuple(range(1, tensor.ndim)) if axis is None else _axis(tensor, axis)
    )


def matmul(left: Array, right: Array) -> Any:
    if left.ndim != 3 or right.ndim not in (2, 3):
        raise ValueError("matmul takes a matrix, and a matrix or a vector")
    _check_size((left.shape[1], *right.shape[2:]))
    return left @ right if right.ndim == 3 else (left @ right[..., None])[..., 0]


OPERATORS: dict[str, Callable[..., Any]] = {
    symbol: partial(elementwise, function)
    for symbol, function in {
        "+": np.add,
        "-": np.subtract,
        "*": np.multiply,
        "/": np.true_divide,
        "//": np.floor_divide,
        "%": np.remainder,
        "negate": np.negative,
        "==": np.equal,
        "!=": np.not_equal,
        "<": np.less,
        "<=": np.less_equal,
        ">": np.greater,
        ">=": np.greater_equal,
        "and": np.logical_and,
        "or": np.logical_or,
        "not": np.logical_not,
    }.items()
} | {"index": index, "in": lambda item, values: uniform(item) in uniform(values)}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda x: elementwise(np.abs, x),
    "sqrt": lambda x: elementwise(np.sqrt, x),
    "exp": lambda x: elementwise(np.exp, x),
    "log": lambda x: elementwise(np.log, x),
    "min": lambda a, b: elementwise(np.minimum, a, b),
    "max": lambda a, b: elementwise(np.maximum, a, b),
    "all": lambda tensor: reduced(np.all, tensor),
    "any": lambda tensor: reduced(np.any, tensor),
    "sum": lambda tensor, axis=None: reduced(np.sum, tensor, axis),
    "len": lambda tensor: batched(tensor).shape[1],
    "zeros": lambda shape, dtype="float32": filled(0, shape, dtype),
    "ones": lambda shape, dtype="float32": filled(1, shape, dtype),
    "cast": lambda tensor, dtype: batched(tensor).astype(dtype),
    "flat": lambda tensor: reshape(tensor, [-1]) if isinstance(tensor, np.ndarray) else tensor,
    "along": along,
    "reshape": reshape,
    "transpose": transpose,
    "concat": concat,
    "matmul": matmul,
}

ATTRIBUTES: dict[str, Callable[[Array], Any]] = {
    "shape": lambda tensor: batched(tensor.shape[1:]),
    "rank": lambda tensor: tensor.ndim - 1,
    "elements": lambda tensor: math.prod(tensor.shape[1:]),
    "dtype": lambda tensor: tensor.dtype.name,
}
