"""Ops that read an image inside regions."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.boxes.geometry import ROTATED, UPRIGHT
from netrule.ops.boxes.sampling import align_regions, in_pixels, split_regions
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, floats

_FLAT_PEAK = 1e-4
_MAX_PEAK_SHIFT = 1.5


def _box_size(op: Op) -> int:
    return ROTATED if op.kind == "RoIAlignRotated" else UPRIGHT


@shape_rule("RoIAlign", "RoIAlignRotated")
def aligned_type(op: Op, x: Known, rois: Known) -> TensorType:
    sizes, bins = Sizes(), (op.args["pooled_h"], op.args["pooled_w"])
    if min(bins) < 1 or not op.args["spatial_scale"] > 0:
        raise OpError("its pooled_h, pooled_w and spatial_scale must be positive")
    is_last = op.args["layout"] == "NHWC"
    image = ("height", "width", "channels") if is_last else ("channels", "height", "width")
    sizes.check("x", x, "images", *image)
    if 0 in (sizes["height"], sizes["width"]):
        raise OpError("its input x has no pixels")
    if rois.shape and rois.shape[0] in (0, None):
        # With no regions, the other axes do not matter.
        check_dtype("rois", rois, "float32")
        sizes["regions"] = rois.shape[0]
    else:
        sizes.check("rois", rois, "regions", (_box_size(op), _box_size(op) + 1))
    channels = sizes["channels"]
    return floats(sizes["regions"], *((*bins, channels) if is_last else (channels, *bins)))


@kernel("RoIAlign", "RoIAlignRotated")
def roi_align(op: Op, x: Array, rois: Array) -> Array:
    is_last = op.args["layout"] == "NHWC"
    y, counts = align_regions(
        x if is_last else x.transpose(0, 2, 3, 1), rois, _box_size(op), op.args
    )
    if (counts != 1).any():
        y *= 1 / np.maximum(counts, 1)
    return y if is_last else y.transpose(0, 3, 1, 2)


@shape_rule("RoIPool")
def pooled_types(op: Op, x: Known, rois: Known) -> tuple[TensorType, TensorType]:
    if op.args["layout"] != "NCHW":
        raise OpError("it works only in the order NCHW")
    if len(op.outputs) != 2 - op.args["is_test"]:
        raise OpError("it has one output with is_test, and two without")
    Sizes().check("rois", rois, "regions", 5)
    y = aligned_type(op, x, rois)
    return y, y._replace(dtype="int32")


@kernel("RoIPool")
def roi_pool(op: Op, x: Array, rois: Array) -> tuple[Array, Array]:
    images, boxes = split_regions(rois, UPRIGHT, len(x))
    scaled = in_pixels(boxes, op.args["spatial_scale"]).astype(float)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    channels, height, width = x.shape[1:]
    rows = _bin_slices(corners[:, 1], corners[:, 3], op.args["pooled_h"], height)
    columns = _bin_slices(corners[:, 0], corners[:, 2], op.args["pooled_w"], width)
    y = np.zeros((len(boxes), op.args["pooled_h"], op.args["pooled_w"], channels), np.float32)
    argmaxes = np.full(y.shape if len(op.outputs) > 1 else (0,) * 4, -1, np.int32)
    pixels = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    places = np.arange(height * width).reshape(height, width)
    for region, i, j in np.ndindex(y.shape[:3]):
        window = pixels[images[region], rows[region][i], columns[region][j]]
        if window.size:
            y[region, i, j] = window.max((0, 1))
            if argmaxes.size:
                best = window.reshape(-1, channels).argmax(0)
                argmaxes[region, i, j] = places[rows[region][i], columns[region][j]].ravel()[best]
    return y.transpose(0, 3, 1, 2), argmaxes.transpose(0, 3, 1, 2)


def _bin_slices(first: Array, last: Array, bins: int, size: int) -> list[list[slice]]:
    """Return the pixels of each region's bins along one axis."""
    bin_sizes = np.maximum(last - first + 1, 1).astype(np.float32) / bins
    edges = np.arange(bins + 1, dtype=np.float32) * bin_sizes[:, None]
    starts, ends = (
        (offsets + first[:, None]).clip(0, size).astype(np.intp).tolist()
        for offsets in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    )
    return [list(map(slice, *region, strict=False)) for region in zip(starts, ends, strict=True)]


@shape_rule("HeatmapMaxKeypoint")
def keypoint_type(op: Op, heatmaps: Known, boxes: Known) -> TensorType:
    sizes = Sizes()
    sizes.check("heatmaps", heatmaps, "regions", "keypoints", "side", None)
    sizes.check("heatmaps", heatmaps, "regions", "keypoints", "side", "side")
    sizes.check("boxes", boxes, "regions", "columns")
    if sizes["side"] in (0, 1) or sizes["columns"] in range(UPRIGHT):
        raise OpError("it needs heatmaps of at least 2x2, and boxes of at least 4 columns")
    return floats(sizes["regions"], 4, sizes["keypoints"])


@kernel("HeatmapMaxKeypoint")
def keypoints(op: Op, heatmaps: Array, boxes: Array) -> Array:
    """Each peak moves to the top of the quadratic that fits the 3x3 pixels around it."""
    regions, count, side = heatmaps.shape[:3]
    maps = heatmaps.reshape(regions, count, side * side)
    row, column = np.divmod(maps.argmax(2), side)

    def near(down: int, right: int) -> Array:
        i, j = (side - 1 - abs(side - 1 - abs(at)) for at in (row + down, column + right))
        return np.take_along_axis(maps, (i * side + j)[..., None], 2)[..., 0].astype(float)

    peak = near(0, 0)
    fx, fy = (near(0, 1) - near(0, -1)) / 2, (near(1, 0) - near(-1, 0)) / 2
    fxx, fyy = near(0, -1) - 2 * peak + near(0, 1), near(-1, 0) - 2 * peak + near(1, 0)
    fxy = (near(1, 1) - near(1, -1) - near(-1, 1) + near(-1, -1)) / 4
    determinant = fxx * fyy - fxy * fxy
    determinant[abs(determinant) < _FLAT_PEAK] = np.inf
    shift = np.array([fxy * fy - fyy * fx, fxy * fx - fxx * fy]) / determinant
    dx, dy = shift / np.maximum(abs(shift).max(0) / _MAX_PEAK_SHIFT, 1)
    score = peak + fx * dx + fy * dy + (fxx * dx * dx + fyy * dy * dy) / 2 + fxy * dx * dy
    x1, y1, x2, y2 = boxes.T[:UPRIGHT, :, None]
    x = x1 + (column + 0.5 + dx) * np.maximum(x2 - x1, 1) / side
    y = y1 + (row + 0.5 + dy) * np.maximum(y2 - y1, 1) / side
    probability = np.zeros_like(score)
    if op.args["should_output_softmax"]:
        probability = 1 / np.exp(maps - maps.max(2, keepdims=True)).sum(2)
    return np.stack([x, y, score, probability], 1).astype(np.float32)
