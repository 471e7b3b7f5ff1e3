"""What the tables show of an ONNX file, and what a damaged one gets."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import netrule
from netrule import NetruleError
from netrule.formats.source import Source
from support.command_line import netrule_command
from support.onnx_files import branching, conv_and_norm, load, parse, seeded

EXAMPLE = "examples/tiny_resnet"


def rows(model, query):
    return model.sql(query).fetchall()


def test_header_and_opsets():
    proto = branching()
    proto.producer_name, proto.producer_version, proto.model_version = "maker", "1.2", 7
    proto.opset_import[0].domain = "ai.onnx"
    model = load(proto)
    query = "SELECT format, ir_version, producer_name, producer_version, model_version FROM models"
    assert rows(model, query) == [("onnx", 8, "maker", "1.2", 7)]
    assert rows(model, "SELECT domain, version FROM opsets") == [("", 17), ("local", 1)]
    assert rows(model, "SELECT type, kind FROM ops WHERE domain = 'local'") == [("Shift", None)]


def test_functions():
    query = """SELECT f.domain, f.name, f.inputs, position, type, o.outputs
               FROM functions f JOIN function_ops o USING (model, function) ORDER BY position"""
    assert rows(load(branching()), query) == [
        ("local", "Shift", ["p"], 0, "Constant", ["by"]),
        ("local", "Shift", ["p"], 1, "Add", ["q"]),
    ]


def test_subgraphs_and_captures():
    query = """SELECT argument, c.name, ops.type FROM captures c JOIN nets USING (net)
               JOIN blobs ON blobs.blob = source JOIN ops ON ops.op = producer ORDER BY ALL"""
    assert rows(load(branching()), query) == [
        ("else_branch", "k", "Constant"),
        ("else_branch", "t", "Add"),
        ("then_branch", "t", "Add"),
    ]


def test_metadata():
    proto = branching()
    branch = proto.graph.node[4].attribute[0].g
    owners = (proto, proto.graph, proto.graph.node[2], branch, branch.node[0], proto.functions[0])
    for number, owner in enumerate(owners):
        owner.metadata_props.add(key=str(number), value="v")
    query = """SELECT owner_kind, nets.name, ops.type, function FROM metadata m(owner_kind)
               LEFT JOIN nets ON m.net = nets.net LEFT JOIN ops ON m.op = ops.op ORDER BY key"""
    assert rows(load(proto), query) == [
        ("model", None, None, None),
        ("net", "g", None, None),
        ("op", "g", "Relu", None),
        ("net", "yes", None, None),
        ("op", "yes", "Mul", None),
        ("function", None, None, 0),
    ]


def test_symbolic_sizes_and_omitted_inputs():
    text = "g (float[batch, 3] x) => (float[batch, 3] y) { y = Clip(x, , top) }"
    model = load(parse(text, top=np.float32(1)))
    query = "SELECT name, omitted, dims FROM reads JOIN blobs USING (blob) ORDER BY slot"
    assert rows(model, query) == [
        ("x", False, ["batch", "3"]),
        ("", True, None),
        ("top", False, []),
    ]
    assert rows(model, "SELECT name FROM tensors") == [("top",)]
    assert (model.info().weights, model.info().parameters) == (1, 1)


def test_a_later_query_sees_shapes_however_it_names_the_table():
    first = load(conv_and_norm()).sql("SELECT 1")
    query = "SELECT b.shape[2] FROM query_table('blo' || 'bs') b WHERE name = 't'"
    assert first.query("first", query).fetchall() == [(16,)]
    assert first.query("first", "SELECT count(*) FROM costs").fetchall() == [(3,)]


def test_structure_questions_do_not_import_onnx(tmp_path):
    onnx.save(branching(), tmp_path / "m.onnx")
    code = """if True:
        import sys, netrule
        model = netrule.load(sys.argv[1])
        for table in ("ops", "tensors", "captures", "metadata", "(SELECT name, role FROM blobs)"):
            model.sql(f"FROM {table}").fetchall()
        model.save(sys.argv[1] + ".onnx")
        assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], check=True)


def test_structure_questions_skip_the_weights(tmp_path, monkeypatch):
    proto = parse("g (float[N] x) => (float[N] y) { y = Relu(x) }", a=seeded(1 << 20))
    proto.graph.initializer.add(
        name="b", data_type=10, dims=[1 << 20], int32_data=[900] * (1 << 20)
    )
    proto.graph.initializer.append(numpy_helper.from_array(seeded(1 << 20), "twin"))
    onnx.save(proto, tmp_path / "m.onnx")
    lengths, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda *a: lengths.append(a[2]) or read(*a))
    model = netrule.load(tmp_path / "m.onnx")
    assert rows(model, "SELECT sum(bytes) FROM tensors") == [(10 << 20,)]
    assert sum(lengths) < 300_000


