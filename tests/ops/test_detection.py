"""Proposals, box regression and non-maximum suppression."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from netrule.ops.boxes import suppression
from netrule.ops.boxes.geometry import overlaps
from netrule.ops.boxes.ranking import best_first
from support.op_nets import run_op

IMAGE = [[100.0, 200.0, 1.0]]


def random_boxes(count):
    corners, sizes = np.random.default_rng(count).uniform(1, [[[90]], [[30]]], (2, count, 2))
    return np.hstack([corners, corners + sizes]).astype(np.float32)


@pytest.mark.parametrize(
    ("count", "caffe2_order"),
    [
        (0, "23 2 20 5 17 8 14 11 1 22 19 16 13 10 7 4 12 15 9 18 6 21 3 0"),
        (10, "8 17 20 11 5 23 14 2 7 13"),
    ],
)
def test_tied_scores_rank_as_in_caffe2(count, caffe2_order):
    order = best_first(np.arange(24, dtype=np.float32) % 3, count)
    assert " ".join(map(str, order)) == caffe2_order


@pytest.mark.parametrize("levels", [2, 50, 10**6])
@pytest.mark.parametrize("count", [0, 1, 300, 999, 5000])
def test_ranking_sorts(levels, count):
    scores = np.random.default_rng(0).integers(levels, size=1000).astype(np.float32)
    order = best_first(scores, count)
    assert len(set(order)) == len(order)
    np.testing.assert_array_equal(scores[order], np.sort(scores)[::-1][: count or None])


def test_nan_scores_are_refused():
    with pytest.raises(NetruleError, match="NaN"):
        proposals([np.nan, 1, 2])


@pytest.mark.parametrize("limit", [0, 150])
def test_suppression_in_blocks_equals_one_box_at_a_time(limit):
    boxes, kept = random_boxes(700), []
    for index, row in enumerate(overlaps(boxes, boxes, 1)):
        if (row[kept] <= 0.4).all():
            kept.append(index)
    assert len(kept) > 150
    assert suppression.suppress(boxes, 0.4, limit, 1).tolist() == kept[: limit or None]


def test_soft_suppression_is_the_same_without_its_table(monkeypatch):
    arguments = random_boxes(60), np.linspace(0.1, 1, 60, dtype="f"), lambda o: 1 - o, 0.2, 0
    with_table = suppression.suppress_softly(*arguments)
    monkeypatch.setattr(suppression, "_MAX_CACHED_BOXES", 0)
    np.testing.assert_array_equal(suppression.suppress_softly(*arguments), with_table)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, 45], 2**-0.5),
        ([3, 4, 6, 2, 30], [3, 4, 2, 6, 120], 1),
        ([0, 0, 4, 2, 0], [2, 0, 4, 2, 0], 1 / 3),
        ([0, 0, 4, 2, 0], [4, 0, 4, 2, 0], 0),
        ([0, 0, 20, 4, 45], [3, -3, 1, 1, 10], 1 / 80),
        ([0, 0, 20, 4, 45], [3, 3, 1, 1, 10], 0),
    ],
)
def test_rotated_overlap(first, second, expected):
    both = np.float32([first, second])
    assert overlaps(both, both, 0)[[0, 1], [1, 0]] == pytest.approx(expected, abs=1e-6)


def test_box_transform_moves_scales_and_clips():
    deltas = [[1, 0, np.log(2), 0, 0, 0, 0, 99]]
    args = {"legacy_plus_one": False, "weights": [2.0, 1.0, 1.0, 1.0]}
    boxes = run_op("BBoxTransform", [[10.0, 20, 30, 40]], deltas, IMAGE, **args)
    assert boxes[0] == pytest.approx([10, 20, 50, 40, 10, 0, 30, 100])


def test_box_transform_wraps_angles_and_counts_regions():
    rois, deltas = [[1.0, 50, 50, 8, 4, 80]], [[0, 0, 0, 0, np.pi / 6]]
    boxes, splits = run_op("BBoxTransform", rois, deltas, IMAGE * 2, outputs=2, rotated=True)
    assert boxes[0] == pytest.approx([50, 50, 8, 4, -70])
    assert splits.tolist() == [0, 1]


def proposals(scores, im_info=IMAGE, **args):
    inputs = np.float32([[[scores]]]), np.zeros((1, 4, 1, 3), "f"), im_info, [[0.0, 0, 31, 31]]
    return run_op("GenerateProposals", *inputs, outputs=2, **args)


def test_proposals_are_the_best_shifted_anchors_that_do_not_overlap():
    rois, scores = proposals([1, 2, 3], nms_thresh=0.3)
    assert rois.tolist() == [[0, 32, 0, 63, 31], [0, 0, 0, 31, 31]]
    assert scores.tolist() == [3, 1]


def test_no_proposals():
    assert [y.shape for y in proposals([1, 2, 3], min_size=33.0)] == [(0, 5), (0,)]


def test_an_unfilled_im_info_is_named():
    with pytest.raises(NetruleError, match="im_info must hold"):
        proposals([1, 2, 3], [[0.0, 0, 0]])


SCORES = [[0, 0.9, 0], [0, 0.8, 0.7], [0, 0.6, 0]]
BOXES = [[0.0, 0, 4, 1], [0, 0, 2, 1], [9, 9, 10, 10]]


def detections(*splits, **args):
    args |= {"cls_agnostic_bbox_reg": True, "legacy_plus_one": False}
    return run_op("BoxWithNMSLimit", SCORES, BOXES, *splits, outputs=6, **args)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, [0.9, 0.6, 0.7]),
        ({"detections_per_im": 2}, [0.9, 0.7]),
        ({"score_thresh": 0.95}, []),
        ({"soft_nms_enabled": True}, [0.9, 0.6, 0.4, 0.7]),
        ({"soft_nms_enabled": True, "soft_nms_min_score_thres": 0.5}, [0.9, 0.6, 0.7]),
        ({"soft_nms_enabled": True, "soft_nms_method": "gaussian"}, [0.9, 0.6, 0.4852245, 0.7]),
    ],
)
def test_detection_scores(args, expected):
    assert detections(**args)[0].tolist() == pytest.approx(expected)


def test_each_image_has_its_own_detections():
    _, boxes, *others = detections([1.0, 2.0])
    assert boxes.tolist() == [BOXES[row] for row in (0, 1, 2, 1)]
    expected = [1, 1, 1, 2], [1, 3], [0, 0, 1, 0], [[0, 1, 0], [0, 2, 1]]
    assert tuple(y.tolist() for y in others) == expected


def test_splits_must_cover_the_regions():
    with pytest.raises(NetruleError, match="do not divide its 3 regions"):
        detections([1.0, 1.0])
