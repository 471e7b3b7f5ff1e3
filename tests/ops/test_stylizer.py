"""The ops at both ends of a style transfer net."""

import numpy as np
import pytest

from netrule.runtime import Runner
from support.op_nets import op, program, run_op, stored

NOISE = "__CAFFE2_STYLIZER_NOISE__"
PIXELS = np.uint8([[[[10, 20, 30, 99], [40, 50, 60, 99]]]])
MEAN = stored("mean", [1.0, 2.0, 3.0])


def preprocess(init=(MEAN,), **args):
    return program(
        op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", "x mean", "y", **args), init=init
    )


def test_noise_is_read_by_name_whether_fed_or_filled():
    noise, expected = np.float32([0.5, 0.25]), [9.5, 39.25, 18.25, 48.5, 27.5, 57.25]
    fed = Runner(preprocess(noise_size=2)).run({"x": PIXELS, NOISE: noise})
    filled = Runner(preprocess([MEAN, stored(NOISE, noise)], noise_size=2)).run({"x": PIXELS})
    assert fed["y"].ravel().tolist() == filled["y"].ravel().tolist() == expected


def test_noise_is_optional_and_the_same_in_every_run():
    net, black = preprocess(noise_std=4.0), {"x": np.zeros((1, 20, 20, 4), np.uint8)}
    runner = Runner(net)
    first = runner.run(black)["y"]
    assert list(net.inputs) == ["x"]
    assert first[0, 0].std() == pytest.approx(4, abs=0.5)
    np.testing.assert_array_equal(runner.run(black)["y"], first)


def test_deprocess_truncates_and_saturates():
    x = np.float32([-9, 5.9, 300]).reshape(1, 3, 1, 1)
    y = run_op("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", x, [1.0, 2.0, 3.0])
    np.testing.assert_array_equal(y, np.uint8([[[[0, 7, 255, 255]]]]), strict=True)
