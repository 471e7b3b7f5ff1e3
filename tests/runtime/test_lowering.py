"""Fused ops give the answers of the ops that they stand for, and overwrite nothing in use."""

from random import Random

import numpy as np
import pytest

import netrule
from netrule.rewrite.lowering import lower
from netrule.runtime import Runner
from runtime.building import assert_close, init_bytes, needs_onednn, net_bytes, normal, outcome
from runtime.random_nets import CASES, image, mixed_net
from support.op_nets import op

X = normal(2, 4, 5, 5)
WEIGHTS = {
    "w": normal(4, 4, 3, 3) / 4,
    "b": normal(4),
    "v": abs(normal(4)) + 0.5,
    "full": normal(2, 4, 5, 5, seed=1),
    "column": normal(4, 1, 1),
    "wide": normal(3, 2, 4, 5, 5),
    "fc": normal(4, 100) / 4,
}
CONV = op("Conv", "x w b", "t", kernel=3, pad=1)
NORM = op("SpatialBN", "t b b b v", "t", is_test=1)
RELU = op("Relu", "t", "y")

FUSED = {
    "conv, norm, relu": [CONV, NORM, RELU],
    "leaky relu": [CONV, op("LeakyRelu", "t", "y", alpha=0.2)],
    "clip": [CONV, op("Clip", "t", "y", min=-0.5, max=0.5)],
    "clip on one side": [CONV, op("Clip", "t", "y", max=0.5)],
    "sum with the input": [CONV, op("Sum", "x t", "t"), RELU],
    "sum with a weight": [CONV, op("Sum", "t full", "y")],
    "add a smaller tensor": [CONV, op("Add", "t column", "t"), RELU],
    "add a larger tensor": [CONV, op("Add", "t wide", "t"), RELU],
    "fc": [op("FC", "x fc b", "t"), op("Sigmoid", "t", "y")],
    "sum, relu": [op("Sum", "x full", "t"), RELU],
    "affine, relu": [op("AffineChannel", "x b v", "t"), RELU],
    "norm, relu": [op("SpatialBN", "x b b b v", "t", is_test=1), RELU],
}


def load(ops, outputs="y", weights=WEIGHTS):
    return netrule.load(net_bytes(ops, outputs), init_bytes(weights))


def agreeing_runner(model, inputs, outputs=None):
    runner, expected = model.compile(), model.compile(backend="numpy").run(inputs, outputs)
    for _ in range(2):
        assert_close(runner.run(inputs, outputs), expected)
    return runner


@needs_onednn
@pytest.mark.parametrize("case", FUSED)
def test_fused_on_onednn(case):
    x = X.copy()
    first, *rest = agreeing_runner(load(FUSED[case]), {"x": x}).plan()
    assert (first.backend, first.fused_into) == ("onednn", None)
    assert [row.fused_into for row in rest] == [0] * (len(FUSED[case]) - 1)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("case", FUSED)
def test_a_fused_op_falls_back_alone(case):
    model = load(FUSED[case])
    lowered = lower(model.graph, (), ())
    assert [op.kind[:5] for op in lowered.ops] == ["Fused"]
    expected = model.compile(backend="numpy").run({"x": X})
    assert_close(Runner(lowered, backend="numpy").run({"x": X}), expected)


@pytest.mark.parametrize(
    "ops",
    [
        [op("Conv", "x w", "t", kernel=3, pad=1), op("Add", "t x", "y", broadcast=1)],
        [op("Add", "x b", "t", broadcast=1, axis=1), RELU],
        [CONV, op("Sum", "t t", "y")],
        [CONV, op("Sum", "t x x", "t"), RELU],
        [CONV, op("Relu", "t", "r"), op("Mul", "r t", "y")],
        [op("SpatialBN", "x b b b v", "t b v mean var"), RELU],
    ],
    ids=["legacy add", "legacy add, relu", "twice", "three terms", "second reader", "training"],
)
def test_near_misses_are_not_fused(ops):
    lowered = lower(load(ops).graph, (), ())
    assert [op.kind for op in lowered.ops if op.kind.startswith("Fused")] == []
    assert len(lowered.ops) == len(ops)


