"""What the engine does with users' rules, without the help of verification."""

import numpy as np
import pytest

import netrule
from build_example import tiny_resnet


def net(*lines, outputs):
    builder = netrule.NetBuilder()
    builder.input("x", (2, 2))
    for output, type, inputs, *args in lines:
        builder.op(type, inputs.split(), output, **(args[0] if args else {}))
    builder.output(*outputs)
    return builder.build()


def ops(model):
    return [(*op.output, op.type, " ".join(op.input)) for op in model.to_proto().op]


@pytest.fixture
def apply(tmp_path):
    def apply(model, text, verb="once"):
        (tmp_path / "own.rules").write_text(f"{text}\npack own:\n  {verb} mine\n")
        return model.optimize(tmp_path / "own.rules", verify=False)

    return apply


@pytest.mark.parametrize(
    "rule",
    [
        "match y = Relu(x)\n  into y = Alias(x)",
        "match y1 = Relu(p), y2 = Tanh(q)\n  into y1 = Relu(p), y2 = Tanh(q)",
        "match y1 = Relu(p), y2 = Relu(p)\n  into y1 = Relu(p), y2 = Copy(y1)",
    ],
)
def test_matches_that_names_cannot_hold_are_refused(apply, rule):
    model = net(("a", "Tanh", "x"), ("t", "Sigmoid", "x"), ("x", "Relu", "t"), outputs="xa")
    assert apply(model, f"rewrite mine:\n  {rule}").report.applied == {}


def test_a_built_op_with_effects_is_not_in_place_by_accident(apply):
    model = net(("a", "Tanh", "x"), ("a", "Relu", "a"), ("y", "Tanh", "a"), outputs="y")
    rule = "signature y = Tap(x): effect\nrewrite mine:\n  match y = Relu(x)\n  into y = Tap(x)"
    assert ops(apply(model, rule))[1] == ("a_1", "Tap", "a")


def test_a_name_that_a_nested_net_uses_is_not_given_backwards(apply):
    branch = netrule.NetBuilder()
    branch.op("Tanh", "x", "b")
    lines = ("a", "Relu", "x"), ("s", "Sigmoid", "a"), ([], "If", "c", {"then_net": branch})
    model = net(*lines, ("b", "Softmax", "s"), ("y", "Tanh", "b"), outputs="y")
    rule = "rewrite mine:\n  match a = Relu(_), b = Softmax(_)\n  into rename a like b"
    assert apply(model, rule).report.applied == {}


def test_a_new_op_takes_the_engine_of_the_matched_op_of_its_kind(apply):
    model = net(("t", "Relu", "x"), ("y", "Tanh", "t", {"engine": "E"}), outputs="y")
    rule = "rewrite mine:\n  match t = Relu(x), y = Tanh(t)\n  into u = Tanh(x), y = Relu(u)"
    assert [op.engine for op in apply(model, rule).to_proto().op] == ["E", ""]


def test_a_rule_that_changes_only_weights_may_repeat(apply):
    builder = netrule.NetBuilder()
    builder.output(builder.op("Mul", [builder.input("x"), builder.weight("k", [64.0])], "y"))
    rule = "rewrite mine:\n  match y = Mul(x, const k)\n  require k > 2\n  into y = Mul(x, k / 2)"
    assert apply(builder.build(), rule, "repeat").report.applied == {"mine": 5}


@pytest.mark.parametrize("alias", ["Alias", "AliasWithName"])
def test_a_write_through_an_alias_stays_as_it_is(alias):
    lines = ("a", "Relu", "x"), ("b", alias, "a"), ("c", "Copy", "b"), ("a", "Tanh", "a")
    model = net(*lines, ("y", "Add", "c b"), outputs="y")
    assert [op[1] for op in ops(model.optimize(verify=False))] == [op[1] for op in ops(model)]
    assert ops(netrule.load(model.to_proto(), outputs=["y"])) == ops(model)


def test_declared_weights_still_pair_with_their_init_net(tmp_path):
    model, data = tiny_resnet(), {"data": np.ones((1, 3, 16, 16), "f")}
    model.optimize("declare_export").save(tmp_path)
    actual, expected = (m.compile("numpy").run(data) for m in (netrule.load(tmp_path), model))
    np.testing.assert_array_equal(actual["prob"], expected["prob"])


@pytest.mark.parametrize("declared", ["", 'external_output: "y"'])
@pytest.mark.parametrize("method", ["optimize", "convert"])
def test_a_result_that_shares_its_name_with_a_mask_is_refused(tmp_path, declared, method):
    dropout = 'type: "Dropout" input: "x" output: "y" output: "y" arg { name: "is_test" i: 1 }'
    (path := tmp_path / "net.pbtxt").write_text(f"op {{ {dropout} }} {declared}")
    with pytest.raises(netrule.NetruleError, match=r'op 0 \(Dropout\) has two outputs named "y"'):
        getattr(netrule.load(path, inputs={"x": (2,)}), method)(verify=False)
