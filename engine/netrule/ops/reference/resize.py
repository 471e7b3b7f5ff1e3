"""ONNX's Resize and Upsample, for `onnx.reference`.

The original finds sizes and nearest pixels in float64, and runtimes in float32.
"""

from typing import Any

import numpy as np
from onnx.reference.ops import op_resize

from netrule.graph.tensors import Array
from netrule.ops.families.onnx_resize import ROUNDINGS, SOURCES, scaled
from netrule.ops.reference.ops import StandardOp


def _nearest(x: Array, axis: int, sources: Array, rounding: str) -> Array:
    return x.take(ROUNDINGS[rounding](sources).astype(np.intp), axis, mode="clip")


def _resize_10(x: Array, scales: Array, mode: str) -> Array:
    if mode not in ("nearest", "linear"):
        raise ValueError(f'there is no mode "{mode}"')
    y = x
    for axis, (size, scale) in enumerate(zip(scaled(x.shape, scales), scales, strict=True)):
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
        source = SOURCES.get(given["coordinate_transformation_mode"])
        is_stretched = sizes is None or given["keep_aspect_ratio_policy"] == "stretch"
        if given["mode"] == "nearest" and source and is_stretched:
            sizes = sizes if scales is None else scaled(shape, scales)
            scales = (sizes / shape).astype(np.float32) if scales is None else scales
            for axis, size, scale in zip(axes, sizes, scales, strict=True):
                if scale != 1:
                    sources = source(np.arange(size, dtype=np.float32), scale, x.shape[axis])
                    x = _nearest(x, axis, sources, given["nearest_mode"])
            return (x,)
        if scales is not None:
            least = scaled(shape, scales) / np.maximum(shape, 1)
            scales = np.where(scales < least, np.nextafter(least, np.inf), scales)
        return super()._run(x, roi, scales, sizes, **given)
