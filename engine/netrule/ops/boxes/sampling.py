"""Where RoIAlign samples an image, and the bilinear weights of the pixels around each sample."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.boxes.geometry import ROTATED
from netrule.ops.registry import OpError

MAX_SAMPLES_PER_REGION = 1 << 22
_MAX_COORDINATE = 1 << 31
_SAMPLES_AT_ONCE = 1 << 16
_CACHED_ELEMENTS = 1 << 16


def split_regions(rois: Array, box_size: int, image_count: int) -> tuple[Array, Array]:
    """Return the index of each region's image, and its box."""
    if not rois.size:
        return np.empty(0, np.intp), np.empty((0, box_size), np.float32)
    images = rois[:, 0] if rois.shape[1] > box_size else np.zeros(len(rois))
    if not (is_valid := (images > -1) & (images < image_count)).all():
        raise OpError(f"a region is in image {images[~is_valid][0]:g}, of a batch of {image_count}")
    return images.astype(np.intp), rois[:, -box_size:]


def in_pixels(boxes: Array, scale: float) -> Array:
    """Return the boxes, without any angle, on a feature map of the given scale."""
    scaled = boxes[:, :4] * scale
    if not ((abs(scaled) < _MAX_COORDINATE).all() and np.isfinite(boxes).all()):
        raise OpError(f"a region has a coordinate that is NaN or beyond {_MAX_COORDINATE:,}")
    return scaled


def align_regions(
    x: Array,
    rois: Array,
    box_size: int,
    args: Mapping[str, Any],
    round_weights: Callable[[Array], Array] = lambda weights: weights,
) -> tuple[Array, Array]:
    """Return the sum of each bin's samples of x, both channels last, and each region's count.

    The sums add up in Caffe2's order, since a quantized net makes much of their last bit.
    """
    images, boxes = split_regions(rois, box_size, len(x))
    height, width, channels = x.shape[1:]
    bins = args["pooled_h"] * args["pooled_w"]
    pixels = np.ascontiguousarray(x).reshape(len(x) * height * width, channels)
    sums = np.zeros((len(boxes), args["pooled_h"], args["pooled_w"], channels), x.dtype)
    by_bin, counts = sums.reshape(len(boxes) * bins, channels), np.zeros(len(boxes), np.float32)
    for regions, ys, xs in _samples(boxes, args):
        rows, row_weights = _neighbours(ys, height)
        columns, column_weights = _neighbours(xs, width)
        counts[regions] = count = ys.shape[0] * xs.shape[1]
        rows = (rows + images[regions, None, None] * height) * width
        at = (rows[:, None] + columns).reshape(4, count, -1)
        weights = round_weights(row_weights[:, None] * column_weights).reshape(4, count, -1, 1)
        targets = (regions[:, None] * bins + np.arange(bins)).ravel()
        step = max(_CACHED_ELEMENTS // (count * channels or 1), 1)
        for start in range(0, len(targets), step):
            part = slice(start, start + step)
            terms = pixels.take(at[..., part], axis=0)
            terms *= weights[:, :, part]
            samples = terms.sum(0)
            by_bin[targets[part]] = samples.sum(0) if count > 1 else samples[0]
    return sums, counts.reshape(-1, 1, 1, 1)


def _samples(boxes: Array, args: Mapping[str, Any]) -> Iterator[tuple[Array, Array, Array]]:
    """Yield regions with equal grids, and their samples' y and x.

    These broadcast to (sample row, sample column, region, bin row, bin column).
    """
    is_rotated, scaled = boxes.shape[1] == ROTATED, in_pixels(boxes, args["spatial_scale"])
    shift = 0.5 * args["aligned"]
    origins = scaled[:, :2] - shift
    sizes = scaled[:, 2:] if is_rotated else scaled[:, 2:] - shift - origins
    if not args["aligned"]:
        sizes = np.maximum(sizes, 1)
    elif (sizes < 0).any():
        raise OpError("a region has a negative size")
    starts = -sizes / 2 if is_rotated else origins
    pooled = args["pooled_w"], args["pooled_h"]
    bin_sizes = sizes / np.array(pooled, np.float32)
    ratio = args["sampling_ratio"]
    grids = np.full(sizes.shape, float(ratio)) if ratio > 0 else np.ceil(bin_sizes, dtype=float)
    keys = grids[:, 0] + 1j * grids[:, 1]
    for key in np.unique(keys).tolist():
        grid = int(key.real), int(key.imag)
        count = grid[0] * grid[1] * pooled[0] * pooled[1]
        if count > MAX_SAMPLES_PER_REGION:
            raise OpError(f"a region needs more than {MAX_SAMPLES_PER_REGION:,} samples, the limit")
        if not count:
            continue
        alike, step = np.flatnonzero(keys == key), max(_SAMPLES_AT_ONCE // count, 1)
        for first in range(0, len(alike), step):
            regions = alike[first : first + step]
            xs, ys = (
                _positions(
                    starts[regions, axis], bin_sizes[regions, axis], pooled[axis], grid[axis]
                )
                for axis in (0, 1)
            )
            ys, xs = ys[:, None, :, :, None], xs[None, :, :, None, :]
            if is_rotated:
                angles = np.radians(boxes[regions, 4, None, None])
                cos, sin, (x, y) = (
                    np.cos(angles),
                    np.sin(angles),
                    origins[regions].T[..., None, None],
                )
                ys, xs = ys * cos - xs * sin + y, xs * cos + ys * sin + x
            yield regions, ys, xs


def _positions(starts: Array, bin_sizes: Array, bins: int, samples: int) -> Array:
    """Return the samples along one axis, as (sample, region, bin)."""
    edges = starts[:, None] + np.arange(bins, dtype=np.float32) * bin_sizes[:, None]
    within = np.arange(0.5, samples, dtype=np.float32)[:, None] * (bin_sizes / samples)
    points: Array = edges + within[..., None]
    return points


def _neighbours(positions: Array, size: int) -> tuple[Array, Array]:
    """Return the two pixels around each position, and their weights: 0 well outside the image."""
    is_inside = (positions >= -1) & (positions <= size)
    fraction, low = np.modf(np.minimum(np.maximum(positions, 0), size - 1))
    pixels = np.array([low, np.minimum(low + 1, size - 1)], np.intp)
    return pixels, np.array([1 - fraction, fraction]) * is_inside
