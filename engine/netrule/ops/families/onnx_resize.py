"""ONNX's Resize of float32 images, by the nearest pixel or linearly.

Scales are float32, and runtimes find sizes and nearest pixels in float32: 10 pixels times 0.7 are
7. In float64 they are 6.9999999, and so 6.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import element_type, ranked
from netrule.ops.inference import known_value, sized_by_values
from netrule.ops.registry import Known, OpError, kernel, shape_rule

# 9 / 1.2 is a tie, though float32 makes it 7.4999995.
_HALF = 0.5 + 1e-6
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - _HALF),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + _HALF),
}
SOURCES: dict[str, Callable[[Array, np.float32, int], Any]] = {
    "asymmetric": lambda y, scale, size: y / scale,
    "half_pixel": lambda y, scale, size: (y + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda y, scale, size: ((y + 0.5) / scale - 0.5) * (len(y) > 1),
    "tf_half_pixel_for_nn": lambda y, scale, size: (y + 0.5) / scale,
    "align_corners": lambda y, scale, size: y * (size - 1) / max(len(y) - 1, 1),
}
"""Where the pixels `y` of the output lie on an input of `size` pixels."""


class Blend(NamedTuple):
    """On one axis, the two pixels that each result lies between, and the share of the second."""

    first: Array
    second: Array
    share: Array

    @classmethod
    def picking(cls, pixels: Array) -> Blend:
        return cls(pixels, pixels, np.zeros(len(pixels), np.float32))


def scaled(shape: Any, scales: Array) -> Array:
    if scales.shape != (len(shape),) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"it needs {len(shape)} positive scales")
    return (np.array(shape, np.float32) * scales).astype(np.int64)


def blends(op: Op, shape: tuple[int, ...], *others: Known | None) -> dict[int, Blend]:
    """Return those of the axes that change, for an op whose shape rule has passed."""
    found = {}
    for axis, (count, scale) in enumerate(zip(*_sizes_and_scales(op, shape, *others), strict=True)):
        if scale == 1:
            continue
        size, is_nearest = shape[axis], op.args["mode"] == "nearest"
        places = SOURCES[op.args["coordinates"]](np.arange(count, dtype=np.float32), scale, size)
        places = ROUNDINGS[op.args["rounding"]](places) if is_nearest else places
        share, whole = np.modf(places.clip(0, size - 1).astype(np.float32))
        first = whole.astype(np.intp)
        found[axis] = Blend(first, first + (share > 0), share)
    return found


def _sizes_and_scales(
    op: Op,
    shape: tuple[int, ...],
    region: Known | None = None,
    factors: Known | None = None,
    new_sizes: Known | None = None,
) -> tuple[Array, Array]:
    scales, sizes = (x.value() if x and x.value else np.empty(0) for x in (factors, new_sizes))
    if {scales.shape, sizes.shape} != {(0,), (4,)} or not ((*scales, *sizes) > np.zeros(4)).all():
        raise OpError("it needs either four positive scales or four positive sizes")
    if sizes.size:
        return sizes, (sizes / shape).astype(np.float32)
    sizes = scaled(shape, scales) if np.isfinite(scales).all() else np.zeros(4)
    if not sizes.all():
        raise OpError("its scales leave no pixels, or no end of them")
    is_aligned = (op.args["mode"], op.args["coordinates"]) == ("linear", "align_corners")
    if is_aligned and (sizes != shape * scales).any():
        raise OpError("the last corner lies between two pixels")
    return sizes, scales


@shape_rule("Resize")
def _resize_type(op: Op, x: Known, *others: Known | None) -> TensorType:
    dtype, shape, args = element_type(["float32"], x), ranked(x, 4), op.args
    if args["mode"] not in ("nearest", "linear") or args["rounding"] not in ROUNDINGS:
        raise OpError("it is neither linear nor by the nearest pixel")
    if args["coordinates"] not in SOURCES or 0 in shape:
        raise OpError(f'its image is empty, or its coordinates are "{args["coordinates"]}"')
    fixed = tuple(size for size in shape if isinstance(size, int))
    if len(fixed) < 4 or any(other and not other.value for other in others[1:]):
        return TensorType(dtype, (None,) * 4)
    return TensorType(dtype, tuple(_sizes_and_scales(op, fixed, *others)[0].tolist()))


@kernel("Resize")
@sized_by_values
def _resize(op: Op, x: Array, *others: Array | None) -> Array:
    for axis, (first, second, share) in blends(op, x.shape, *map(known_value, others)).items():
        if share.any():
            share = share.reshape(-1, *[1] * (3 - axis))
            x = x.take(first, axis) * (1 - share) + x.take(second, axis) * share
        else:
            x = x.take(first, axis)
    return x
