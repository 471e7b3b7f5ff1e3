import numpy as np
import pytest

from netrule.errors import NetruleError
from support.op_nets import run_op

IMAGE = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
HUGE = 2**40


@pytest.mark.parametrize(
    ("type", "inputs", "args", "expected"),
    [
        ("MaxPool", [IMAGE], {"kernel": 3, "stride": 2, "legacy_pad": 3}, [10, 11, 14, 15]),
        ("MaxPool", [IMAGE], {"kernel": 2, "kernels": [4, 4]}, [15]),
        ("Conv", [IMAGE, [[[[1.0, 0.0], [0.0, 1.0]]]]], {"kernel": 2, "stride": 2}, [5, 9, 21, 25]),
        ("Div", [[-7, 7], [2, -2]], {}, [-3, -3]),
        ("Range", [9, 0, -2], {}, [9, 7, 5, 3]),
        ("Add", [[[1, 2], [3, 4]], [10, 20]], {"broadcast": 1, "axis": 0}, [11, 12, 23, 24]),
    ],
)
def test_values(type, inputs, args, expected):
    assert run_op(type, *inputs, **args).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("type", "inputs", "args", "cause"),
    [
        ("ConstantFill", [], {"shape": [HUGE]}, "the limit is"),
        ("ConstantFill", [[HUGE]], {"input_as_shape": 1}, "the limit is"),
        ("Tile", [[1.0], [HUGE]], {}, "the limit is"),
        ("Gather", [[1.0], [1]], {}, "index 1 is out of range"),
        ("Div", [[1], [0]], {}, "by zero"),
        ("MaxPool", [IMAGE], {"kernel": 5}, "does not fit"),
    ],
)
def test_refusals(type, inputs, args, cause):
    with pytest.raises(NetruleError, match=cause):
        run_op(type, *inputs, **args)


def test_a_seed_makes_a_random_fill_repeatable():
    def draw(seed):
        return run_op("GaussianFill", shape=[4], extra=f"device_option {{ random_seed: {seed} }}")

    assert draw(1).tolist() == draw(1).tolist() != draw(2).tolist()
