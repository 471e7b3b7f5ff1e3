"""RoIAlign, RoIPool and keypoints."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from support.op_nets import run_op

# 10 * y + x, so the mean of a bin is the value at its centre.
RAMP = np.add.outer(10 * np.arange(8), np.arange(8)).astype(np.float32)[None, None]
BINS = {"pooled_h": 2, "pooled_w": 2}


@pytest.mark.parametrize("ratio", [0, 1, 3])
@pytest.mark.parametrize(("aligned", "shift"), [(False, 0), (True, 5.5)])
def test_roi_align(ratio, aligned, shift):
    x, rois = np.concatenate([RAMP, -RAMP]), [[1.0, 2, 4, 10, 12], [0, 2, 2, 6, 6]]
    y = run_op(
        "RoIAlign", x, rois, spatial_scale=0.5, sampling_ratio=ratio, aligned=aligned, **BINS
    )
    assert -y[0].ravel() + shift == pytest.approx([32, 34, 52, 54])
    assert y[1].ravel() + shift == pytest.approx([16.5, 17.5, 26.5, 27.5])


def test_samples_well_outside_the_image_count_as_zero():
    y = run_op("RoIAlign", np.ones((1, 4, 4, 1), "f"), [[2.0, 0, 6, 1]], order="NHWC")
    assert y.item() == 0.5


def test_a_rotated_region_turns_counterclockwise():
    y = run_op("RoIAlignRotated", RAMP, [[3.0, 4, 4, 4, 90]], **BINS)
    assert y.ravel() == pytest.approx([52, 32, 54, 34])


@pytest.mark.parametrize("shape", [(0,), (0, 5)])
def test_no_regions(shape):
    assert run_op("RoIAlign", RAMP, np.zeros(shape, "f"), **BINS).shape == (0, 1, 2, 2)


@pytest.mark.parametrize(
    ("roi", "message"),
    [
        ([1.0, 0, 0, 1, 1], "in image 1, of a batch of 1"),
        ([-1.0, 0, 0, 1, 1], "in image -1"),
        ([0, 0, np.nan, 1], "NaN"),
        ([0, 0, 1e6, 1e6], "samples, the limit"),
        ([0.0, 0, 1], r"rois must have the shape \[regions, 4 or 5\]"),
    ],
)
def test_bad_regions_are_named(roi, message):
    with pytest.raises(NetruleError, match=message):
        run_op("RoIAlign", RAMP, [roi])


def test_roi_pool_gives_maxima_and_their_places():
    y, places = run_op("RoIPool", RAMP, [[0, 0.5, 2, 4, 5], [0, 6, 6, 9, 9]], outputs=2, **BINS)
    assert y.reshape(2, 4).tolist() == [[32, 34, 52, 54], [77, 0, 0, 0]]
    assert places.reshape(2, 4).tolist() == [[26, 28, 42, 44], [63, -1, -1, -1]]


def test_a_keypoint_lies_at_the_top_of_its_heatmap():
    y, x = np.mgrid[:4, :4]
    heatmap = np.float32(3 - (x - 1.25) ** 2 - 2 * (y - 1.75) ** 2)
    inputs = heatmap[None, None], [[10.0, 20, 18, 36]]
    result = run_op("HeatmapMaxKeypoint", *inputs, should_output_softmax=True)
    probability = np.exp(heatmap).max() / np.exp(heatmap).sum()
    assert result.ravel() == pytest.approx([13.5, 29, 3, probability])
