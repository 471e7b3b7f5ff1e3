"""ONNX's ops on boxes, with the arithmetic of Caffe2's."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.boxes.geometry import UPRIGHT
from netrule.ops.boxes.sampling import align_regions
from netrule.ops.boxes.suppression import suppress
from netrule.ops.dims import FLOATS, agree, element_type, ranked
from netrule.ops.registry import Known, OpError, kernel, shape_rule


@shape_rule("AlignRegions")
def _aligned_type(op: Op, x: Known, boxes: Known, images: Known) -> TensorType:
    bins = op.args["pooled_h"], op.args["pooled_w"]
    if min(bins) < 1 or op.args["coordinates"] not in ("half_pixel", "output_half_pixel"):
        raise OpError("it needs a positive output size, and a coordinate mode that ONNX has")
    regions, corners = ranked(boxes, 2, "the boxes")
    agree(corners, UPRIGHT, "the columns of the boxes and their coordinates")
    regions = agree(regions, ranked(images, 1, "the indices")[0], "the boxes and their indices")
    return TensorType(element_type(FLOATS, x, boxes), (regions, ranked(x, 4)[1], *bins))


@kernel("AlignRegions")
def _align_regions(op: Op, x: Array, boxes: Array, images: Array) -> Array:
    args = {**op.args, "aligned": op.args["coordinates"] == "half_pixel"}
    rois = np.column_stack([images, boxes]).astype(np.float32)
    y, counts = align_regions(x.transpose(0, 2, 3, 1), rois, UPRIGHT, args)
    y *= 1 / np.maximum(counts, 1)
    return y.transpose(0, 3, 1, 2)


@shape_rule("NonMaxSuppression")
def _selected_type(op: Op, boxes: Known, scores: Known, *limits: Known) -> TensorType:
    batch, count, corners = ranked(boxes, 3, "the boxes")
    agree(corners, UPRIGHT, "the columns of the boxes and their coordinates")
    agree(batch, ranked(scores, 3, "the scores")[0], "the batches of boxes and of scores")
    agree(count, ranked(scores, 3, "the scores")[2], "the numbers of boxes and of scores")
    return TensorType("int64", (None, 3))


@kernel("NonMaxSuppression")
def _select(
    op: Op,
    boxes: Array,
    scores: Array,
    limit: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
) -> Array:
    most = 0 if limit is None else limit.item()
    threshold = 0 if overlap is None else overlap.item()
    corners = np.sort(boxes.reshape(*boxes.shape[:2], 2, 2), 2)
    has_area = (corners[:, :, 1] - corners[:, :, 0]).prod(2) > 0
    boxes = corners.reshape(boxes.shape)
    found = [np.empty((0, 3), np.int64)]
    for batch, label in np.ndindex(scores.shape[:2] if most > 0 else (0, 0)):
        order = np.argsort(-scores[batch, label], kind="stable")
        if least_score is not None:
            order = order[scores[batch, label, order] > least_score.item()]
        # A box without area overlaps nothing.
        is_kept = ~has_area[batch, order]
        rivals = np.flatnonzero(~is_kept)
        is_kept[rivals[suppress(boxes[batch, order[rivals]], threshold, most, 0)]] = True
        found.append(np.stack(np.broadcast_arrays(batch, label, order[is_kept][:most]), 1))
    return np.concatenate(found)
