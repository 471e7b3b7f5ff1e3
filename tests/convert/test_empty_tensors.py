"""Converted models give the answers of Caffe2 (torch 1.10.2) for empty tensors."""

import numpy as np
import pytest

from support.converting import check_agreement, noise, run_session, session_of, small_model
from support.op_nets import op, stored

LARGEST = np.finfo(np.float32).max


def on_an_empty_batch(*ops, init=()):
    model = small_model(*ops, init=init, x=(2, 3, 4))
    converted, empty = model.convert(), {"x": noise(0, 3, 4)}
    check_agreement(model, converted, {"x": noise(2, 3, 4)}, empty)
    return run_session(session_of(converted), empty)["y"]


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize(
    "shape, expected",
    [([0, -1], (0, 0)), ([0, 0, -1, 2], (0, 0, 0, 2)), ([-1, 12], (0, 12)), ([0, 12], (0, 12))],
)
def test_reshape(shape, expected, is_input):
    reshape = (
        op("Reshape", "x s", "y old") if is_input else op("Reshape", "x", "y old", shape=shape)
    )
    assert on_an_empty_batch(reshape, init=[stored("s", shape)]).shape == expected


@pytest.mark.parametrize(
    "type, args, expected",
    [
        ("ReduceMax", {"axes": [0]}, -LARGEST),
        ("ReduceMin", {"axes": [0]}, LARGEST),
        ("ReduceMean", {"axes": [0]}, 0),
        ("ReduceFrontMax", {}, 0),
        ("ReduceFrontMean", {}, 0),
    ],
)
def test_reduction(type, args, expected):
    assert on_an_empty_batch(op(type, "x", "y", **args)).ravel().tolist() == [expected] * 12


def test_values_with_nothing_to_compare_are_not_called_verified():
    model = small_model(op("Scale", "x", "y", scale=2.0), x=(2, 3))
    report = model.convert(inputs={"x": noise(0, 3)}).report
    assert report.verification == "partly"
    assert [note.id for note in report.notes] == ["not_compared"]
