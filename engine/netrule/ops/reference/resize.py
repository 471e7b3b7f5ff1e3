"""ONNX's Resize and Upsample, for `onnx.reference`.

Scales are float32, and runtimes find sizes and nearest pixels in float32: 10 pixels times 0.7 are
7. The original works in float64, where they are 6.9999999, and so 6.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.ops import op_resize

from netrule.graph.tensors import Array
from netrule.ops.reference.ops import StandardOp

# 9 / 1.2 is a tie, though float32 makes it 7.4999995.
_HALF = 0.5 + 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - _HALF),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + _HALF),
}
# Where the pixels `y` of the output lie on an input of `size` pixels.
_SOURCES: dict[str, Callable[[Array, np.float32, int], Any]] = {
    "asymmetric": lambda y, scale, size: y / scale,
    "half_pixel": lambda y, scale, size: (y + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda y, scale, size: ((y + 0.5) / scale - 0.5) * (len(y) > 1),
    "tf_half_pixel_for_nn": lambda y, scale, size: (y + 0.5) / scale,
    "align_corners": lambda y, scale, size: y * (size - 1) / max(len(y) - 1, 1),
}


def _scaled(shape: Any, scales: Array) -> Array:
    if scales.shape != (len(shape),) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"it needs {len(shape)} positive scales")
    return (np.array(shape, np.float32) * scales).astype(np.int64)


def _nearest(x: Array, axis: int, sources: Array, rounding: str) -> Array:
    return x.take(_ROUNDINGS[rounding](sources).astype(np.intp), axis, mode="clip")


def _resize_10(x: Array, scales: Array, mode: str) -> Array:
    if mode not in ("nearest", "linear"):
        raise ValueError(f'there is no mode "{mode}"')
    y = x
    for axis, (size, scale) in enumerate(zip(_scaled(x.shape, scales), scales, strict=True)):
        sources = np.arange(size, dtype=np.float32) / scale
        if mode == "nearest":
            y = _nearest(y, axis, sources, "ceil" if scale < 1 else "floor")
        elif scale != 1:
            below, above = (_nearest(y, axis, sources, side) for side in ("floor", "ceil"))
            share = (sources % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
            y = below + (above.astype(np.float64) - below) * share
    return y.astype(x.dtype)


class Upsample(StandardOp):
    """Its scales are an attribute in opset 7, and an input in opset 9."""

    def _run(self, x: Array, scales: Any, mode: str) -> Any:
        return (_resize_10(x, np.asarray(scales, np.float32), mode),)


class Resize(op_resize.Resize):  # type: ignore[misc]
    op_domain = ""

    def _run(self, x: Array, *inputs: Any, **given: Any) -> Any:
        if self.run_params["opsets"][""] < 11:
            return (_resize_10(x, inputs[0], given["mode"]),)
        stated: list[Any] = [v if v is not None and v.size else None for v in inputs]
        roi, scales, sizes = stated + [None] * (3 - len(inputs))
        if (scales is None) == (sizes is None):
            raise ValueError("it needs either scales or sizes")
        axes = given["axes"] or range(x.ndim)
        shape = np.array([x.shape[axis] for axis in axes])
        source = _SOURCES.get(given["coordinate_transformation_mode"])
        is_stretched = sizes is None or given["keep_aspect_ratio_policy"] == "stretch"
        if given["mode"] == "nearest" and source and is_stretched:
            sizes = sizes if scales is None else _scaled(shape, scales)
            scales = (sizes / shape).astype(np.float32) if scales is None else scales
            for axis, size, scale in zip(axes, sizes, scales, strict=True):
                if scale != 1:
                    sources = source(np.arange(size, dtype=np.float32), scale, x.shape[axis])
                    x = _nearest(x, axis, sources, given["nearest_mode"])
            return (x,)
        if scales is not None:
            least = _scaled(shape, scales) / np.maximum(shape, 1)
            scales = np.where(scales < least, np.nextafter(least, np.inf), scales)
        return super()._run(x, roi, scales, sizes, **given)
