import numpy as np
import pytest

import netrule


def conv_relu(shape=None):
    net = netrule.NetBuilder()
    net.op("Conv", [net.input("x", shape), net.weight("w", np.ones((16, 16, 1, 1)))], "t", kernel=1)
    net.output(net.op("Relu", "t", "y"))
    return net.build()


def test_a_stream_of_shapes_avoids_the_kernels_that_are_never_freed():
    runner = conv_relu().compile()
    for width in range(20, 40):
        assert (runner.run({"x": np.ones((1, 16, 9, width), "f")})["y"] == 16).all()
    assert not any(row.implementation.startswith("brg") for row in runner.plan())


def test_only_the_batch_and_unknown_sizes_may_differ_from_the_declared_shape():
    runner = conv_relu((1, 16, None, 4)).compile()
    assert runner.run({"x": np.ones((3, 16, 7, 4), "f")})["y"].shape == (3, 16, 7, 4)
    for shape in [(1, 16, 4, 5), (16, 4, 4)]:
        with pytest.raises(netrule.NetruleError, match=r'"x" must be float32\[1, 16, \?, 4\]'):
            runner.run({"x": np.ones(shape, "f")})
