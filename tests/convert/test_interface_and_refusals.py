"""What a converted model keeps, what is refused, and users' own rules."""

import numpy as np
import onnx
import pytest

import netrule
from netrule import NetruleError
from support.command_line import netrule_command
from support.converting import check_agreement, noise, run_session, session_of, small_model
from support.op_nets import op, stored

CONV = op("Conv", "data w", "y", kernel=3)
FILTER = stored("w", noise(2, 3, 3, 3))
MISH = """
signature y = Mish(x, gain=1.0): pure
rewrite mish_to_onnx:
  match op: y = Mish(x)
  into  soft = Softplus(x), gate = onnx.Tanh(soft), t = Mul(x, gate), y = Scale(t, scale=op.gain)
"""


def shapes(converted):
    return {port.name: port.shape for port in session_of(converted).get_inputs()}


def problems(model, **options):
    with pytest.raises(NetruleError) as caught:
        model.convert(**options)
    return [(each.id, each.message) for each in caught.value.diagnostics]


def rule_file(tmp_path, text):
    (path := tmp_path / "own.rules").write_text(text)
    return path


def test_only_sizes_that_the_net_demands_are_fixed():
    converted = small_model(CONV, init=[FILTER]).convert()
    assert shapes(converted) == {"data": ["N", 3, "data_2", "data_3"]}
    assert [note.id for note in converted.report.notes] == ["inferred_input"]


def test_declared_sizes_are_kept_but_for_the_batch():
    converted = small_model(CONV, init=[FILTER], data=(1, 3, 8, None)).convert()
    assert shapes(converted) == {"data": ["N", 3, 8, "data_3"]}
    assert not converted.report.notes


def test_values_give_a_rank_and_no_sizes():
    converted = small_model(op("Relu", "x", "y")).convert(inputs={"x": noise(2, 3, 4)})
    assert shapes(converted) == {"x": ["N", "x_1", "x_2"]}


def test_a_batch_that_the_net_fixes_is_stated():
    model = small_model(op("Reshape", "x", "y old", shape=[2, 6]), x=(2, 2, 3))
    assert shapes(model.convert()) == {"x": [2, 2, 3]}


@pytest.mark.parametrize(
    "placeholder", [op("ConstantFill", "", "data", shape=[1]), stored("data", noise(1, 3, 4, 4))]
)
def test_a_placeholder_becomes_an_input(placeholder):
    model = small_model(CONV, init=[placeholder, FILTER])
    converted = model.convert()
    assert [tensor.name for tensor in converted.to_proto().graph.initializer] == ["w"]
    check_agreement(model, converted, {"data": noise(2, 3, 6, 7)})


def test_reused_names_and_devices():
    model = small_model(
        op("Scale", "x", "x", "device_option { device_type: 1 }", scale=2.0),
        op("Tanh", "x", "y"),
        op("Relu", "y", "y"),
        op("Add", "y x", "y"),
        x=(1, 3),
    )
    converted, x = model.convert(), noise(2, 3)
    assert (converted.inputs, converted.outputs) == (["x"], ["y"])
    actual = run_session(session_of(converted), {"x": x})["y"]
    np.testing.assert_allclose(actual, np.maximum(np.tanh(2 * x), 0) + 2 * x, 1e-5)


def test_an_output_cannot_share_an_inputs_name():
    converted = small_model(op("Relu", "x", "x"), outputs=["x"], x=(1, 3)).convert()
    assert (converted.inputs, converted.outputs) == (["x"], ["x_1"])
    assert [note.id for note in converted.report.notes] == ["renamed_output"]


def test_a_by_product_goes_only_if_it_is_undeclared_and_has_no_counterpart():
    ops = op("LRN", "x", "t scale", size=3, alpha=0.1), op("Reshape", "t", "y old", shape=[-1])
    converted = small_model(*ops, outputs=(), x=(1, 4, 2, 2)).convert()
    assert converted.outputs == ["y", "old"]
    assert [note.id for note in converted.report.notes] == ["dropped_output"]
    declared = small_model(*ops, outputs=["y", "scale"], x=(1, 4, 2, 2))
    assert [id for id, _ in problems(declared)] == ["unconvertible_op"]


def test_every_obstacle_is_listed_at_once():
    model = small_model(
        op("FC", "x w b", "a"),
        op("Mystery", "a", "c"),
        op("Dropout", "c", "d mask"),
        op("Mystery", "d", "e"),
        op("Add", "total e", "total"),
        op("MaxPool", "image", "y", kernel=1, stride=3, legacy_pad=2),
        init=[op("XavierFill", "", "w", shape=[2, 3]), stored("total", [1.0, 2.0])],
        outputs=["y", "total"],
        x=(1, 3),
    )
    found = "\n".join(f"{id}: {message}" for id, message in problems(model))
    for part in (
        'carried_state: the net leaves "total"',
        'missing_weight: nothing gives a value to "b"',
        'untrained_weight: the init net stores no values for "w": it runs XavierFill',
        "ops 1, 3 (Mystery): netrule does not know this op",
        "op 2 (Dropout): it is random",
        "op 5 (MaxPool)",
    ):
        assert part in found
    assert "(FC)" not in found


