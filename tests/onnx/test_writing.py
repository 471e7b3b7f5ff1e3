"""Saved ONNX models: identical if untouched, and standard if rewritten."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import netrule
from netrule import NetruleError
from support.command_line import netrule_command
from support.onnx_files import (
    branching,
    checked,
    conv_and_norm,
    load,
    names,
    parse,
    run,
    seeded,
    types,
)

UNKNOWN_FIELD = b"\xfa\x3f\x03new"
IMAGE = seeded(2, 16, 4, 4) - 1


def dims(info):
    return [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def test_untouched_means_identical_in_any_field_order(tmp_path):
    proto = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=seeded(2))
    late = onnx.ModelProto(producer_name="late", graph={"doc_string": "in two parts"})
    data = proto.SerializeToString() + UNKNOWN_FIELD + late.SerializeToString()
    (tmp_path / "in.onnx").write_bytes(data)
    models = netrule.load(data), netrule.load(tmp_path / "in.onnx", inputs={"x": [2]})
    for model in (*models, models[0].optimize()):
        model.save(tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx").read_bytes() == data


def test_a_rewrite_keeps_everything_else():
    proto = conv_and_norm(ir=10)
    proto.functions.extend(branching().functions)
    graph = proto.graph
    graph.value_info.extend(helper.make_tensor_value_info(n, 1, ["N", 16, 2, 2]) for n in "tn")
    for part in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.doc_string = "doc"
        part.metadata_props.add(key="key", value="value")
        part.MergeFromString(UNKNOWN_FIELD)
    graph.node[0].name = "conv"
    result = checked(load(proto).optimize())
    assert types(result) == ["Conv", "Relu"]
    np.testing.assert_allclose(run(result, x=IMAGE), run(proto, x=IMAGE), atol=1e-4)
    del graph.node[1], graph.value_info[0], graph.initializer[:], result.graph.initializer[:]
    graph.node[0].input[:], graph.node[0].output[:] = result.graph.node[0].input, ["n"]
    assert result.SerializeToString() == proto.SerializeToString()


def test_version_3_lists_new_weights_among_the_inputs():
    proto = conv_and_norm(ir=3, opset=8)
    for w in proto.graph.initializer:
        proto.graph.input.append(helper.make_tensor_value_info(w.name, w.data_type, w.dims))
    result = checked(load(proto).optimize())
    assert (result.ir_version, types(result)) == (3, ["Conv", "Relu"])
    assert names(result.graph.input) == ["x", *names(result.graph.initializer)]


def test_freezing_lets_overridable_initializers_fold():
    proto = conv_and_norm()
    for w in proto.graph.initializer:
        proto.graph.input.append(helper.make_tensor_value_info(w.name, w.data_type, w.dims))
    assert load(proto).optimize().to_proto() == proto
    result = checked(load(proto).optimize(["freeze_initializers", "default"]))
    assert (types(result), names(result.graph.input)) == (["Conv", "Relu"], ["x"])
    np.testing.assert_allclose(run(result, x=IMAGE), run(proto, x=IMAGE), atol=1e-4)


def test_annotated_values_and_their_parameters_stay():
    proto = conv_and_norm()
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(0.1), "step"))
    proto.graph.initializer.append(numpy_helper.from_array(seeded(3), "unused"))
    note = proto.graph.quantization_annotation.add(tensor_name="t")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="step")
    result = checked(load(proto).optimize())
    assert result.graph.node[0].output == ["t"]
    assert {"step", "unused"} & set(names(result.graph.initializer)) == {"step"}
    assert result.graph.quantization_annotation == proto.graph.quantization_annotation
    assert not checked(load(proto, inputs={"n": None})).graph.quantization_annotation


def test_what_training_uses_stays_and_what_it_sets_is_no_constant():
    text = """g (float[2] x) => (float[2] y) {
        a = Neg(w) seen = Tanh(x) dead = Relu(x) y = Add(x, a) }"""
    proto = parse(text, w=seeded(2), rate=seeded(1))
    step = onnx.parser.parse_graph("step () => (float[2] next) { next = Mul(seen, rate) }")
    proto.training_info.add(algorithm=step).update_binding.add(key="w", value="next")
    result = checked(load(proto).optimize())
    assert (types(result), names(result.graph.initializer)) == (
        ["Neg", "Tanh", "Add"],
        ["w", "rate"],
    )
    assert result.training_info == proto.training_info
    assert not checked(load(proto, outputs=["a"])).training_info


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_run_and_stay_sparse(indices):
    proto = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { c = Identity(x) a = Neg(w) y = Add(c, a) }"
    )
    parts = numpy_helper.from_array(seeded(2), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    model, x = load(proto).optimize(), seeded(2, 3)
    result = model.to_proto()
    assert "Identity" not in types(result) and not result.graph.initializer
    assert result.graph.sparse_initializer == proto.graph.sparse_initializer
    np.testing.assert_allclose(model.compile().run({"x": x})["y"], run(proto, x=x)[0])


def test_string_and_sub_byte_tensors_survive():
    text = """g (int64[1] i) => (string[1] y, float[40001] z) {
        j = Identity(i) y = Gather(words, j) z = DequantizeLinear(packed, scale) }"""
    proto = parse(text, 10, 21, words=np.array(["a", "é"] * 9000), scale=np.float32(2))
    packed = helper.make_tensor("packed", TensorProto.INT4, [40001], np.arange(40001) % 15 - 7)
    proto.graph.initializer.append(packed)
    result = checked(load(proto).optimize())
    assert types(result) == ["Gather", "DequantizeLinear"]
    assert result.graph.initializer == proto.graph.initializer


def test_outputs_that_are_inputs_or_initializers_or_repeated():
    text = """g (float[2] x) =>
        (float[2] x, float[2] w, float[2] y, float[2] y, float[2] z, float[2] k) {
        c = Identity(x) y = Add(c, w) z = Identity(x) k = Neg(w) }"""
    proto = parse(text, w=seeded(2))
    proto.graph.output[0].doc_string = "as an output"
    result = checked(load(proto).optimize())
    assert len(result.graph.node) < 4
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    np.testing.assert_array_equal(run(result, x=seeded(2)), run(proto, x=seeded(2)))


def test_a_name_that_moves_before_a_subgraph_does_not_clash_with_its_locals():
    text = """g (bool c, float[2] x) => (float[2] y, float[2] z) {
        t = Relu(x)
        z = If(c) <then_branch = a () => (float[2] y) { y = Neg(x) },
                   else_branch = b () => (float[2] r) { y = Abs(x) r = Exp(y) }>
        y = Identity(t) }"""
    proto = parse(text)
    onnx.checker.check_model(proto, full_check=True)
    result = checked(load(proto).optimize())
    assert types(result) == ["Relu", "If"]
    for c in (True, False):
        inputs = {"c": np.array(c), "x": seeded(2)}
        np.testing.assert_array_equal(run(result, **inputs), run(proto, **inputs))


def test_new_names_avoid_those_of_subgraphs_and_stale_value_info():
    first, second = names(load(conv_and_norm()).optimize().to_proto().graph.initializer)
    proto = conv_and_norm()
    branch = f"() => (float[N, 16, 4, 4] {first}) {{ {first} = Neg(x) }}"
    extra = parse(f"""g (bool c) => (float[N, 16, 4, 4] z) {{
        z = If(c) <then_branch = a {branch}, else_branch = b {branch}> }}""")
    proto.graph.MergeFrom(extra.graph)
    proto.graph.value_info.append(helper.make_tensor_value_info(second, TensorProto.INT8, [7]))
    result = checked(load(proto).optimize())
    assert types(result) == ["Conv", "Relu", "If"]
    assert {first, second}.isdisjoint(names(result.graph.initializer))


def test_a_rewired_node_keeps_its_empty_names():
    text = """g (float[4] x) => (float[2] y) {
        c = Identity(x) t = Clip(c, , top) d = Identity(t) y, rest = Split(d) }"""
    proto = parse(text, top=np.float32(1))
    proto.graph.node[3].output[1] = ""
    result = load(proto).optimize().to_proto()
    assert [(n.input, n.output) for n in result.graph.node] == [
        (["x", "", "top"], ["t"]),
        (["t"], ["y", ""]),
    ]


def test_cutting_states_the_types_of_the_new_ends():
    result = checked(load(conv_and_norm(), inputs={"t": None}, outputs=["n"]))
    graph = result.graph
    assert (types(result), names(graph.initializer)) == (["BatchNormalization"], list("sbmv"))
    ends = [(info.name, dims(info)) for info in (*graph.input, *graph.output)]
    assert ends == [("t", ["N", 16, 2, 2]), ("n", ["N", 16, 2, 2])]


@pytest.mark.parametrize("name", ["i", "t"])
@pytest.mark.parametrize("batch", ["N", 1])
def test_a_given_shape_is_written_with_the_inputs_own_element_type(tmp_path, batch, name):
    text = f"""g (int64[{batch}, 3] i) => (int64[{batch}, 3] y) {{
        t = Neg(i) s = Shape(t) u = Abs(t) y = Expand(u, s) }}"""
    onnx.save(onnx.shape_inference.infer_shapes(parse(text)), tmp_path / "m.onnx")
    out = tmp_path / "out.onnx"
    result = netrule_command("optimize", tmp_path / "m.onnx", "--input", f"{name}=4,?", "-o", out)
    assert result.status == 0, result.err
    onnx.checker.check_model(out, full_check=True)
    assert dims(onnx.load(out).graph.input[0]) == [4, 3]
    assert run(out, **{name: np.ones((4, 3), np.int64)})[0].shape == (4, 3)


@pytest.mark.parametrize("given", [[1, 16], netrule.TensorType("int8", (1, 16, 4, 4))])
def test_an_input_cannot_take_another_rank_or_element_type(given):
    with pytest.raises(NetruleError, match=r'"x" is float32\[N, 16, 4, 4\] in the model'):
        load(conv_and_norm(), inputs={"x": given})


def test_a_weight_named_as_an_input_is_not_folded():
    result = checked(load(conv_and_norm(), inputs={"w": None}).optimize())
    assert (names(result.graph.input), len(result.graph.node)) == (["x", "w"], 3)


def test_a_wrong_suffix_is_refused_before_the_work(tmp_path, monkeypatch):
    onnx.save(conv_and_norm(), tmp_path / "m.onnx")
    monkeypatch.delattr(netrule.Model, "optimize")
    result = netrule_command("optimize", tmp_path / "m.onnx", "-o", tmp_path / "out")
    assert (result.status, "ends in .onnx" in result.err) == (2, True)


def test_the_commands(tmp_path):
    onnx.save(conv_and_norm(), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=IMAGE)
    assert "float32[N, 16, 2, 2]" in netrule_command("info", tmp_path).out
    assert netrule_command("optimize", tmp_path, "-o", tmp_path / "m.onnx").status == 2
    assert "verified" in netrule_command("optimize", tmp_path, "-o", tmp_path / "new/m.onnx").err
    files = "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    assert netrule_command("run", tmp_path / "new", *files).status == 0
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved["y"], run(conv_and_norm(), x=IMAGE)[0], atol=1e-4)


def test_verification_looks_inside_sequences(tmp_path):
    text = "g (float[2] x) => (seq(float[2]) y) { t = Relu(x) y = SequenceConstruct(x, t) }"
    (tmp_path / "wrong.rules").write_text(
        'rewrite wrong:\n  match op: y = *(a, b)\n  where op.type == "SequenceConstruct"\n'
        "  into  y = onnx.SequenceConstruct(b, a)\n\npack swap:\n  once wrong\n"
    )
    with pytest.raises(NetruleError, match="has an item, 0, that differs"):
        load(parse(text)).optimize(tmp_path / "wrong.rules")


@pytest.mark.parametrize("ends", [{"inputs": {"s": None}}, {"outputs": ["s"]}])
def test_cutting_at_a_sequence(ends):
    text = "g (float[4] x) => (float[4] y) { s = SequenceConstruct(x, w) y = SequenceAt(s, i) }"
    graph = checked(load(parse(text, i=np.int64(0), w=seeded(4)), **ends)).graph
    (end,) = (info for info in (*graph.input, *graph.output) if info.name == "s")
    assert end.type.HasField("sequence_type")


def test_a_cut_at_an_unknown_type_is_not_saved(tmp_path):
    proto = parse("g (float[4] x) => (float[4] y) { t = local.Unknown(x) y = Relu(t) }")
    with pytest.raises(NetruleError, match='the type of "t" is unknown'):
        load(proto, inputs={"t": None}).save(tmp_path / "m.onnx")
    typed = load(proto, inputs={"t": netrule.TensorType("float32", (4,))})
    assert types(checked(typed)) == ["Relu"]


def test_another_fixed_size_reaches_into_subgraphs():
    text = """g (bool c, float[1, 3] x) => (float[1, 3] y) {
        y = If(c) <then_branch = a () => (float[1, 3] p) { p = Neg(x) },
                   else_branch = b () => (float[1, 3] q) { q = Abs(x) }> }"""
    result = checked(load(parse(text), inputs={"x": [4, 3]}).optimize())
    assert run(result, c=np.array(True), x=seeded(4, 3))[0].shape == (4, 3)
