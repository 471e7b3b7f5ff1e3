"""Feeding, fetching, state and errors, which are the same on both backends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netrule.errors import NetruleError
from netrule.graph.tensors import TensorType
from netrule.runtime import Runner, register_kernel, unrunnable_ops
from netrule.runtime.onednn.library import ISA_AVX512, load_library
from runtime.building import both_backends, needs_onednn, normal, program
from support.op_nets import Net, op

W, B, X = normal(3, 4), normal(3), normal(2, 4)
H = X @ W.T + B


def layer(**options):
    ops = op("FC", "x w b", "h"), op("Relu", "h", "y")
    return program(*ops, outputs="y", **{"weights": {"w": W, "b": B}} | options)


def refusal(runner, *arguments):
    with pytest.raises(NetruleError) as caught:
        runner.run(*arguments)
    return str(caught.value)


@both_backends
def test_any_blob_can_be_fetched_and_only_its_ops_run(backend):
    runner = Runner(layer(), backend=backend)
    results = runner.run({"x": X}, ["h", "w", "x"])
    assert_allclose(results["h"], H, atol=1e-5)
    assert_array_equal(results["w"], W)
    assert not np.shares_memory(results["x"], X)
    assert [row.type for row in runner.plan()] == ["FC"]
    assert runner.run({}, ["b"]).keys() == {"b"}


@both_backends
def test_a_fed_weight_counts_for_that_run_only(backend):
    runner = Runner(layer(), backend=backend)
    for scale in (2, 3):
        assert_allclose(runner.run({"x": X, "w": W * scale}, ["h"])["h"], (H - B) * scale + B, 1e-4)
    assert_allclose(runner.run({"x": X}, ["h"])["h"], H, atol=1e-5)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@both_backends
@pytest.mark.parametrize(
    "dress",
    [
        *(np.float64, np.asfortranarray, np.ndarray.tolist, unaligned),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
def test_arrays_as_people_have_them(backend, dress):
    result = Runner(layer(), backend=backend).run({"x": dress(X)})["y"]
    assert_allclose(result, np.maximum(H, 0), atol=1e-5, strict=True)
    assert result.flags.c_contiguous and result.flags.writeable


def test_a_declared_element_type_converts_what_fits():
    net = program(op("Copy", "x", "y"), declared={"x": TensorType("uint8", (2,))})
    assert Runner(net).run({"x": [1, 255]})["y"].dtype == np.uint8
    assert 'input "x" must be uint8' in refusal(Runner(net), {"x": [1, 256]})


@pytest.mark.parametrize("value", [[[1], [1, 2]], 1j, None, {}])
def test_what_is_no_tensor_is_named(value):
    assert 'error[bad_input]: input "x"' in refusal(Runner(layer()), {"x": value})


def test_unknown_names_get_suggestions():
    runner = Runner(program(op("Relu", "data", "prob")))
    message = refusal(runner, {"dta": X})
    assert 'did you mean "data"?' in message and "folded it away" in message
    assert "name each array" in refusal(runner, {"arr_0": X})
    assert "the net computes that blob" in refusal(runner, {"prob": X})
    assert 'did you mean "prob"?' in refusal(runner, {"data": X}, ["probs"])


def test_an_input_that_nothing_reads_may_be_left_out_or_fed_under_a_name_scope():
    runner = Runner(program(op("Relu", "x", "y"), 'external_input: "label"'))
    for extra in ({}, {"label": 1}, {"train/label": 1}):
        assert_array_equal(runner.run({"x": X, **extra})["y"], np.maximum(X, 0))
    assert "unknown_input" in refusal(runner, {"x": X, "train/x": X})


def test_everything_missing_is_named_at_once():
    message = refusal(Runner(layer(weights={}, declared={"x": TensorType("float32", (1, 4))})), {})
    assert 'input "x", of type float32[1, 4], was not given' in message
    assert 'weights have no value: "w", "b"' in message


@both_backends
def test_a_misshapen_input_is_named_with_what_was_expected(backend):
    runner = Runner(layer(declared={"x": TensorType("float32", (1, 4))}), backend=backend)
    message = refusal(runner, {"x": normal(2, 5)})
    assert 'input "x" must be float32[1, 4]' in message
    assert runner.run({"x": X})["y"].shape == (2, 3)
    message = refusal(Runner(layer(), backend=backend), {"x": normal(2, 5)})
    assert message.startswith("<net>: error[op_failed]: op 0 (FC): ")
    assert 'input "x" is float32[2, 5]' in message


def test_a_placeholder_is_used_and_reported():
    runner = Runner(program(op("Relu", "data", "y"), weights={"data": X}))
    assert_array_equal(runner.run({})["y"], np.maximum(X, 0))
    assert any('"data" was not given' in note for note in runner.notes)
    runner.run({"data": X})
    assert not any("data" in note for note in runner.notes)


@both_backends
def test_random_fills_run_once_and_are_reported(backend):
    init = [
        op("XavierFill", "", "w", shape=[3, 4]),
        op("ConstantFill", "", "b", shape=[3]),
        op("Mystery", "", "unused"),
    ]
    runner = Runner(layer(init=init), backend=backend)
    first = runner.run({"x": X}, ["h"])["h"]
    assert runner.notes[-1] == 'untrained weights, which the init net fills at random: "w"'
    assert_allclose(first, X @ runner.run({}, ["w"])["w"].T, atol=1e-5)


def test_a_seed_makes_random_ops_repeatable():
    seeded = program(
        op("GaussianFill", "", "y", shape=[8], extra="device_option { random_seed: 7 }")
    )
    assert_array_equal(Runner(seeded).run({})["y"], Runner(seeded).run({})["y"])
    runner = Runner(program(op("GaussianFill", "", "y", shape=[8])))
    assert (runner.run({})["y"] != runner.run({})["y"]).any()


@both_backends
def test_a_weight_that_the_net_updates_persists_unless_fed(backend):
    ops = op("Add", "x total", "total", broadcast=1), op("Relu", "total", "y")
    runner = Runner(program(*ops, weights={"total": np.ones(2, "f")}), backend=backend)
    x = np.full(2, 2, "f")
    assert runner.run({"x": x})["y"].tolist() == [3, 3]
    runner.run({"x": x}, ["total"])["total"][:] = 0
    assert runner.run({"x": x})["y"].tolist() == [7, 7]
    assert runner.run({"x": x, "total": x})["y"].tolist() == [4, 4]


def test_ops_that_cannot_run_are_listed_at_once():
    branch = Net(op("Inner", "x", "z"))
    ops = op("Odd", "x", "a"), op("Odd", "a", "b"), op("Relu", "a b", "c")
    net = program(*ops, op("If", "flag", "", then_net=branch))
    lines = [diagnostic.message for diagnostic in unrunnable_ops(net)]
    assert lines[0].startswith("op 0 (Odd) and 1 more like it cannot run")
    assert lines[1].startswith("op 2 (Relu) cannot run")
    assert lines[2].startswith("op 0 (Inner) in then_net of op 3 (If) cannot run")
    assert all(line in refusal(Runner(net), {"x": X, "flag": True}) for line in lines)


@both_backends
def test_a_registered_kernel_gets_its_own_inputs_and_declared_arguments(backend):
    def shift(x: OnlyForTypeChecking, by=0.0):  # noqa: F821
        x += by
        return x, x.sum()

    register_kernel("ShiftInPlace", shift)
    ops = (
        op("Relu", "x", "h"),
        op("ShiftInPlace", "h", "s n", by=2.0, other=1),
        op("Sub", "s h", "y"),
    )
    results = Runner(program(*ops), backend=backend).run({"x": X}, ["y", "n"])
    assert_allclose(results["y"], np.full_like(X, 2), 1e-6)
    assert results["n"].shape == ()


def test_a_failing_kernel_is_named():
    register_kernel("Faulty", lambda x: x[99])
    assert "op 0 (Faulty): IndexError" in refusal(Runner(program(op("Faulty", "x", "y"))), {"x": X})


@both_backends
def test_a_branch_that_did_not_run_leaves_its_blobs_unset(backend):
    branch = op("If", "flag", "", then_net=Net(op("FC", "h w b", "z")))
    net = program(op("Abs", "x", "h"), branch, op("Relu", "z", "y"), weights={"w": W, "b": B})
    runner = Runner(net, backend=backend)
    assert 'left "z" unset' in refusal(runner, {"x": X, "flag": False}, ["z"])
    assert 'reads "z", which is unset' in refusal(runner, {"x": X, "flag": False}, ["y"])
    for x in (X, X + 1):
        result = runner.run({"x": x, "flag": True}, ["z"])["z"]
        assert_allclose(result, abs(x) @ W.T + B, atol=1e-5)


@both_backends
def test_a_loop_keeps_what_only_its_own_nets_read(backend):
    body = Net(op("Add", "total step", "total") + op("Scale", "step", "step", scale=2.0))
    test = Net(op("LT", "total limit", "go"))
    loop = op("While", "go total step limit", "total step go", loop_net=body, cond_net=test)
    runner = Runner(program(op("Abs", "x", "total"), op("Abs", "x", "step"), loop), backend=backend)
    one = np.ones(1, "f")
    results = runner.run({"x": one, "limit": one * 10, "go": [True]}, ["total"])
    assert results["total"].tolist() == [16]


@pytest.mark.parametrize("option", [{"backend": "gpu"}, {"precision": "f16"}, {"threads": 0}])
def test_bad_options_are_refused(option):
    with pytest.raises(NetruleError, match="bad_option"):
        Runner(layer(), **option)


def test_bf16_is_refused_where_nothing_would_use_it(monkeypatch):
    with pytest.raises(NetruleError, match="not available: the NumPy backend was chosen"):
        Runner(layer(), backend="numpy", precision="bf16")
    monkeypatch.setenv("NETRULE_ONEDNN", "off")
    with pytest.raises(NetruleError, match="not available: NETRULE_ONEDNN turns oneDNN off"):
        Runner(layer(), precision="bf16")


@needs_onednn
def test_bf16_is_refused_on_a_processor_without_it(monkeypatch):
    monkeypatch.setattr(load_library(), "dnnl_get_effective_cpu_isa", lambda: ISA_AVX512)
    with pytest.raises(NetruleError, match="this processor lacks AVX-512 BF16"):
        Runner(layer(), precision="bf16")


def test_without_onednn_everything_runs_on_numpy_and_says_so(monkeypatch):
    monkeypatch.setenv("NETRULE_ONEDNN", "off")
    runner = Runner(layer())
    runner.run({"x": X})
    assert runner.notes == ["NETRULE_ONEDNN turns oneDNN off, so every op runs on NumPy"]
    assert {row.backend for row in runner.plan()} == {"numpy"}


def test_a_library_that_is_named_must_load(monkeypatch, tmp_path):
    monkeypatch.setenv("NETRULE_ONEDNN", str(tmp_path / "libdnnl.so"))
    with pytest.raises(NetruleError, match="NETRULE_ONEDNN must name version 3"):
        Runner(layer())
