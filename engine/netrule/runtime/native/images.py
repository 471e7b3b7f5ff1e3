"""Images as our kernels take them: pixels at equal distances, each with its channels together."""

import math
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array
from netrule.runtime.native.compiler import Kernel, compiled
from netrule.runtime.native.jobs import Job, Record
from netrule.runtime.native.kernels import pixels
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.layout import ITEM_BYTES, Layout, Order, Shape, plain
from netrule.runtime.onednn.stage import Stage

MOST_STREAMS = 8
_ITEMS_PER_THREAD = 8
_LEAST_ITEM_ELEMENTS = 2**12

Pads = tuple[int, int, int, int]
"""Top, left, bottom and right."""
NO_PADS = (0, 0, 0, 0)


class Image(NamedTuple):
    view: View
    batch: int
    height: int
    width: int
    channels: int
    stride: int
    """The bytes from one pixel to the next."""

    @classmethod
    def over(cls, view: View, layout: Layout) -> Image | None:
        """`layout` has its channels last. Return None if the pixels are not evenly spaced."""
        *sizes, channels = layout.shape
        steps = [step for size, step in zip(sizes, layout.strides, strict=False) if size > 1]
        stride = steps[-1] if steps else channels
        even = Layout(layout.shape, Layout.dense((*sizes, stride)).strides)
        if stride < channels or even.squeezed() != layout.squeezed():
            return None
        batch, height, width = (math.prod(sizes[:-2]), *(1, 1, *sizes)[-2:])
        return cls(view, batch, height, width, channels, stride * ITEM_BYTES)

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width


def as_image(view: View, order: Order) -> Image:
    image = Image.over(view, view.layout.transposed(order))
    assert image is not None
    return image


def read_image(stage: Stage, blob: int, order: Order) -> Image:
    """Return a blob as an image, where it lies if that will do. `order` puts its channels last."""
    if stage.holds(blob):
        view = stage.held(blob)
        if image := Image.over(view, view.layout.transposed(order)):
            return image
    return as_image(stage.read(blob, order), order)


def result_image(
    stage: Stage,
    op: Op,
    shape: Shape,
    order: Order,
    blob: int | None = None,
    image: Image | None = None,
) -> Image:
    """Return the result's place: in a later Concat, over the `image` of an input `blob`, or new."""
    if home := stage.home(op.outputs[0], order):
        return as_image(home, order)
    if blob is not None and image and stage.may_overwrite(blob, image.view):
        return image
    return as_image(stage.new(shape, order), order)


def add_job(stage: Stage, kernel: Kernel, items: Array, name: str = "", **fields: Any) -> None:
    record = Record(kernel, items=items, **fields)
    stage.add(Job(stage.device, record, len(items), stage.device.threads), name)


def ranges(count: int, size: int) -> Array:
    """Return the starts and ends of pieces of `size`, the last of which may be shorter."""
    starts = np.arange(0, count, size)
    return table(starts, np.minimum(starts + size, count))


def shares(stage: Stage, count: int, elements: int) -> Array:
    """Return ranges that divide `count` things, of so many elements each, among the threads."""
    size = -(-count // (stage.device.threads * _ITEMS_PER_THREAD))
    return ranges(count, max(size, _LEAST_ITEM_ELEMENTS // elements))


def table(*columns: Any) -> Array:
    """Return rows of words. The columns are broadcast together, then flattened."""
    return np.stack(np.broadcast_arrays(*columns), -1, dtype=np.int64).reshape(-1, len(columns))


def map_pixels(stage: Stage, source: Image, result: Image, **affine: Any) -> None:
    """`affine` is a scale, a shift and the fields of an activation."""
    starts, ends = shares(stage, source.pixels, source.channels).T
    spans = table(starts * source.stride, starts * result.stride, ends - starts)
    kernel = compiled(pixels.map_channels, affine["function"], False)
    fields = {"spans": spans, **channel_fields(source, result), **affine}
    add_job(stage, kernel, ranges(len(spans), 1), "netrule:map", **fields)


def channel_fields(source: Image, result: Image) -> dict[str, Any]:
    return {
        "source": source.view,
        "source_stride": source.stride,
        "result": result.view,
        "result_stride": result.stride,
        "channels": source.channels,
    }


def staged(stage: Stage, blob: int, order: Order, pads: Pads, as_bf16: bool) -> Image:
    """Return a blob as an image with zeros around it, in bfloat16 if asked."""
    shape = stage.shape(blob)
    has_planes = len(shape) == 4 and stage.order(blob) == plain(4) != order
    if has_planes and shape[1] <= MOST_STREAMS and not as_bf16:
        batch, channels, height, width = shape
        result, rows = _framed(stage, (batch, height, width, channels), pads, ITEM_BYTES)
        planes = np.arange(batch)[:, None] * channels * height + np.arange(height)
        add_job(
            stage,
            compiled(pixels.interleave, channels),
            shares(stage, batch * height, width * channels),
            spans=table(planes * width * ITEM_BYTES, rows, width),
            source=stage.read(blob),
            stream_stride=height * width * ITEM_BYTES,
            result=result.view,
        )
        return result
    source = read_image(stage, blob, order)
    if pads == NO_PADS and not as_bf16:
        return source
    if pads == NO_PADS:
        starts, ends = shares(stage, source.pixels, source.channels).T
        result, _ = _framed(stage, source[1:5], pads, 2)
        spans = table(starts * source.stride, starts * result.stride, ends - starts)
        items = ranges(len(spans), 1)
    else:
        result, rows = _framed(stage, source[1:5], pads, 2 if as_bf16 else ITEM_BYTES)
        starts = np.arange(rows.size) * source.width * source.stride
        spans = table(starts, rows.ravel(), source.width)
        items = shares(stage, rows.size, source.width * source.channels)
    kernel = compiled(pixels.map_channels, None, as_bf16)
    add_job(stage, kernel, items, spans=spans, **channel_fields(source, result))
    return result


def _framed(stage: Stage, shape: Shape, pads: Pads, item_bytes: int) -> tuple[Image, Array]:
    """Return a new image whose padding is zero, and the offsets of the rows inside that."""
    (batch, height, width, channels), (top, left, bottom, right) = shape, pads
    sizes, stride = (batch, top + height + bottom, left + width + right), channels * item_bytes
    image = Image(stage.new((*sizes, stride // ITEM_BYTES)), *sizes, channels, stride)
    lines = np.arange(batch)[:, None] * image.height + top + np.arange(height)
    rows: Array = (lines * image.width + left) * stride
    if pads != NO_PADS:
        starts = np.append(0, rows + width * stride)
        lengths = (np.append(rows, image.pixels * stride) - starts) // ITEM_BYTES
        items = shares(stage, len(starts), int(lengths.mean()) + 1)
        spans = table(starts, lengths)
        add_job(stage, compiled(pixels.clear), items, spans=spans, result=image.view)
    return image, rows
