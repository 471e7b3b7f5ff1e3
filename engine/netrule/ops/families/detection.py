"""Ops that propose, refine and select boxes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.boxes.geometry import ROTATED, UPRIGHT, centres_and_sizes, regress
from netrule.ops.boxes.ranking import best_first, in_settled_order
from netrule.ops.boxes.sampling import split_regions
from netrule.ops.boxes.suppression import suppress, suppress_softly
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, floats


def _ranked(args: Mapping[str, Any], scores: Array, count: int = 0, turns: bool = False) -> Array:
    """Verifying a conversion sets `settles_ties`, since no ONNX op sorts as unstably as Caffe2."""
    if args.get("settles_ties"):
        return in_settled_order(scores, count, turns)
    return best_first(scores, count)


def _box_size(op: Op) -> int:
    return ROTATED if op.args["rotated"] else UPRIGHT


def _check_angle_bounds(op: Op, box_size: Dim) -> None:
    period = op.args["angle_bound_hi"] - op.args["angle_bound_lo"]
    if box_size == ROTATED and op.args["angle_bound_on"] and (period <= 0 or period % 180):
        raise OpError(f"its angle bounds must span a multiple of 180 degrees, and span {period}")


def _check_image_info(im_info: Array) -> None:
    if not (np.isfinite(im_info).all() and (im_info[:, 2] > 0).all()):
        raise OpError(
            f"im_info must hold a height, a width and a positive scale: {im_info.tolist()}"
        )


@shape_rule("BBoxTransform")
def box_transform_types(
    op: Op, rois: Known, deltas: Known, im_info: Known
) -> tuple[TensorType, TensorType]:
    sizes, box_size = Sizes(), _box_size(op)
    _check_angle_bounds(op, box_size)
    if len(op.args["weights"]) != 4:
        raise OpError(f"it takes 4 weights, and has {len(op.args['weights'])}")
    sizes.check("rois", rois, "regions", (box_size, box_size + 1))
    sizes.check("deltas", deltas, "regions", "columns")
    if rois.shape and rois.shape[1] == box_size:
        sizes["images"] = 1
    sizes.check("im_info", im_info, "images", 3)
    if isinstance(columns := sizes["columns"], int) and columns % box_size:
        raise OpError(f"its deltas must have {box_size} columns per class, and have {columns}")
    return floats(sizes["regions"], columns), floats(sizes["images"])


@kernel("BBoxTransform")
def box_transform(op: Op, rois: Array, deltas: Array, im_info: Array) -> tuple[Array, Array]:
    box_size = _box_size(op)
    _check_image_info(im_info)
    images, boxes = split_regions(rois, box_size, len(im_info))
    # Caffe2 takes the regions to be grouped by image, in order.
    info = im_info[np.sort(images), None]
    scale, is_length = info[..., 2:], np.arange(box_size) < 4
    weights = np.array([*op.args["weights"], 1][:box_size], np.float32)
    by_class = deltas.reshape(len(deltas), deltas.shape[1] // box_size, box_size) / weights
    scales = np.where(is_length, scale, 1)
    image_sizes = np.trunc(info[..., 1::-1] / scale + 0.5)
    moved = regress(boxes[:, None] / scales, by_class, image_sizes, op.args)
    moved = moved * scales if op.args["apply_scale"] else moved
    counts = np.bincount(images, minlength=len(im_info))
    return moved.reshape(deltas.shape), counts.astype(np.float32)


@shape_rule("GenerateProposals")
def proposal_types(
    op: Op, scores: Known, deltas: Known, im_info: Known, anchors: Known
) -> tuple[TensorType, TensorType]:
    sizes = Sizes()
    sizes.check("scores", scores, "images", "anchors", "height", "width")
    sizes.check("anchors", anchors, "anchors", (UPRIGHT, ROTATED))
    box_size = anchors.shape[1] if anchors.shape else None
    sizes.check("deltas", deltas, "images", sizes.times("anchors", box_size), "height", "width")
    sizes.check("im_info", im_info, "images", 3)
    _check_angle_bounds(op, box_size)
    if not op.args["spatial_scale"] > 0:
        raise OpError("its spatial_scale must be positive")
    return floats(None, box_size + 1 if isinstance(box_size, int) else None), floats(None)


@kernel("GenerateProposals")
def generate_proposals(
    op: Op, scores: Array, deltas: Array, im_info: Array, anchors: Array
) -> tuple[Array, Array]:
    args, box_size, extra = op.args, anchors.shape[1], int(op.args["legacy_plus_one"])
    _check_image_info(im_info)
    count, height, width = scores.shape[1:]
    stride = np.float32(1 / args["spatial_scale"])
    rois, roi_scores = [np.empty((0, box_size + 1), np.float32)], [np.empty(0, np.float32)]
    for image, info in enumerate(im_info):
        best = _ranked(args, scores[image].ravel(), args["pre_nms_topN"])
        anchor, y, x = np.unravel_index(best, (count, height, width))
        boxes, shifts = anchors[anchor], np.array([x, y], np.float32).T * stride
        boxes[:, :2] += shifts
        if box_size == UPRIGHT:
            boxes[:, 2:] += shifts
        moves = deltas[image].reshape(count, box_size, height, width)[anchor, :, y, x]
        boxes = regress(boxes, moves, np.trunc(info[1::-1]), args)
        centres, sizes = centres_and_sizes(boxes, extra)
        kept = np.flatnonzero(
            ((sizes >= args["min_size"] * info[2]) & (centres < info[1::-1])).all(1)
        )
        kept = kept[suppress(boxes[kept], args["nms_thresh"], args["post_nms_topN"], extra)]
        rois.append(np.hstack([np.full((len(kept), 1), image, np.float32), boxes[kept]]))
        roi_scores.append(scores[image, anchor[kept], y[kept], x[kept]])
    return np.concatenate(rois), np.concatenate(roi_scores)


def _matrix(x: Known) -> Known:
    """A 1x1 convolution may have made the matrix."""
    if x.shape and len(x.shape) == 4 and all(d == 1 or not isinstance(d, int) for d in x.shape[2:]):
        return Known(x.dtype, x.shape[:2])
    return x


@shape_rule("BoxWithNMSLimit")
def detection_types(
    op: Op, scores: Known, boxes: Known, splits: Known | None = None
) -> tuple[TensorType, ...]:
    sizes, box_size = Sizes(), _box_size(op)
    if op.args["soft_nms_method"] not in ("linear", "gaussian"):
        raise OpError('its soft_nms_method must be "linear" or "gaussian"')
    sizes.check("scores", _matrix(scores), "regions", "classes")
    columns = sizes.times("classes", box_size)
    if op.args["cls_agnostic_bbox_reg"]:
        columns = box_size
    elif columns and not op.args["input_boxes_include_bg_cls"]:
        columns -= box_size
    sizes.check("boxes", _matrix(boxes), "regions", columns)
    if splits is None:
        sizes["images"] = 1
    else:
        check_dtype("batch_splits", splits, "float32", "int32")
        sizes.check("batch_splits", Known(None, splits.shape), "images")
    return (
        floats(None),
        floats(None, box_size),
        floats(None),
        floats(sizes["images"]),
        TensorType("int32", (None,)),
        TensorType("int32", (sizes["images"], sizes["classes"])),
    )


@kernel("BoxWithNMSLimit")
def select_detections(
    op: Op, scores: Array, boxes: Array, splits: Array | None = None
) -> tuple[Array, ...]:
    args, box_size, (regions, class_count) = op.args, _box_size(op), scores.shape[:2]
    counts = np.array([regions]) if splits is None else splits.astype(np.intp)
    if counts.sum() != regions or (counts < 0).any():
        raise OpError(f"its batch_splits {counts.tolist()} do not divide its {regions} regions")
    # From here on, column 0 is the first class after the background.
    first, objects = int(args["input_boxes_include_bg_cls"]), max(class_count - 1, 0)
    scores = scores.reshape(regions, class_count)[:, first : first + objects]
    boxes = boxes.reshape(regions, boxes.shape[1] // box_size, box_size)
    boxes = boxes if args["cls_agnostic_bbox_reg"] else boxes[:, first:]
    boxes = np.broadcast_to(boxes, (regions, objects, box_size))

    starts = np.cumsum(counts) - counts
    found = [
        _detections(scores[start : start + count], boxes[start : start + count], args)
        for start, count in zip(starts, counts, strict=True)
    ]
    rows, classes, kept_scores = _joined(found)
    kept_counts = np.array([len(kept[0]) for kept in found], np.intp)
    images = np.repeat(np.arange(len(counts)), kept_counts)
    per_class = np.bincount(images * class_count + classes + 1, minlength=len(counts) * class_count)
    return (
        kept_scores,
        boxes[starts[images] + rows, classes],
        (classes + args["output_classes_include_bg_cls"]).astype(np.float32),
        kept_counts.astype(np.float32),
        rows.astype(np.int32),
        per_class.reshape(len(counts), class_count).astype(np.int32),
    )


def _detections(scores: Array, boxes: Array, args: Mapping[str, Any]) -> tuple[Array, ...]:
    """Return the row, class and score of one image's detections, by class and then best first."""
    limit, extra = args["detections_per_im"], int(args["legacy_plus_one"])
    is_candidate, found = scores > args["score_thresh"], []
    for column in np.flatnonzero(is_candidate.any(0)):
        rows = np.flatnonzero(is_candidate[:, column])
        if args["soft_nms_enabled"]:
            decay, floor = partial(_decay, args), args["soft_nms_min_score_thres"]
            candidates = boxes[rows, column], scores[rows, column]
            kept, kept_scores = suppress_softly(*candidates, decay, floor, extra)
        else:
            rows = rows[_ranked(args, scores[rows, column], turns=True)]
            kept = suppress(boxes[rows, column], args["nms"], limit, extra)
            kept_scores = scores[rows[kept], column]
        found.append((rows[kept], np.full(len(kept), column), kept_scores))
    rows, classes, kept_scores = _joined(found)
    if 0 < limit < len(rows):
        best = _ranked(args, kept_scores)[:limit]
        best = best[np.argsort(classes[best], kind="stable")]
        return rows[best], classes[best], kept_scores[best]
    return rows, classes, kept_scores


def _decay(args: Mapping[str, Any], overlap: Array) -> Array:
    if args["soft_nms_method"] == "linear":
        return np.where(overlap > args["nms"], 1 - overlap, 1)
    return np.exp(-overlap * overlap / args["soft_nms_sigma"])  # type: ignore[no-any-return]


def _joined(found: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    none = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32)
    return tuple(map(np.concatenate, zip(none, *found, strict=True)))