@pytest.mark.parametrize(
    ("after", "fetched"),
    [([], ["y", "a"]), ([op("Mul", "y a", "y")], ["y"]), ([op("Mul", "y view", "y")], ["y"])],
)
def test_a_fused_sum_spares_an_addend_that_is_still_needed(after, fetched):
    addend = [op("MaxPool", "x", "a", kernel=1), op("Alias", "a", "view")]
    agreeing_runner(load([*addend, CONV, op("Sum", "t a", "y"), *after]), {"x": X}, fetched)


def test_a_fused_sum_spares_an_addend_that_its_convolution_reads():
    agreeing_runner(
        load([op("MaxPool", "x", "x", kernel=1), *FUSED["sum with the input"]]), {"x": X}
    )


def test_a_fetched_or_fed_blob_is_not_folded_away():
    model = load([CONV, op("SpatialBN", "t b b b v", "n", is_test=1), op("Relu", "n", "y")])
    agreeing_runner(model, {"x": X}, ["t", "n", "y"])
    agreeing_runner(model, {"x": X, "v": WEIGHTS["v"] * 3})


@pytest.mark.parametrize(
    ("ops", "culprit"),
    [
        ([CONV, op("Sum", "t column", "t"), RELU], "op 1 (Sum)"),
        ([CONV, op("SpatialBN", "t b b fc v", "t", is_test=1), RELU], "op 1 (SpatialBN)"),
        ([op("Conv", "x w b", "t", kernel=3, group=2), NORM, RELU], "op 0 (Conv)"),
    ],
)
def test_an_error_names_the_models_own_op(ops, culprit):
    auto, numpy = (outcome(load(ops).compile(backend=b), {"x": X}) for b in ("auto", "numpy"))
    assert auto == numpy and culprit in auto


def test_random_nets_agree_once_lowered():
    for seed in range(CASES // 2):
        random = Random(seed)
        ops, values = mixed_net(random)
        x = values.pop("x")
        agreeing_runner(load(ops, weights=values), {"x": x})


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("stride", [2, 3])
def test_moved_strides_and_pools_keep_the_results_and_every_row_of_the_plan(layout, stride):
    ops = [
        op("Conv", "x w b", "h", kernel=3, pad=1, order=layout),
        op("Relu", "h", "h"),
        op("Conv", "h v b", "t", kernel=1, order=layout),
        op("Sum", "t x", "t"),
        op("Relu", "t", "t"),
        op("Conv", "t v", "y", kernel=1, stride=stride, order=layout),
        op("Conv", "t v b", "u", kernel=1, stride=stride, order=layout),
        op("Conv", "x v b", "p", kernel=1, order=layout),
        op("AveragePool", "p", "p", kernel=3, stride=stride, legacy_pad=3, order=layout),
    ]
    filters = {name: normal(*image(layout, 4, 4, (k, k))) / 4 for name, k in (("w", 3), ("v", 1))}
    model = load(ops, "y u p", filters | {"b": normal(4)})
    lowered = lower(model.graph, (), ()).ops
    assert [op.args["strides"] for op in lowered if op.kind == "FusedConv"] == [(stride, stride)]
    assert [op.kind for op in lowered[-2:]] == ["AveragePool", "Conv"]
    runner, reference = model.compile(), model.compile(backend="numpy")
    for batch, sizes in ((1, (3, 3)), (2, (7, 8)), (0, (4, 5)), (3, (12, 5))):
        inputs = {"x": normal(*image(layout, batch, 4, sizes))}
        assert_close(runner.run(inputs), reference.run(inputs))
        assert [row.position for row in runner.plan()] == list(range(len(ops)))
