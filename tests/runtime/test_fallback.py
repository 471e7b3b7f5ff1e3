"""oneDNN and NumPy in one run: hand-offs, changing shapes, threads and memory."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from netrule.runtime import Runner
from runtime.building import (
    assert_close,
    backends,
    needs_onednn,
    normal,
    program,
    run_on_both,
)
from support.op_nets import op

pytestmark = needs_onednn

WEIGHTS = {"w": normal(16, 16, 3, 3) / 12}
X = normal(1, 16, 6, 5)


def conv(x, y):
    return op("Conv", f"{x} w", y, kernel=3, pad=1)


def sandwich():
    ops = conv("x", "h"), op("Sin", "h", "h"), conv("h", "y"), op("Relu", "y", "y")
    return program(*ops, weights=WEIGHTS)


def test_the_plan_gives_each_op_its_backend_reason_and_time():
    runner = run_on_both(sandwich(), {"x": X})
    assert backends(runner) == ["onednn", "numpy", "onednn", "onednn"]
    first, second, *_ = runner.plan()
    assert first.implementation and not first.reason and first.seconds is None
    assert second.reason == "oneDNN has no primitive for Sin"
    runner.run({"x": X}, profile=True)
    assert all(row.seconds > 0 for row in runner.plan())


@pytest.mark.parametrize(
    ("x", "reason"),
    [(np.float32(2), "0-d"), (np.zeros((0, 3), "f"), "empty"), (np.arange(3), "int64")],
)
def test_what_onednn_cannot_hold_stays_on_numpy(x, reason):
    (row,) = run_on_both(program(op("Add", "x x", "y")), {"x": x}).plan()
    assert row.backend == "numpy" and reason in row.reason


def test_inputs_and_earlier_results_never_change():
    runner = Runner(program(op("Relu", "x", "x"), op("Reshape", "x", "y old", shape=[-1])))
    x = X.copy()
    first = runner.run({"x": x}, ["x", "y"])
    first["x"][:] = 7
    runner.run({"x": -X}, ["x", "y"])
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(first["y"], np.maximum(X, 0).ravel())


@pytest.mark.parametrize("view", ["Cast", "Copy"])
def test_a_view_outlives_the_reuse_of_its_buffer(view):
    ops = conv("x", "h"), op(view, "h", "v"), op("Relu", "h", "h"), conv("h", "g"), conv("g", "k")
    run_on_both(program(*ops, op("Sub", "k v", "y"), weights=WEIGHTS), {"x": X})


def test_shapes_that_depend_on_data():
    ops = op("Relu", "x", "h"), op("Slice", "h starts ends", "kept"), conv("kept", "g")
    net = program(*ops, op("Concat", "g h", "y n", axis=0), outputs="y", weights=WEIGHTS)
    runner, reference, x = Runner(net), Runner(net, backend="numpy"), normal(12, 16, 4, 4)
    for count in [*range(13), 3, 0, 12]:
        inputs = {"x": x, "starts": np.array([0]), "ends": np.array([count])}
        assert_close(runner.run(inputs), reference.run(inputs))
        assert backends(runner)[2] == ("onednn" if count else "numpy")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["x", "w"])
def test_nan_and_infinity_are_not_hidden(bad, where):
    values = {"x": X.copy(), "w": WEIGHTS["w"].copy()}
    values[where].flat[:2] = bad, -bad
    ops = conv("x", "h"), op("Relu", "h", "h"), op("MaxPool", "h", "y", kernel=2)
    runner = run_on_both(program(*ops, weights={"w": values["w"]}), {"x": values["x"]})
    assert np.isnan(runner.run({"x": values["x"]})["y"]).any()
    assert "NaN or infinity" in runner.notes[-1]


def test_nan_from_inside_the_net_is_not_hidden():
    runner = Runner(program(op("Log", "x", "h"), op("Relu", "h", "y")))
    assert np.isnan(runner.run({"x": X})["y"][X < 0]).all()
    runner.run({"x": abs(X)})
    assert backends(runner) == ["numpy", "onednn"] and not runner.notes


def test_weights_are_read_once_for_all_shapes():
    net, loads = sandwich(), []
    ((blob, tensor),) = net.tensors.items()
    counted = tensor._replace(load=lambda: loads.append(1) or tensor.load())
    runner = Runner(replace(net, tensors={blob: counted}))
    for size in range(1, 20):
        runner.run({"x": normal(size % 3 + 1, 16, size, size)})
    assert len(loads) == 1


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_one_runner_serves_several_threads(threads):
    runner, reference = Runner(sandwich(), threads=threads), Runner(sandwich(), backend="numpy")
    inputs = [{"x": normal(1, 16, 4 + seed % 3 * 20, 25, seed=seed)} for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for result, fed in zip(pool.map(runner.run, inputs), inputs, strict=True):
            assert_close(result, reference.run(fed))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run():
    runner, inputs = Runner(sandwich(), threads=2), {"x": normal(2, 16, 40, 40)}
    expected = runner.run(inputs)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(runner.run(inputs), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def growth_in_megabytes():
    runner = Runner(sandwich(), threads=1)

    def run_shapes(heights):
        for height in heights:
            for width in range(30, 50):
                runner.run({"x": np.ones((1, 16, height, width), "f")})

    run_shapes(range(60, 55, -1))
    settled = resident_megabytes()
    run_shapes(range(55, 45, -1))
    for _ in range(1000):
        runner.run({"x": np.ones((1, 16, 32, 32), "f")})
    return resident_megabytes() - settled


def test_memory_is_flat_over_runs_and_shapes():
    # In a process of its own: here, what earlier tests left in the heap moves the figure.
    code = "from runtime.test_fallback import growth_in_megabytes as f; print(f())"
    tests = Path(__file__).parents[1]
    assert float(subprocess.check_output([sys.executable, "-c", code], cwd=tests)) < 10
