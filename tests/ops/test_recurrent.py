"""RecurrentNetwork and its cells."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from netrule.runtime import Runner
from support.op_nets import Net, op, program, run_op, stored

STEP = op("Add", "before x_t", "after")
X = np.arange(1, 7, dtype=np.float32).reshape(3, 2, 1)


def recurrence(step, inputs="x start", **args):
    args = {
        "step_net": step,
        "recurrent_states": ["states"],
        "initial_recurrent_state_ids": [1],
        "link_internal": ["before", "after", "x_t"],
        "link_external": ["states", "states", "x"],
        "link_offset": [0, 1, 0],
        "alias_src": ["states", "states"],
        "alias_dst": ["all", "last"],
        "alias_offset": [1, -1],
    } | args
    return op("RecurrentNetwork", inputs, "all last scratch", **args)


def run(net, start, x=X):
    return Runner(program(net), backend="numpy").run({"x": x, "start": np.float32(start)})


@pytest.mark.parametrize("spelling", [Net, str])
@pytest.mark.parametrize("start", [[10], [[10], [10]], [[[10], [10]]]])
def test_states_carry_from_step_to_step(spelling, start):
    results = run(recurrence(spelling(STEP)), start)
    np.testing.assert_array_equal(results["all"], X.cumsum(0) + 10, strict=True)
    assert results["last"].tolist() == [[[19], [22]]]


def test_a_window_sees_several_states():
    step = Net(op("ReduceSum", "before", "after", axes=[0]))
    net = recurrence(step, link_offset=[0, 2, 0], link_window=[2, 1, 1], alias_offset=[2, -1])
    assert run(net, np.ones((2, 2, 1)))["all"][:, 0, 0].tolist() == [2, 3, 5]


def test_a_step_that_overwrites_its_input_leaves_the_callers_array():
    x = X.copy()
    results = run(recurrence(Net(op("Negative", "x_t", "x_t") + STEP)), [0], x)
    assert results["last"].tolist() == [[[-9], [-12]]]
    np.testing.assert_array_equal(x, X)


def test_the_backward_net_need_not_be_runnable():
    net = recurrence(Net(STEP), backward_step_net=Net(op("AddGradient", "a", "b")))
    assert run(net, [0])["last"].tolist() == [[[9], [12]]]


def test_lengths_that_the_init_net_fills_are_still_an_input():
    step = Net(op("GRUUnit", "before x_t lengths timestep", "after"))
    net = program(recurrence(step, "x start lengths"), init=[stored("lengths", [3, 3])])
    assert "lengths" in net.inputs


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"link_offset": [0, 2, 0]}, 'link "after" reaches outside "states"'),
        ({"link_offset": [0, 1]}, "differ in length"),
        ({"initial_recurrent_state_ids": [2]}, "starts from input 2"),
        ({"alias_offset": [1, 9]}, "starts at step 9"),
        ({"step_net": Net(op("Concat", "before x_t", "after sizes"))}, '"states" holds'),
    ],
)
def test_bad_links_are_named(args, message):
    with pytest.raises(NetruleError, match=message):
        run(recurrence(Net(STEP), **args), [0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("drop", [False, True])
def test_lstm_unit(drop):
    inputs = [[[5.0], [6.0]]], [[[1.0], [2.0]]], [[[0.1, 0.2, 0.3, 0.4]] * 2]
    timing = np.int32([3, 2]), np.int32([2])
    hidden, cell = run_op(
        "LSTMUnit", *inputs, *timing, outputs=2, forget_bias=1.0, drop_states=drop
    )
    expected = sigmoid(1.2) + sigmoid(0.1) * np.tanh(0.4)
    assert cell.ravel() == pytest.approx([expected, 0 if drop else 2])
    assert hidden.ravel() == pytest.approx([sigmoid(0.3) * np.tanh(expected), 0 if drop else 6])


def test_gru_unit_without_lengths():
    y = run_op("GRUUnit", [[[2.0]]], [[[9.0, 0.5, 0.25]]], np.int32([7]), sequence_lengths=False)
    assert y.item() == pytest.approx(2 * sigmoid(0.5) + np.tanh(0.25) * sigmoid(-0.5))


def test_gates_must_suit_the_state():
    with pytest.raises(NetruleError, match=r"gates must have the shape \[1, 1, 3\]"):
        run_op("GRUUnit", [[[2.0]]], [[[1.0, 1.0]]], np.int32([1]), np.int32([0]))
