"""Collecting and distributing regions over pyramid levels."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from support.op_nets import run_op

TYPE = "CollectAndDistributeFpnRpnProposals"


def squares(*sides):
    return [[0.0, 0, 0, side - 1, side - 1] for side in sides]


def test_the_best_regions_go_to_the_level_of_their_size():
    inputs = squares(224, 10), squares(223, 2000, 50), [0.9, 0.5], [0.7, 0.7, 0.1]
    *rois, restore = run_op(TYPE, *inputs, outputs=6, rpn_max_level=3, rpn_post_nms_topN=4)
    expected = [squares(224, 223, 2000, 10), *map(squares, (10, 223, 224, 2000))]
    assert [level.tolist() for level in rois] == expected
    np.testing.assert_array_equal(np.concatenate(rois[1:])[restore], rois[0])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "5 levels need 10 inputs"),
        ({"rpn_max_level": 2}, "4 levels need 6 outputs"),
        ({"rpn_max_level": 1}, "must run upwards"),
    ],
)
def test_levels_must_match_the_blobs(args, message):
    with pytest.raises(NetruleError, match=message):
        run_op(TYPE, squares(5), [1.0], outputs=3, **args)


def test_batch_permutation():
    assert run_op("BatchPermutation", [5.0, 6, 7], np.int32([2, 0, 1])).tolist() == [7, 5, 6]
    with pytest.raises(NetruleError, match="index -1 is out of range for a size of 2"):
        run_op("BatchPermutation", [5.0, 6], np.int32([0, -1]))
