"""Tables of a batch of models, and the columns that describe a whole model."""

import subprocess
import sys

import numpy as np
import onnx
import pyarrow as pa
import pytest

import netrule
from build_example import tiny_resnet
from netrule.database.rows import tables_of
from netrule.graph.tables import tables
from sample_models import write_models
from support.onnx_files import branching, conv_and_norm, load, parse, seeded
from support.op_nets import Net, op, stored

NAMES = [n for n, table in tables().items() if not (table.sql or table.on_request)] + ["twins"]
NESTED = (
    '# a comment\nexternal_input: "c" external_input: "x"\n'
    + op("Relu", "x", "x", "device_option { device_type: 1 }")
    + "\n"
    + op("If", "c", "y", then_net=Net(op("Tanh", "x", "y") + op("Relu", "y", "y")))
    + op("Iter", "i", "i")
    + 'external_output: "y"'
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("samples"), 10, megabytes=0.05, ops=40)


def column(model, name):
    return model.sql(f"SELECT {name} FROM models").fetchall()[0][0]


def structure(text, **weights):
    return column(load(parse(text, **weights)), "structure")


def test_rows_of_a_batch_are_those_of_each_model_alone(samples):
    models = [load(branching()), netrule.load(NESTED.encode()), tiny_resnet()]
    models += [load(conv_and_norm(ir=3, opset=9)), load(parse("g (float x) => (float x) {}"))]
    models += [*map(netrule.load, samples), tiny_resnet().optimize(verify=False), *models]
    graphs, numbers = [model.graph for model in models], range(500, 500 - 7 * len(models), -7)
    alone = [tables_of([g], [n], NAMES) for g, n in zip(graphs, numbers, strict=True)]
    for name, table in tables_of(graphs, numbers, NAMES).items():
        assert table.to_pylist() == pa.concat_tables(own[name] for own in alone).to_pylist(), name
        assert all(values.num_chunks <= 1 for values in table.columns)


def test_samples_are_valid_and_differ_in_structure(samples):
    for path in samples:
        onnx.checker.check_model(path, full_check=True)
    assert len({column(netrule.load(path), "structure") for path in samples}) == len(samples)


def test_ordinary_models_are_read_without_importing_onnx(samples):
    script = f"""import sys, netrule
from netrule.database.rows import tables_of
graphs = [netrule.load(path).graph for path in sys.argv[1:]]
found = tables_of(graphs, range(len(graphs)), {NAMES})
print(found["blobs"]["shape"].null_count, "onnx" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script, *samples]).split() == [
        b"0",
        b"False",
    ]


def test_counts():
    assert column(load(conv_and_norm()), "[op_count, parameters]") == [3, 16 * 16 * 9 + 4 * 16]
    assert column(load(branching()), "[op_count, parameters]") == [8, 600]


def test_lines_of_a_text_net():
    model, query = netrule.load(NESTED.encode()), "SELECT type, line FROM ops ORDER BY line, op"
    expected = [("Relu", 3), ("If", 5), ("Tanh", 5), ("Relu", 5), ("Iter", 8)]
    assert model.sql(query).fetchall() == expected
    assert {line for _, line in netrule.load(model.to_proto()).sql(query).fetchall()} == {None}


GRAPH = """g (float[1, 4] x, float[1, 4] z) => (float[1, 4] y) {
    a = Elu <alpha = 0.5> (x)
    b = Mul(z, w)
    c = Sub(a, b)
    y = Div(c, x)
}"""


def test_structure_is_blind_to_names_values_order_and_batch():
    other = """h (float[N, 4] q, float[N, 4] p) => (float[N, 4] out) {
        right = Mul(q, gain)
        left = Elu <alpha = 0.5> (p)
        both = Sub(left, right)
        out = Div(both, p)
    }"""
    # Catalogs store this number.
    assert (
        structure(GRAPH, w=seeded(4))
        == structure(other, gain=seeded(4, seed=1))
        == "c96657f35505462d"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Mul", "Add"),
        ("0.5", "0.25"),
        ("Sub(a, b)", "Sub(b, a)"),
        ("Div(c, x)", "Div(c, z)"),
        ("Div(c, x)", "Div(c, a)"),
        ("4] y)", "4] y, float[1, 4] c)"),
    ],
)
def test_structure_sees_types_arguments_and_wiring(old, new):
    assert structure(GRAPH.replace(old, new), w=seeded(4)) != structure(GRAPH, w=seeded(4))


def test_structure_sees_the_shapes_of_weights():
    assert structure(GRAPH, w=seeded(1, 4)) != structure(GRAPH, w=seeded(4))


def test_structure_is_blind_to_in_placing_and_to_text():
    def net(middle):
        text = (
            op("FC", "x w b", "h") + op("Relu", "h", middle) + op("Scale", middle, "y", scale=0.1)
        )
        return netrule.load(
            text.encode(), (stored("w", np.eye(2)) + stored("b", [0.0, 1.0])).encode()
        )

    binary = netrule.load(net("h").to_proto(), net("h").init_proto())
    assert len({column(model, "structure") for model in (net("h"), net("r"), binary)}) == 1


def test_a_damaged_constant_leaves_the_rest_readable():
    text = "g (float[2, 3] x) => (float[6] y) { r = Relu(x) y = Reshape(r, to) }"
    proto = parse(text, to=np.array([6]))
    proto.graph.initializer[0].raw_data = b"\x06"
    shapes = dict(load(proto).sql("SELECT name, shape FROM blobs").fetchall())
    assert shapes["r"] == [2, 3]
    assert shapes["y"] in (None, [None])
