"""A batch that is run a few samples at a time gives the results of the whole."""

from itertools import combinations
from random import Random

import numpy as np
import pytest

import netrule
from netrule.runtime import Runner, batching, samples
from runtime.building import (
    assert_close,
    init_bytes,
    needs_onednn,
    net_bytes,
    normal,
    program,
    run_on_both,
)
from runtime.random_nets import CASES, mixed_net
from support.op_nets import op

pytestmark = needs_onednn

CONV = op("Conv", "x w", "t", kernel=1)
WEIGHTS = {"w": normal(4, 4, 1, 1), "each": normal(4, 4, 4, 4)}


@pytest.fixture
def divisions(monkeypatch):
    """Make tiny nets divide wherever they can, and list the divisions."""
    made = []

    def divide(*arguments):
        made.append(division := samples.divide(*arguments))
        return division

    monkeypatch.setattr(batching, "divide", divide)
    monkeypatch.setattr(batching, "_LEAST_IMAGE_BYTES", 0)
    monkeypatch.setattr(samples, "CACHE_BYTES", 1200)
    monkeypatch.setattr(samples, "_HAND_OVER_PASSES", 0)
    monkeypatch.setattr(samples, "_weight_bytes", lambda weight: 0)
    return made


def test_random_nets(divisions):
    for seed in range(CASES):
        random = Random(seed)
        ops, values = mixed_net(random)
        x, written = values.pop("x"), sorted(program(*ops).final.keys() - {"y"})
        outputs = " ".join(["y", *random.sample(written, random.randint(0, len(written)))])
        run_on_both(program(*ops, outputs=outputs, weights=values), {"x": x})
    assert sum(division is not None for division in divisions) > CASES // 4


@pytest.mark.parametrize(
    "mixing",
    [
        op("Softmax", "t", "y", axis=0),
        op("Add", "t each", "y"),
        op("Conv", "t t", "y", kernel=4),
        op("Transpose", "t", "y", axes=[1, 0, 2, 3]),
        op("ReduceMean", "t", "y", axes=[0]),
        op("Concat", "t t", "y sizes", axis=0),
        op("Reshape", "t", "y old", shape=[4, -1]),
    ],
)
def test_the_division_ends_where_samples_mix(mixing, divisions):
    run_on_both(program(CONV, mixing, outputs="y", weights=WEIGHTS), {"x": normal(4, 4, 4, 4)})
    assert [op.type for op in divisions[0].head] == ["Conv"]


def test_any_batch_in_any_order_with_one_row_of_the_plan_for_each_op(divisions):
    ops = [CONV, op("Relu", "t", "t"), op("MaxPool", "t", "p", kernel=2), op("Softmax", "p", "y")]
    net = program(*ops, outputs="y t x", weights=WEIGHTS)
    runner, reference = Runner(net), Runner(net, backend="numpy")
    for batch in (7, 1, 0, 16, 7, 2, 5):
        inputs = {"x": normal(batch, 4, 4, 4)}
        assert_close(runner.run(inputs, profile=True), reference.run(inputs))
        assert [row.position for row in runner.plan() if row.seconds] == [0, 1, 2, 3]
    assert any(divisions)


def test_nan_in_a_late_sample_is_not_hidden(divisions):
    x = normal(8, 4, 4, 4)
    x[7, 0, 0, 0] = np.nan
    runner = run_on_both(program(CONV, op("Relu", "t", "y"), weights=WEIGHTS), {"x": x})
    assert any(divisions) and "NaN" in runner.notes[0]


def test_large_images_are_divided_until_they_have_shrunk(monkeypatch):
    made = []
    monkeypatch.setattr(batching, "divide", lambda *a: made.append(samples.divide(*a)) or made[-1])
    ops = [
        op("Conv", "x w", "t", kernel=3, pad=1),
        op("MaxPool", "t", "p", kernel=8, stride=8),
        op("FC", "p fc b", "y"),
    ]
    weights = {"w": normal(64, 3, 3, 3) / 5, "fc": normal(64, 64 * 144) / 96, "b": normal(64)}
    model, inputs = (
        netrule.load(net_bytes(ops, "y"), init_bytes(weights)),
        {"x": normal(5, 3, 96, 96)},
    )
    assert_close(model.compile().run(inputs), model.compile(backend="numpy").run(inputs))
    assert [op.type for op in made[0].head] == ["Conv", "MaxPool"]


@pytest.mark.parametrize("batch", [1, 4])
def test_no_two_results_share_memory_in_one_run_or_in_several(divisions, batch):
    ops = [CONV, op("Alias", "t", "u"), op("Softmax", "t", "y", axis=0), op("Alias", "y", "z")]
    runner = Runner(program(*ops, outputs="t u y z", weights=WEIGHTS))
    results = [a for _ in range(2) for a in runner.run({"x": normal(batch, 4, 4, 4)}).values()]
    assert all(array.flags.c_contiguous for array in results)
    assert not any(np.shares_memory(a, b) for a, b in combinations(results, 2))
    assert any(divisions) == (batch > 1)
