"""Say how two run-time values differ, if by more than rounding."""

from typing import Any

import numpy as np

from netrule.graph.tensors import Array, Quantized, type_of

RELATIVE_TOLERANCE = 1e-4
"""Of each element, plus half as much of the tensor's largest; and a fifth of it on average.

Float16 gets a hundred times this, and bfloat16, with three bits fewer, eight times that.
"""
_COARSENESS = {"float16": 100, "bfloat16": 800}
_ELEMENTS_FOR_A_MEAN = 32
_MILDEST_MASK = -9000
"""Attention masks add -10,000 or less to the scores that they hide."""


def is_void(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return not (np.isfinite(value).any() if value.dtype.kind == "f" else value.size)


def _sequence_difference(expected: Any, actual: Any) -> str | None:
    if type(expected) is not type(actual) or len(expected) != len(actual):
        return "is a sequence whose length has changed"
    differences = enumerate(map(difference, expected, actual, strict=False))
    return next((f"has an item, {at}, that {how}" for at, how in differences if how), None)


def difference(expected: Any, actual: Any) -> str | None:
    if (type := type_of(expected)) != type_of(actual):
        return f"was {type} and is now {type_of(actual)}"
    if isinstance(expected, list) or isinstance(actual, list):
        return _sequence_difference(expected, actual)
    if isinstance(expected, Quantized):
        if (expected.scale, expected.zero_point) != (actual.scale, actual.zero_point):
            return "has another scale or zero point"
        expected, actual = expected.data, actual.data
    if not isinstance(expected, np.ndarray) or (same := np.asarray(expected == actual)).all():
        return None
    if "float" in str(type.dtype):
        tolerance = RELATIVE_TOLERANCE * _COARSENESS.get(str(type.dtype), 1)
        if expected.dtype.kind != "f" or expected.dtype.itemsize == 1:
            expected, actual = expected.astype(np.float32), actual.astype(np.float32)
        is_close, drift = _closeness(expected, actual, tolerance)
        same = same | is_close
        if same.all() and drift > tolerance / 5:
            return f"differs by {drift:.1e} of its size on average"
    if same.all():
        return None
    at = np.unravel_index(np.argmin(same), expected.shape)
    wrong = expected.size - np.count_nonzero(same)
    example = f"at {list(map(int, at))} it was {expected[at]!s} and is now {actual[at]!s}"
    return f"differs in {wrong:,} of {expected.size:,} elements ({example})"


@np.errstate(all="ignore")
def _closeness(expected: Array, actual: Array, tolerance: float) -> tuple[Array, float]:
    """Return where floats are close or both NaN, and the error of the ordinary ones together.

    Rounding is noise, so a small error in most elements stands out in that, if there are enough.
    """
    sizes, errors = np.abs(expected), np.abs(actual - expected)
    finite = np.isfinite(expected)
    ordinary = _unmasked(expected, finite)
    counted = ... if ordinary.all() else ordinary
    is_close = errors <= tolerance * sizes[counted].max(initial=0) / 2 + tolerance * sizes
    if counted is ordinary:
        is_close = np.where(finite, is_close, np.isnan(expected) & np.isnan(actual))
    if np.count_nonzero(ordinary) < _ELEMENTS_FOR_A_MEAN:
        return is_close, 0
    return is_close, errors[counted].sum(dtype=np.float64) / sizes[counted].sum(dtype=np.float64)


def _unmasked(values: Array, finite: Array) -> Array:
    """Return `finite` without elements that stand for minus infinity, far below all the others.

    Their size would excuse any error in the others.
    """
    lowest = (values if finite.all() else values[finite]).min(initial=0)
    if lowest > _MILDEST_MASK:
        return finite
    # Masks may be added to each other.
    rest: Array = finite & (values > lowest / 4)
    return rest if np.abs(values[rest]).max(initial=0) < -lowest / 40 else finite