@pytest.mark.parametrize("count", [5, 20_001])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("number", TensorProto.DataType.values()[1:])
def test_values_of_every_type(number, raw, count):
    value = (np.arange(count) % 2 + (number == TensorProto.FLOAT8E8M0)).astype(
        str if number == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(number)
    )
    tensor = numpy_helper.from_array(value, "w")
    if not raw:
        tensor = helper.make_tensor("w", number, [count], value)
    proto = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    proto.graph.initializer.append(tensor)
    actual, expected = load(proto).files.tensors["w"].load(), numpy_helper.to_array(tensor)
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize(("ir", "constant"), [(3, True), (4, False)])
def test_an_initializer_among_the_inputs_is_constant_only_before_version_4(ir, constant):
    text = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model = load(parse(text, ir, 8, w=seeded(2)))
    assert rows(model, "SELECT is_constant FROM blobs WHERE name = 'w'") == [(constant,)]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y = Relu(t) t = Relu(x)", 'reads "t", before the node that writes it'),
        ("y = Relu(x) y = Tanh(x)", 'writes "y", which is defined already'),
        ("x = Relu(x) y = Tanh(x)", 'writes "x", which is defined already'),
    ],
)
def test_graphs_that_break_single_assignment(body, complaint):
    with pytest.raises(NetruleError, match=complaint):
        load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


@pytest.mark.parametrize("number", [1, 8, 16, 22, 99])
@pytest.mark.parametrize("dims", [[2**40], [2**62, 2**62], [-1], [1] * 100])
@pytest.mark.parametrize("data", [{}, {"raw_data": b"1234"}])
def test_a_tensor_that_claims_another_size(number, dims, data):
    proto = parse("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    proto.graph.initializer.add(name="w", data_type=number, dims=dims, **data)
    model = load(proto)
    assert rows(model, "SELECT name FROM tensors") == [("w",)]
    with pytest.raises(NetruleError, match='cannot read the tensor "w"'):
        model.files.tensors["w"].load()


@pytest.mark.parametrize("keep", [0, 1, 5000])
def test_a_file_that_was_cut_short(tmp_path, keep):
    (tmp_path / "m.onnx").write_bytes(conv_and_norm().SerializeToString()[:keep])
    result = netrule_command("info", tmp_path / "m.onnx")
    assert result.status == 2
    assert "m.onnx: error[not_a_model]: this is not an ONNX model, or is damaged" in result.err


def mutant(seed):
    """Return a model without bulk, so that each changed byte is structure."""
    chooser, proto = random.Random(seed), branching() if seed % 2 else conv_and_norm()
    data = bytearray(proto.SerializeToString())
    bulk = set()
    for value in (seeded(16, 16, 3, 3), *(seeded(300, seed=i) for i in range(4))):
        if (start := data.find(value.tobytes())) >= 0:
            bulk.update(range(start, start + value.nbytes))
    for at in chooser.sample(sorted(set(range(len(data))) - bulk), chooser.randint(1, 2)):
        data[at] = chooser.choice([0, 1, 0x7F, 0xFF, data[at] ^ 1, chooser.randrange(256)])
    return bytes(data)


def use_mutant(seed, folder):
    model = netrule.load(mutant(seed))
    model.info()
    model.sql("FROM blobs, (SELECT count(*) FROM metadata)").fetchall()
    model.optimize().save(folder / "out.onnx")


def test_mutated_files_work_or_get_a_clear_error(tmp_path):
    refused = 0
    for seed in range(60):
        try:
            use_mutant(seed, tmp_path)
        except NetruleError:
            refused += 1
    assert 10 < refused < 60


def test_a_folder_with_both_formats(tmp_path):
    netrule.load(EXAMPLE).save(tmp_path)
    onnx.save(conv_and_norm(), tmp_path / "m.onnx")
    (tmp_path / "broken.onnx").write_bytes(b"\x08\x07\x3a\x7f")
    query = "SELECT format FROM models ORDER BY ALL"
    result = netrule_command("sql", query, tmp_path, "--format", "csv")
    assert (result.status, result.out.split()) == (0, ["format", "caffe2", "onnx"])
    assert "broken.onnx" in result.err
    found = netrule_command("find", "t = Conv(...), BatchNorm(t, ...)", tmp_path).out
    assert "m.onnx" in found and "predict_net.pb" in found


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_the_last_import_of_a_domain_counts(versions):
    proto = parse("g (float[2,2,2] x) => (float[2,2,2] y) { y = Softmax(x) }", opset=versions[0])
    proto.opset_import.add(domain="ai.onnx", version=versions[1])
    y = load(proto).compile("numpy").run({"x": np.zeros((2, 2, 2), np.float32)})["y"]
    assert y.flat[0] == {11: 0.25, 13: 0.5}[versions[1]]
