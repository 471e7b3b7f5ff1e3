"""Move, clip and compare boxes, in float32 and in Caffe2's order of operations.

The last axis is (x1, y1, x2, y2), or (x, y, width, height, degrees) for rotated boxes. `extra` is
1 where both corners count as pixels of the box (`legacy_plus_one`), and otherwise 0.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netrule.graph.tensors import Array

UPRIGHT, ROTATED = 4, 5
_MAX_LOG_GROWTH = math.log(1000 / 16)
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2


def centres_and_sizes(boxes: Array, extra: int) -> tuple[Array, Array]:
    if boxes.shape[-1] == ROTATED:
        return boxes[..., :2], boxes[..., 2:4]
    sizes = boxes[..., 2:] - boxes[..., :2] + extra
    return boxes[..., :2] + sizes / 2, sizes


def regress(boxes: Array, deltas: Array, image_size: Array, args: Mapping[str, Any]) -> Array:
    """Return the boxes moved by `deltas` and clipped to an image of (width, height)."""
    extra = int(args["legacy_plus_one"])
    centres, sizes = centres_and_sizes(boxes, extra)
    centres = deltas[..., :2] * sizes + centres
    sizes = np.exp(np.minimum(deltas[..., 2:4], _MAX_LOG_GROWTH)) * sizes

    def clip(corner: Array) -> Array:
        return np.maximum(np.minimum(corner, image_size - extra), 0)

    if boxes.shape[-1] == UPRIGHT:
        return np.concatenate([clip(centres - sizes / 2), clip(centres + sizes / 2 - extra)], -1)
    angles = deltas[..., 4:] * 180 / math.pi + boxes[..., 4:]
    if args["angle_bound_on"]:
        low, high = args["angle_bound_lo"], args["angle_bound_hi"]
        angles += np.where(angles < low, high - low, np.where(angles > high, low - high, 0))
    # Only boxes that are nearly upright are clipped.
    start, end = clip(centres - (sizes - extra) / 2), clip(centres + (sizes - extra) / 2)
    is_upright = abs(angles) <= args["clip_angle_thresh"]
    centres = np.where(is_upright, (start + end) / 2, centres)
    return np.concatenate([centres, np.where(is_upright, end - start + extra, sizes), angles], -1)


def overlaps(first: Array, second: Array, extra: int) -> Array:
    """Return the intersection over union of each of the first boxes with each of the second."""
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)
    if len(a) == ROTATED:
        areas = a[2] * a[3] + b[2] * b[3]
        common = _rotated_intersections(a.astype(float), b.astype(float)).astype(np.float32)
        # Rounding must not give a box without area something to share.
        common = np.minimum(common, np.minimum(abs(a[2] * a[3]), abs(b[2] * b[3])))
    else:
        areas = (a[2] - a[0] + extra) * (a[3] - a[1] + extra)
        areas = areas + (b[2] - b[0] + extra) * (b[3] - b[1] + extra)
        sides = np.minimum(a[2:], b[2:, None])
        sides -= np.maximum(a[:2], b[:2, None])
        sides += extra
        common = np.multiply(*np.maximum(sides, 0, out=sides))
    with np.errstate(invalid="ignore", divide="ignore"):
        overlap: Array = common / (areas - common)
    return overlap


def _rotated_intersections(a: Array, b: Array) -> Array:
    """In b's own frame, clamping a's outline to b gives a path that encloses what they share."""
    corners = _CORNERS[:, 0] * a[2, ..., None] + 1j * _CORNERS[:, 1] * a[3, ..., None]
    turn_a, turn_b = np.exp(-1j * np.radians(a[4])), np.exp(-1j * np.radians(b[4]))
    offset = a[0] - b[0] + 1j * (a[1] - b[1])
    outline = (corners * turn_a[..., None] + offset[..., None]) / turn_b[:, None]
    start, edge = outline[..., :-1, None], np.diff(outline)[..., None]
    half_width, half_height = b[2:4, :, None, None] / 2
    # The clamped path bends where an edge crosses the line of one of b's sides.
    with np.errstate(invalid="ignore", divide="ignore"):
        bends = [(side * half_width - start.real) / edge.real for side in (-1, 1)]
        bends += [(side * half_height - start.imag) / edge.imag for side in (-1, 1)]
    along = np.nan_to_num(np.concatenate([np.zeros(start.shape), *bends], -1)).clip(0, 1)
    path = start + np.sort(along) * edge
    x = path.real.clip(-half_width, half_width).reshape(*offset.shape, -1)
    y = path.imag.clip(-half_height, half_height).reshape(*offset.shape, -1)
    area: Array = abs((x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(-1)) / 2
    return area
