"""The SparseLengths ops."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from support.op_nets import run_op

TABLE = [[1.0, 2.0], [10.0, 20.0]]
RUNS = [1, 0, 1], np.int32([0, 2, 0, 1, 0])


@pytest.mark.parametrize(
    ("reduction", "factors", "expected"),
    [
        ("Sum", [], [0, 11, 0, 10, 0]),
        ("Mean", [], [0, 5.5, 0, 10, 0]),
        ("WeightedSum", [[2.0, 3.0, 4.0]], [0, 23, 0, 40, 0]),
        ("PositionalWeightedSum", [[2.0, 3.0]], [0, 23, 0, 20, 0]),
    ],
)
def test_reductions(reduction, factors, expected):
    y = run_op(f"SparseLengths{reduction}", TABLE, *factors, *RUNS)
    np.testing.assert_array_equal(y, np.outer(expected, [1, 2]).astype("f"), strict=True)


@pytest.mark.parametrize(
    ("bits", "scale_type", "codes"),
    [(8, "<f4", [0x39]), (4, "<f2", [9, 3]), (2, "<f2", [1, 2, 3, 0])],
)
def test_quantized_rows(bits, scale_type, codes):
    table = np.frombuffer(b"\x39" + np.array([0.5, -1], scale_type).tobytes(), np.uint8)[None]
    y = run_op(f"SparseLengthsSumFused{bits}BitRowwise", table, [0, 0], np.int32([2]))
    assert y.tolist() == [[code - 2 for code in codes]]


@pytest.mark.parametrize(
    ("indices", "lengths", "message"),
    [([2], [1], "index 2 is out of range"), ([0], [2], "add up"), ([0], [2, -1], "none negative")],
)
def test_bad_lookups_are_named(indices, lengths, message):
    with pytest.raises(NetruleError, match=message):
        run_op("SparseLengthsSum", TABLE, indices, np.int32(lengths))
