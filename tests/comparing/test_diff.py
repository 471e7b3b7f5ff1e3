import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import netrule
from support.command_line import netrule_command

EXAMPLE = Path(__file__).parents[2] / "examples" / "tiny_resnet"


def graph(body, inputs="float[2] x", outputs="float[2] y", opset=17, rest=""):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]>'
    return netrule.load(
        onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }} {rest}")
    )


def lines(before, after):
    return [str(change) for change in netrule.diff(before, after, run=False).changes]


def chain(types, weights=(), **args):
    net = netrule.NetBuilder()
    x, values = net.input("x", (1, 2)), iter(weights)
    for index, type in enumerate(types):
        extra = [net.weight(f"w{index}", next(values))] if type == "Mul" else []
        x = net.op(type, [x, *extra], f"t{index}", **args)
    net.output(x)
    return net.build()


def test_swapped_inputs_count_unless_the_op_commutes():
    both = "float[2] a, float[2] b"
    assert not netrule.diff(graph("y = Add(a, b)", both), graph("y = Add(b, a)", both))
    difference = netrule.diff(graph("y = Sub(a, b)", both), graph("y = Sub(b, a)", both))
    assert str(difference.changes[0]) == '~ op 0 (Sub): input 0 was "a", and is "b"'
    assert difference.outputs.verdict == "differ"


def test_a_legacy_broadcast_does_not_commute():
    def adding(*inputs):
        net = netrule.NetBuilder()
        net.input("a"), net.input("b")
        net.output(net.op("Add", inputs, "y", broadcast=1))
        return net.build()

    assert len(lines(adding("a", "b"), adding("b", "a"))) == 2


def test_swapped_outputs():
    both = "float[2] p, float[2] q"
    before, after = (graph(f"{a} = Relu(x) {b} = Tanh(x)", outputs=both) for a, b in ("pq", "qp"))
    assert [c.subject for c in netrule.diff(before, after).changes] == ["output", "output"]


def test_renamed_ends_are_fed_and_fetched():
    before, after = graph("y = Relu(x)"), graph("b = Relu(a)", "float[2] a", "float[2] b")
    for name in "xa":
        difference = netrule.diff(before, after, inputs={name: np.ones(2, np.float32)})
        assert not difference
        assert difference.outputs.verdict == "agree"
        assert difference.renamed == [("input", "x", "a"), ("output", "y", "b")]
    with pytest.raises(netrule.NetruleError, match="neither model has"):
        netrule.diff(before, after, inputs={"z": np.ones(2)})


def test_a_shape_is_told_where_it_starts_and_at_the_outputs():
    def reduced(keep):
        body = f"r = ReduceMax<keepdims={keep}>(x) t = Relu(r) y = Tanh(t)"
        return graph(body, outputs="float[] y")

    subjects = [c.subject for c in netrule.diff(reduced(0), reduced(1), run=False).changes]
    assert subjects == ["output", "argument", "shape"]


def test_a_symbol_may_be_renamed_but_not_fixed():
    free = graph("y = Relu(x)", "float[N] x", "float[N] y")
    assert lines(free, graph("y = Relu(x)", "float[M] x", "float[M] y")) == []
    assert lines(free, graph("y = Relu(x)")) == ['~ input "x": float32[N] -> float32[2]']


def test_a_default_equals_its_stated_value():
    assert lines(graph("y = LeakyRelu(x)"), graph("y = LeakyRelu<alpha=0.01>(x)")) == []
    assert lines(graph("y = LeakyRelu(x)"), graph("y = LeakyRelu<alpha=0.5>(x)")) == [
        "~ op 0 (LeakyRelu): alpha 0.01 -> 0.5"
    ]


def test_unknown_ops_are_compared_and_the_run_says_why_not():
    difference = netrule.diff(graph("y = my.Foo<k=1>(x)"), graph("y = my.Foo<k=2>(x)"))
    assert [change.detail for change in difference.changes] == ["k 1 -> 2"]
    assert difference.outputs.verdict == "unknown"
    assert "Foo" in difference.outputs.details[0]


def test_outputs_that_are_never_finite_prove_nothing():
    model = graph("z = Sub(x, x) y = Div(z, z)")
    assert netrule.diff(model, model).outputs.verdict == "unknown"


