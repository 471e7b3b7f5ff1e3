"""Plan depthwise convolution and pooling as jobs."""

from typing import Any

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.window import Window
from netrule.runtime.native.compiler import compiled
from netrule.runtime.native.images import Image, add_job, channel_fields, shares, table
from netrule.runtime.native.kernels import windows
from netrule.runtime.native.processor import host
from netrule.runtime.onednn.layout import ITEM_BYTES
from netrule.runtime.onednn.stage import Stage

_WIDEST = 7
_MOST_PIXELS = 7


def can_slide(window: Window) -> bool:
    return set(window.dilations) == {1} and max(window.kernel[1], window.strides[1]) <= _WIDEST


def weigh(
    stage: Stage,
    source: Image,
    result: Image,
    window: Window,
    weights: Array,
    bias: Array,
    activation: dict[str, Any],
) -> None:
    """`weights` has the axes (height, width, channels)."""
    spare = -source.channels % host().lanes
    fields = {
        "weights": np.pad(np.ascontiguousarray(weights), [(0, 0), (0, 0), (0, spare)]),
        "weight_stride": (source.channels + spare) * ITEM_BYTES,
        "bias": np.pad(bias, (0, spare)),
        **activation,
    }
    _slide(stage, "weigh", source, result, window, fields)


def take_largest(stage: Stage, source: Image, result: Image, window: Window) -> None:
    _slide(stage, "max", source, result, window, {})


def take_mean(
    stage: Stage, source: Image, result: Image, window: Window, counts_padding: bool
) -> None:
    counts = [
        np.full_like(starts, window.kernel[axis]) if counts_padding else ends - starts
        for axis, size in enumerate((source.height, source.width))
        for _, starts, ends in [_taps(window, axis, size)]
    ]
    scales = (1 / np.outer(*counts)).astype(np.float32)
    _slide(stage, "mean", source, result, window, {"scales": scales})


def _taps(window: Window, axis: int, size: int) -> tuple[Array, Array, Array]:
    """Return where each window starts on one axis, and the range of its taps inside the image."""
    starts = np.arange(window.output[axis]) * window.strides[axis] - window.begins[axis]
    return starts, np.maximum(-starts, 0), np.minimum(size - starts, window.kernel[axis])


def _slide(
    stage: Stage, how: str, source: Image, result: Image, window: Window, fields: dict[str, Any]
) -> None:
    tops, first_taps, end_taps = _taps(window, 0, source.height)
    tap_stride = source.width * source.stride
    starts = (np.arange(source.batch)[:, None] * source.height + tops) * tap_stride
    scales = np.arange(result.height) * result.width * ITEM_BYTES
    rows = table(starts, first_taps, end_taps, scales)
    # Half of the registers hold a line of the source.
    most = min(_MOST_PIXELS, host().registers // 2 // window.strides[1])
    pixels = -(-result.width // -(-result.width // most))
    variant = how, window.kernel[1], window.strides[1], pixels, fields.get("function")
    add_job(
        stage,
        compiled(windows.slide, *variant),
        shares(stage, len(rows), result.width * result.channels * window.kernel[0]),
        f"netrule:{'depthwise' if how == 'weigh' else 'pool'}",
        rows=rows,
        tap_stride=tap_stride,
        width=source.width,
        result_width=result.width,
        pad_left=window.begins[1],
        padding=np.full(host().lanes, -np.inf if how == "max" else 0, np.float32),
        **channel_fields(source, result),
        **fields,
    )
