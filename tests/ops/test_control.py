"""If, While, Do and their scopes."""

import numpy as np
import pytest

from netrule.errors import NetruleError
from netrule.ops.families import control
from netrule.runtime import Runner
from support.op_nets import Net, op, program, run_op

X = np.array([1, -2], np.float32)


def run(*ops, output="y", **inputs):
    return Runner(program(*ops), backend="numpy").run(inputs, [output])[output].tolist()


@pytest.mark.parametrize(("condition", "expected"), [(True, [1, 0]), (False, [-1, 2])])
def test_if_runs_one_branch(condition, expected):
    nets = {"then_net": Net(op("Relu", "x", "y")), "else_net": Net(op("Negative", "x", "y"))}
    assert run(op("If", "c", "", **nets), c=np.array(condition), x=X) == expected


def test_if_without_else_leaves_the_old_value():
    branch = op("If", "c", "y", then_net=Net(op("Relu", "x", "y")))
    assert run(op("Copy", "x", "y"), branch, c=np.array([False]), x=X) == [1, -2]


@pytest.mark.parametrize("condition", [np.array([True, True]), np.array(1, np.int32)])
def test_a_condition_is_one_bool(condition):
    with pytest.raises(NetruleError, match='condition "c" must be one bool'):
        run(op("If", "c", "y", then_net=Net(op("Relu", "x", "y"))), c=condition, x=X)


def doubling(limit):
    nets = {
        "cond_net": Net(op("LT", "y limit", "c")),
        "loop_net": Net(op("Scale", "y", "y", scale=2.0)),
    }
    inputs = {"x": np.ones(1, np.float32), "limit": np.float32([limit]), "c": np.array([False])}
    return run(op("Copy", "x", "y"), op("While", "c", "", **nets), **inputs)


@pytest.mark.parametrize(("limit", "expected"), [(0, 1), (100, 128)])
def test_while_tests_before_each_iteration(limit, expected):
    assert doubling(limit) == [expected]


def test_while_stops_at_the_limit_of_iterations(monkeypatch):
    monkeypatch.setattr(control, "MAX_ITERATIONS", 7)
    assert doubling(128) == [128]
    with pytest.raises(NetruleError, match='"c" still holds after 7 iterations'):
        doubling(129)


def do(net, **args):
    bindings = {"inner_blobs": ["a", "b"], "outer_blobs_idx": [0, 1]}
    return op("Do", "x scope", "y scope", net=Net(net), **bindings | args)


def test_do_keeps_its_own_names():
    ops = op("CreateScope", "", "scope"), do(op("Negative", "a", "x") + op("Relu", "x", "b"))
    assert run(*ops, op("Add", "x y", "z"), output="z", x=X) == [1, 0]


def test_a_reused_scope_has_what_the_last_do_left():
    first = do(op("Sqr", "a", "kept") + op("Copy", "a", "b"))
    second = op("Add", "a kept", "b")
    start = op("CreateScope", "", "scope")
    assert run(start, first, do(second, reuse_workspace=True), x=X) == [2, 2]
    with pytest.raises(NetruleError, match='"kept"'):
        run(start, first, do(second), x=X)


def test_has_scope_once_a_do_has_run():
    start, ask = op("CreateScope", "", "scope"), op("HasScope", "scope", "used")
    assert run(start, ask, output="used") is False
    assert run(start, do(op("Relu", "a", "b")), ask, output="used", x=X) is True


@pytest.mark.parametrize("indices", [[0], [0, 2], [0, -1], [0, 0]])
def test_do_refuses_bad_bindings(indices):
    with pytest.raises(NetruleError, match="inner blob"):
        run(op("CreateScope", "", "scope"), do(op("Relu", "a", "b"), outer_blobs_idx=indices), x=X)


@pytest.mark.parametrize(("shape", "expected"), [((0, 4), True), ((), False), ((2,), False)])
def test_is_empty(shape, expected):
    np.testing.assert_array_equal(run_op("IsEmpty", np.zeros(shape)), expected, strict=True)