def test_an_op_that_no_output_needs_is_no_obstacle():
    model = small_model(op("LpNorm", "x", "norm"), op("Relu", "x", "y"), x=(1, 3))
    assert [node.op_type for node in model.convert().to_proto().graph.node] == ["Relu"]


def test_a_users_rule_for_their_own_op(tmp_path):
    ops = op("Mish", "x", "t", gain=2.0), op("Softmax", "t", "y")
    model, rules = small_model(*ops, x=(1, 2, 3)), rule_file(tmp_path, MISH)
    assert problems(model, rules=rules)[-1][0] == "cannot_verify"
    x = noise(4, 2, 3)
    actual = run_session(session_of(model.convert(rules, verify=False)), {"x": x})["y"]
    powers = np.exp(2 * x * np.tanh(np.log1p(np.exp(x))))
    np.testing.assert_allclose(actual, powers / powers.sum((1, 2), keepdims=True), 1e-4)


def test_an_output_gets_its_rank_from_onnx(tmp_path):
    text = MISH.partition("  into")[0] + "  into y = onnx.HardSwish(x)\n"
    model = small_model(op("Mish", "x", "y"), x=(1, 2, 3))
    converted = model.convert(rule_file(tmp_path, text), verify=False)
    assert session_of(converted).get_outputs()[0].shape == ["N", 2, 3]


def test_a_declared_op_is_never_taken_for_onnxs_of_that_name(tmp_path):
    rules = rule_file(tmp_path, "signature y = HardSwish(x): pure\n")
    model = small_model(op("HardSwish", "x", "y"), x=(1, 3))
    assert problems(model, rules=rules, verify=False)[0][0] == "unconvertible_op"


@pytest.mark.parametrize(
    "built, expected",
    [
        ("onnx.Softplus(x)", 'wrong_result converting changes the results: "y", from op 0 (Cbrt)'),
        ("onnx.Elu(x, alpa=1.0)", 'has no attribute "alpa"; did you mean "alpha"?'),
        ("onnx.Mish(x)", "opset 17 has no Mish"),
        ("onnx.Add(x, [1])", "invalid_onnx"),
    ],
)
def test_a_wrong_rule_is_caught(tmp_path, built, expected):
    rules = rule_file(tmp_path, f"rewrite root:\n  match y = Cbrt(x)\n  into y = {built}\n")
    model = small_model(op("Cbrt", "x", "y"), x=(1, 3))
    assert expected in " ".join(problems(model, rules=rules)[0])


def test_the_command(tmp_path):
    small_model(CONV, init=[FILTER]).save(tmp_path / "net")
    out = tmp_path / "net.onnx"
    result = netrule_command("convert", tmp_path / "net", "-o", out, "--input", "data=1,3,5,5")
    assert (result.status, "verified: " in result.err) == (0, True)
    onnx.checker.check_model(out, full_check=True)
    check_agreement(netrule.load(tmp_path / "net"), netrule.load(out), {"data": noise(2, 3, 5, 5)})
    again = netrule_command("convert", out, "-o", tmp_path / "again.onnx")
    assert (again.status, "an ONNX model already" in again.err) == (2, True)


def test_a_refusal_writes_nothing(tmp_path):
    small_model(op("Mystery", "x", "y")).save(tmp_path / "net")
    result = netrule_command("convert", tmp_path / "net", "-o", tmp_path / "net.onnx")
    assert (result.status, "op 0 (Mystery)" in result.err) == (2, True)
    assert not (tmp_path / "net.onnx").exists()


def test_the_source_is_never_overwritten(tmp_path):
    (source := tmp_path / "net.onnx").write_text(op("Relu", "x", "y"))
    assert netrule_command("convert", source, "-o", source).status == 2
    assert source.read_text() == op("Relu", "x", "y")


@pytest.mark.parametrize("ops", ["", 'op { type: "Relu" input: "x" output: "y" }'])
def test_a_net_that_hands_its_input_through(tmp_path, ops):
    (path := tmp_path / "net.pbtxt").write_text(f'{ops} external_input: "x" external_output: "x"')
    model, x = netrule.load(path, inputs={"x": (2, 3)}), noise(2, 3)
    for result in (model.optimize(), model.convert(), model.convert().optimize()):
        assert result.report.ops_after == 0
        np.testing.assert_array_equal(result.compile().run({"x": x})["x"], x)
