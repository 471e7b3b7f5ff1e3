"""The arithmetic of quantized ops, which gives the same bytes as Caffe2's QNNPACK kernels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netrule.graph.tensors import Array, Quantized
from netrule.ops.registry import OpError

EXACT_IN_FLOAT32 = 2**24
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


def saturated(steps: Array, args: Mapping[str, Any]) -> Quantized:
    """Return the result of an op, given as whole steps from its zero point."""
    zero_point = args["zero_point"]
    data = np.clip(steps + zero_point, zero_point if args.get("relu") else 0, 255)
    return Quantized(np.asarray(data, np.uint8), args["scale"], zero_point)


def rounded(values: Array) -> Array:
    """Round half away from zero."""
    return np.trunc(values + np.copysign(0.5, values))  # type: ignore[no-any-return]


def requantized(sums: Array, ratio: float | Array, args: Mapping[str, Any]) -> Quantized:
    """Return integer `sums` times `ratio`, rounded twice as fixed-point kernels do.

    They multiply by the mantissa and round half up, then shift right and round half away from
    zero. The two come to one rounding that leans outwards by half of the last bit shifted out.
    Float64 holds the product exactly.
    """
    shift = -np.frexp(ratio)[1]
    values = np.multiply(sums, ratio, dtype=np.float64)
    values += np.copysign(np.where(shift > 0, 0.5 ** (shift + 1), 0), values)
    values += 0.5
    return saturated(np.floor(values, out=values), args)


def product_ratio(x_scale: float, w_scale: float, y_scale: float) -> float:
    """Return the result's steps per unit of the sum of products, as float32 computes it."""
    return float(np.float32(x_scale) * np.float32(w_scale) / np.float32(y_scale))


def sum_ratios(a_scale: float, b_scale: float, y_scale: float) -> tuple[float, float]:
    """Return the result's steps per step of each addend, in 22 bits of the larger ratio."""
    a, b = (float(np.float32(scale) / np.float32(y_scale)) for scale in (a_scale, b_scale))
    unit = 2.0 ** (math.frexp(max(a, b))[1] - 22)
    return round(a / unit) * unit, round(b / unit) * unit
