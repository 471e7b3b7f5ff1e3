"""Detection ops as standard ONNX: several images, limits, and nothing found."""

import numpy as np
import pytest

from netrule import NetruleError
from support.converting import check_agreement, noise, run_session, session_of, small_model
from support.op_nets import op, stored

ANCHORS = [[-6.0, -2.0, 9.0, 5.0], [-4.0, -4.0, 7.0, 7.0], [-2.0, -6.0, 5.0, 9.0]]
CLASSES = 4


def detector(plus_one, **selection):
    legacy = {"legacy_plus_one": plus_one}
    proposing = {"pre_nms_topN": 90, "post_nms_topN": 25, "nms_thresh": 0.6, "min_size": 3.0}
    pooling = {"pooled_h": 2, "pooled_w": 3, "aligned": not plus_one}
    return small_model(
        op(
            "GenerateProposals",
            "scores deltas im_info anchors",
            "rois roi_scores",
            spatial_scale=0.25,
            **proposing,
            **legacy,
        ),
        op("RoIAlign", "x rois", "pooled", spatial_scale=0.25, **pooling),
        op("FC", "pooled w b", "logits"),
        op("Softmax", "logits", "shares"),
        op("FC", "pooled box_w box_b", "moves"),
        op(
            "BBoxTransform",
            "rois moves im_info",
            "boxes splits",
            weights=[10.0, 10.0, 5.0, 5.0],
            apply_scale=plus_one,
            **legacy,
        ),
        op("BoxWithNMSLimit", "shares boxes splits", "s found c n", **selection, **legacy),
        init=[
            stored("anchors", ANCHORS),
            stored("w", noise(CLASSES, 12)),
            stored("b", noise(CLASSES)),
            stored("box_w", noise(4 * CLASSES, 12)),
            stored("box_b", noise(4 * CLASSES)),
        ],
        outputs=["rois", "roi_scores", "s", "found", "c", "n"],
    )


def scene(images, height, width, scale=1.5):
    info = [[4 * height - index, 4 * width - 2 * index, scale + index] for index in range(images)]
    return {
        "scores": noise(images, 3, height, width),
        "deltas": noise(images, 12, height, width) / 3,
        "im_info": np.array(info, np.float32),
        "x": noise(images, 2, height, width),
    }


@pytest.mark.parametrize("plus_one", [True, False])
@pytest.mark.parametrize(
    "selection",
    [
        {"detections_per_im": 7},
        {"detections_per_im": 0, "nms": 0.5, "output_classes_include_bg_cls": False},
        {"score_thresh": 1.0},
    ],
    ids=["limited", "unlimited", "no detections"],
)
def test_a_detector(plus_one, selection):
    model = detector(plus_one, **selection)
    no_regions = scene(2, 5, 5, scale=100)
    assert not len(model.compile(backend="numpy").run(no_regions)["rois"])
    converted = model.convert(inputs=scene(2, 6, 7))
    check_agreement(model, converted, scene(1, 8, 9), scene(3, 6, 7), scene(2, 3, 4), no_regions)


def test_a_detector_that_finds_no_regions_is_verified_in_part():
    assert detector(True).convert(inputs=scene(1, 5, 5, scale=100)).report.verification == "partly"


def selected(boxes, scores=None, **args):
    """Return the boxes that the converted op keeps, after checking them against Caffe2's."""
    boxes = np.array(boxes, np.float32)
    scores = np.linspace(0.9, 0.5, len(boxes)) if scores is None else scores
    feed = {"s": np.float32([scores, scores]).T, "b": np.hstack([boxes, boxes])}
    model = small_model(op("BoxWithNMSLimit", "s b", "kept y classes", **args))
    converted = model.convert(inputs=feed)
    check_agreement(model, converted, feed)
    return run_session(session_of(converted), feed)["y"].tolist()


def test_both_corners_count_as_pixels():
    boxes = [[0, 0, 1, 1], [1, 0, 2, 1]]
    assert selected(boxes, nms=0.3) == boxes[:1]
    assert selected(boxes, nms=0.3, legacy_plus_one=False) == boxes


def test_boxes_without_area_suppress_each_other_and_flipped_ones_nothing():
    boxes = [[0, 0, 0, 5], [9, 9, 12, 9], [0, 0, 4, 5], [4, 5, 0, 0]]
    assert selected(boxes, legacy_plus_one=False) == [boxes[0], boxes[2], boxes[3]]


def test_equal_scores_keep_their_order_in_a_short_list():
    boxes = [[10 * place, 0, 10 * place + 5, 5] for place in range(16)]
    assert selected(boxes, [0.5] * 16) == boxes


def test_equal_scores_in_a_long_list_do_not_fail_verification():
    boxes = np.float32([[10 * place, 0, 10 * place + 5, 5] * 2 for place in range(40)])
    feed = {"s": np.full((40, 2), 0.5, np.float32), "b": boxes}
    converted = small_model(op("BoxWithNMSLimit", "s b", "kept y classes")).convert(inputs=feed)
    assert sorted(run_session(session_of(converted), feed)["y"].tolist()) == boxes[:, 4:].tolist()


def test_soft_suppression_is_refused():
    model = small_model(op("BoxWithNMSLimit", "s b", "kept y classes", soft_nms_enabled=True))
    with pytest.raises(NetruleError, match=r"op 0 \(BoxWithNMSLimit\).*soft_nms_enabled"):
        model.convert()
