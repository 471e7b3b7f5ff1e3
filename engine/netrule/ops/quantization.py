"""The arithmetic of quantized ops, which gives the same bytes as Caffe2's QNNPACK kernels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netrule.graph.tensors import Array, Quantized
from netrule.ops.registry import OpError

_EXACT_IN_FLOAT32 = 2**24
"""Float32 adds integers exactly while no partial sum is larger than this."""

_SCALES = np.finfo(np.float32).tiny, np.finfo(np.float32).max


def check_quantization(what: str, scale: float, zero_point: int) -> None:
    if not (_SCALES[0] <= scale <= _SCALES[1] and 0 <= zero_point <= 255):
        raise OpError(
            f"{what} needs a positive scale and a zero point from 0 to 255,"
            f" and has {scale:g} and {zero_point}"
        )


def centred(x: Quantized) -> Array:
    """Return the steps from the zero point, as floats."""
    check_quantization("each input", x.scale, x.zero_point)
    return np.subtract(x.data, x.zero_point, dtype=np.float32)


def step_range(args: Mapping[str, Any]) -> tuple[int, int]:
    """Return the fewest and the most steps from its zero point that an op's result can take."""
    return 0 if args.get("relu") else -args["zero_point"], 255 - args["zero_point"]


def saturated(steps: Array, args: Mapping[str, Any]) -> Quantized:
    """Return the result of an op, given as whole steps from its zero point."""
    data = np.empty_like(steps, np.uint8)
    np.add(steps.clip(*step_range(args)), args["zero_point"], out=data, casting="unsafe")
    return Quantized(data, args["scale"], args["zero_point"])


def rounded(values: Array) -> Array:
    """Round half away from zero."""
    return np.trunc(values + np.copysign(0.5, values))  # type: ignore[no-any-return]


def requantized(sums: Array, ratio: float | Array) -> Array:
    """Return integer `sums` times `ratio`, rounded twice as fixed-point kernels do.

    They multiply by the mantissa and round half up, then shift right and round half away from
    zero. The two come to one rounding that leans outwards by half of the last bit shifted out.
    Float64 holds the product exactly.

    >>> requantized(np.array([-3, -2, 1, 2]), 0.25)
    array([-1., -1.,  1.,  1.])
    """
    shift = -np.frexp(ratio)[1]
    values: Array = np.multiply(sums, ratio, dtype=np.float64)
    values += np.copysign(np.where(shift > 0, 0.5 ** (shift + 1), 0), values)
    values += 0.5
    return np.floor(values, out=values)


def product_ratio(x_scale: float, w_scale: float, y_scale: float) -> float:
    """Return the result's steps per unit of the sum of products, as float32 computes it."""
    return float(np.float32(x_scale) * np.float32(w_scale) / np.float32(y_scale))


def is_exact_in_float32(filters: Array, zero_point: int, bias: Array | int = 0) -> bool:
    """Whether no bytes with this zero point make a sum too large, with one filter in each row."""
    total, magnitude = filters.sum(1, np.float64), abs(filters).sum(1, np.float64)
    positive, negative = (magnitude + total) / 2, (magnitude - total) / 2
    up, down = 255 - zero_point, zero_point
    largest = np.maximum(positive * up + negative * down, positive * down + negative * up)
    return bool((largest + np.abs(bias, dtype=np.float64) <= _EXACT_IN_FLOAT32).all())


def added(a: Array, b: Array, scales: Sequence[float], y_scale: float) -> Array:
    """Return the steps of a sum, from those of its terms. Their ratios share 22 bits."""
    ratios = [float(np.float32(scale) / np.float32(y_scale)) for scale in scales]
    unit = 2.0 ** (math.frexp(max(ratios))[1] - 22)
    a_ratio, b_ratio = np.rint(np.divide(ratios, unit)) * unit
    return rounded(a * a_ratio + b * b_ratio)