def test_random_ops_draw_alike_wherever_they_stand():
    before = graph("y = RandomNormalLike(x)")
    after = graph("t = Identity(x) y = RandomNormalLike(t)")
    assert netrule.diff(before, after).outputs.verdict == "agree"


def test_a_change_in_a_branch():
    def branching(type):
        then = f"then_branch = t () => (float[2] a) {{ a = {type}(x) }}"
        otherwise = "else_branch = e () => (float[2] b) { b = Neg(x) }"
        return graph(f"y = If<{then}, {otherwise}>(c)", "float[2] x, bool c")

    assert lines(branching("Relu"), branching("Tanh")) == [
        '- op 0 (Relu) in then_branch of op 0 (If): writes "a"',
        '+ op 0 (Tanh) in then_branch of op 0 (If): writes "a"',
    ]


def test_opsets_and_function_bodies():
    def calling(body):
        function = f'<domain: "my", opset_import: ["": 17]> F (a) => (b) {{ {body} }}'
        return graph("y = my.F(x)", rest=function)

    before = calling("t = Relu(a) b = Neg(t)")
    assert lines(before, calling("u = Relu(a) b = Neg(u)")) == []
    assert lines(before, calling("t = Relu(a) b = Neg(a)")) == [
        '~ function "my.F": its body differs'
    ]
    assert lines(graph("y = Relu(x)"), graph("y = Relu(x)", opset=18)) == [
        '~ opset "ai.onnx": 17 -> 18'
    ]


def test_one_type_may_be_another_kind():
    before, after = (graph("y = Softmax<axis=0>(x)", opset=opset) for opset in (11, 13))
    assert lines(before, after)[1:] == ["~ op 0 (Softmax): kind Softmax -> AxisSoftmax"]


def test_weights_that_swap_places_are_changed_weights():
    a, b = [1.0, 2.0], [1.0, 5.0]
    assert lines(chain(["Mul", "Relu", "Mul"], [a, b]), chain(["Mul", "Relu", "Mul"], [b, a])) == [
        f'~ weight "{name}": 1 of 2 elements differ, by up to 3' for name in ("w0", "w2")
    ]


def test_an_inserted_op_among_its_like_is_known_by_its_weight():
    a, b, c = np.eye(3, 2)
    assert lines(chain(["Mul"] * 2, [a, c]), chain(["Mul"] * 3, [a, b, c])) == [
        '+ op 1 (Mul): writes "t1"',
        '+ weight "w1": float32[2]',
    ]


def test_many_edits_in_a_long_chain():
    types = ["Relu", "Tanh", "Sigmoid"] * 1000
    edited = [new for i, type in enumerate(types) for new in [type] + ["Abs"] * (i % 100 == 50)]
    changes = netrule.diff(chain(types), chain(edited), run=False).changes
    assert [(change.action, change.after.type) for change in changes] == [("added", "Abs")] * 30


def test_placement_is_an_argument():
    assert lines(chain(["Relu"]), chain(["Relu"], device_type=1)) == [
        "~ op 0 (Relu): device_type absent -> 1"
    ]


def test_across_formats():
    model = netrule.load(EXAMPLE)
    difference = netrule.diff(model, model.convert(verify=False))
    assert difference.outputs.verdict == "agree"
    touched = {ref.type for c in difference.changes for ref in (c.before, c.after) if ref}
    assert touched.isdisjoint({"Conv", "Relu", "SpatialBN", "BatchNormalization"})


def test_command(tmp_path):
    assert netrule_command("diff", EXAMPLE, EXAMPLE).status == 0
    netrule.load(EXAMPLE).optimize().save(tmp_path)
    result = netrule_command("diff", EXAMPLE, tmp_path, "--inputs", EXAMPLE / "inputs.npz")
    assert result.status == 1
    assert "the outputs agree" in result.out
    result = netrule_command("diff", EXAMPLE, tmp_path, "--format", "json", "--no-run")
    document = json.loads(result.out)
    assert (document["differs"], document["outputs"]) == (True, None)
    removed = [c for c in document["changes"] if (c["action"], c["subject"]) == ("removed", "op")]
    assert {change["before"]["type"] for change in removed} == {"SpatialBN", "Dropout"}
    assert netrule_command("diff", EXAMPLE, tmp_path / "absent").status == 2
