"""Ops that pad or resize images."""

import math
from collections.abc import Sequence

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import FLOATS, Shape, agree, element_type, ranked
from netrule.ops.inference import sized_by_values
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.window import channels_first, in_layout, join_layout, padded, split_layout


@shape_rule("PadImage")
def _pad_image_type(op: Op, x: Known) -> TensorType:
    args = op.args
    if args["mode"] not in ("constant", "reflect", "edge"):
        raise OpError(f'the mode "{args["mode"]}" is not constant, reflect or edge')
    if len(args["pads"]) != 4 or args["padding"] != "explicit" or set(args["strides"]) != {1}:
        raise OpError("it takes four explicit pads, and no strides")
    batch, channels, sizes = split_layout(ranked(x, 4), args["layout"])
    output: list[Dim] = []
    for size, begin, end in zip(sizes, args["pads"][:2], args["pads"][2:], strict=True):
        if not isinstance(size, int):
            output.append(None)
            continue
        if min(size, size + begin, size + end, size + begin + end) < 1:
            raise OpError(f"its pads leave nothing of an axis of size {size}")
        if args["mode"] == "reflect" and max(begin, end) >= size:
            raise OpError(f"an axis of size {size} cannot reflect {max(begin, end)} elements")
        output.append(size + begin + end)
    return TensorType(element_type(FLOATS, x), join_layout(batch, channels, output, args["layout"]))


@kernel("PadImage")
def _pad_image(op: Op, x: Array) -> Array:
    layout, begins, ends = op.args["layout"], op.args["pads"][:2], op.args["pads"][2:]
    x = channels_first(x, layout)
    if op.args["mode"] == "constant":
        return in_layout(padded(x, begins, ends, op.args["value"]), layout)
    widths = np.maximum([(0, 0), (0, 0), *zip(begins, ends, strict=True)], 0)
    crops = ([min(pad, 0) for pad in pads] for pads in (begins, ends))
    return in_layout(padded(np.pad(x, widths, op.args["mode"]), next(crops), next(crops)), layout)


@shape_rule("ResizeNearest", "UpsampleBilinear")
def _resize_type(op: Op, x: Known, scales: Known | None = None) -> TensorType:
    return TensorType(element_type(FLOATS, x), resized_shape(op, x, scales))


def resized_shape(op: Op, x: Known, scales: Known | None = None) -> Shape:
    layout = op.args.get("layout", "NCHW")
    batch, channels, sizes = split_layout(ranked(x, 4), layout)
    if scales:
        element_type(["float32"], scales)
        agree(ranked(scales, 1, "scales")[0], 2, "the number of scales and of spatial axes")
        if not scales.value:
            return join_layout(batch, channels, (None, None), layout)
    factors = _factors(op, scales.value() if scales and scales.value else None)
    pairs = zip(sizes, factors, strict=True)
    output = [_scaled(size, factor) if isinstance(size, int) else None for size, factor in pairs]
    return join_layout(batch, channels, output, layout)


def _factors(op: Op, scales: Array | None) -> Sequence[float]:
    stated = op.args["height_scale"], op.args["width_scale"]
    factors = stated if scales is None else scales.tolist()
    if not all(0 < factor < math.sqrt(np.finfo(np.float32).max) for factor in factors):
        raise OpError(f"the scales {list(factors)} must be positive and finite")
    return factors


def _scaled(size: int, factor: float) -> int:
    return int(np.float32(size) * np.float32(factor))


def resize_nearest(op: Op, x: Array, scales: Array | None = None) -> Array:
    for axis, factor in enumerate(_factors(op, scales), 2 if op.args["layout"] == "NCHW" else 1):
        sources = np.arange(_scaled(x.shape[axis], factor), dtype=np.float32) / np.float32(factor)
        x = x.take(sources.astype(np.intp), axis, mode="clip")
    return x


@kernel("UpsampleBilinear")
@sized_by_values
def _upsample_bilinear(op: Op, x: Array, scales: Array | None = None) -> Array:
    for axis, factor in enumerate(_factors(op, scales), 2):
        count = _scaled(x.shape[axis], factor)
        step = np.float32(x.shape[axis] - 1) / np.float32(max(count - 1, 1))
        fraction, whole = np.modf(np.arange(count, dtype=np.float32) * step)
        low, high = (x.take(whole.astype(np.intp) + k, axis, mode="clip") for k in (0, 1))
        fraction = fraction.astype(x.dtype).reshape(count, *[1] * (3 - axis))
        x = low * (1 - fraction) + high * fraction
    return x


kernel("ResizeNearest")(sized_by_values(resize_nearest))
