import os
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netrule
from netrule.formats import wire
from netrule.formats.caffe2 import messages
from netrule.formats.pools import MAX_NESTING
from netrule.formats.source import Source

TEXT = """\
# Größe
external_input: "x"
op { type: "Relu" input: "x" output: "y" device_option { cuda_gpu_id: 2 } name: "cuda_gpu_id" }
external_output: "y"
"""


def rows(model, query):
    return model.sql(query).fetchall()


def dense(size=4):
    net = netrule.NetBuilder()
    weights = (
        net.weight("w", np.arange(size * size).reshape(size, size) * 1.0),
        net.weight("b", np.ones(size)),
    )
    net.output(net.op("FC", [net.input("x"), *weights], "y"))
    return net.build()


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("latin-1"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
    ],
)
def test_text_as_people_save_it(data):
    query = "SELECT type, name, device_id FROM ops"
    assert rows(netrule.load(data), query) == [("Relu", "cuda_gpu_id", 2)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("utf-16"), "UTF-16"),
        (b'op {\n  tipe: "Relu"\n}', r"<net>:2:3: .*tipe"),
        (b"op { arg { n { " * 200, "not a valid text NetDef"),
        (b"\x12\x10\x22\x04Relu", "byte 0 is cut short by 10 bytes"),
        (b"\x12\x02\x0a\x09", "op 0 is not an OperatorDef"),
        (b"PK\x03\x04\x00", "zip archive"),
        (b"\n\x01p\x1a\x05\x1a\x03net\x12\x0a\x12\x08\x22\x04Relu\x1a\x00", 'PlanDef "p"'),
    ],
)
def test_bad_files_are_explained(data, message):
    with pytest.raises(netrule.NetruleError, match=message):
        netrule.load(data)


def test_nesting_has_a_limit():
    net = b""
    for _ in range(MAX_NESTING + 1):
        argument = wire.field(1, b"then_net") + wire.field(8, net)
        net = wire.field(2, wire.field(1, b"c") + wire.field(4, b"If") + wire.field(5, argument))
    with pytest.raises(netrule.NetruleError, match="nested more than"):
        netrule.load(net)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_damaged_nets_load_or_are_refused(data):
    model = dense()
    parts = [bytearray(p.SerializeToString()) for p in (model.to_proto(), model.init_proto())]
    damaged = data.draw(st.sampled_from(parts))
    for _ in range(2):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        loaded = netrule.load(*parts)
        loaded.info()
        loaded.compile("numpy").run({"x": np.ones((1, 4), "f")})
    except netrule.NetruleError as problem:
        assert problem.diagnostics[0].place


def test_every_write_is_a_version():
    net = b"""op { type: "Relu" input: "a" output: "b" } op { type: "Tanh" input: "b" output: "a" }
              op { type: "Relu" input: "a" output: "a" }"""
    model = netrule.load(net)
    query = "SELECT position, name, version FROM reads JOIN blobs USING (blob) ORDER BY ALL"
    assert rows(model, query) == [(0, "a", 0), (1, "b", 0), (2, "a", 1)]
    assert rows(model, "SELECT name, version FROM blobs WHERE is_output") == [("a", 2)]


def test_a_nested_write_is_a_read_and_a_write_by_its_owner():
    net = b"""op { type: "Relu" input: "x" output: "y" }
              op { type: "If" input: "c" arg { name: "then_net" n {
                op { type: "Add" input: "x" input: "x" output: "y" } } } }
              external_output: "y" """
    query = """SELECT direction, name, version FROM edges JOIN blobs USING (blob)
               WHERE op = 1 AND slot IS NULL ORDER BY ALL"""
    assert rows(netrule.load(net), query) == [("read", "x", 0), ("read", "y", 0), ("write", "y", 1)]


def test_a_loop_variable_that_only_the_loop_reads_is_an_input():
    net = b"""op { type: "While" input: "go" arg { name: "loop_net" n {
                op { type: "Relu" input: "y" output: "y" } } } } external_output: "y" """
    assert netrule.load(net).inputs == ["go", "y"]


def test_unknown_and_malformed_ops_are_opaque():
    net = b'op { type: "Mine" input: "x" output: "y" } op { type: "Relu" output: "z" }'
    assert rows(netrule.load(net), "SELECT kind, pure, problem FROM ops ORDER BY op") == [
        (None, False, None),
        (None, False, "it takes 1 input, and has 0"),
    ]


def test_a_quantizing_engine_makes_a_float_op_opaque():
    op = 'op {{ type: "Relu" input: "x" output: "y" engine: "{}" }}'
    net = "".join(map(op.format, ["DNNLOWP", "NNPACK", "FAKE_FP16"])).encode()
    assert rows(netrule.load(net), "SELECT kind FROM ops ORDER BY op") == [
        (None,),
        ("Relu",),
        (None,),
    ]


@pytest.mark.parametrize("alias", ["Alias", "AliasWithName"])
def test_a_fill_that_an_alias_may_change_is_no_constant(alias):
    init = f"""op {{ type: "GivenTensorFill" output: "k" arg {{ name: "values" floats: 2 }} }}
               op {{ type: "{alias}" input: "k" output: "same" }}
               op {{ type: "Negative" input: "same" output: "same" }}"""
    model = netrule.load(b'op { type: "Mul" input: "x" input: "k" output: "y" }', init.encode())
    assert rows(model, "SELECT is_constant FROM blobs WHERE name = 'k'") == [(False,)]


def test_structure_costs_nothing_per_weight_byte(tmp_path, monkeypatch):
    dense(1000).save(tmp_path)
    lengths, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda s, at, n: lengths.append(n) or read(s, at, n))
    assert rows(netrule.load(tmp_path), "SELECT sum(bytes) FROM tensors") == [(4_004_000,)]
    assert sum(lengths) < 200_000


def test_a_changed_weights_file_is_noticed(tmp_path):
    dense(1000).save(tmp_path)
    model = netrule.load(tmp_path)
    os.truncate(tmp_path / "init_net.pb", 100)
    with pytest.raises(netrule.NetruleError, match="changed since it was loaded"):
        model.compile("numpy").run({"x": np.ones((1, 1000), "f")})


def test_packed_floats_are_read_too():
    values = wire.field(1, b"values") + wire.field(5, struct.pack("<2f", 1.5, -2))
    shape = messages.raw("Argument")(name=b"shape", ints=[2]).SerializeToString()
    fill = wire.field(2, b"k") + wire.field(4, b"GivenTensorFill") + wire.field(5, shape)
    init = wire.field(2, fill + wire.field(5, values))
    model = netrule.load(b'op { type: "Add" input: "x" input: "k" output: "y" }', init)
    assert model.compile().run({"x": np.zeros(2, "f")})["y"].tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("placeholder", "order"),
    [(np.ones((1, 3, 4, 4)), 1), (np.ones((1, 3, 4, 4)), -1), ([[0.0]], 1)],
)
def test_a_placeholder_is_no_weight(placeholder, order):
    net = netrule.NetBuilder()
    net.op("Mul", [net.weight("p", placeholder), net.weight("k", np.ones((3, 1, 1)))][::order], "t")
    net.op("Conv", ["t", net.weight("w", np.ones((2, 3, 1, 1)))], "y", kernel=1)
    assert net.build().inputs == ["p"]


@pytest.mark.parametrize(
    ("net", "init"),
    [
        ("predict_net.pb", "init_net.pb"),
        ("model.pb", "model_init.pb"),
        ("tinyPredict.PB", "tinyInit.PB"),
        ("a_predict.model", "a_init.model"),
        ("deploy_net.pbtxt", "train_init_net.pbtxt"),
        ("exec.pb", "values.pb"),
    ],
)
def test_nets_pair_by_the_names_that_people_use(tmp_path, net, init):
    model = dense()
    (tmp_path / net).write_bytes(model.to_proto().SerializeToString())
    (tmp_path / init).write_bytes(model.init_proto().SerializeToString())
    (tmp_path / "README.md").write_text("# Not a net")
    for path in (tmp_path, tmp_path / net):
        assert netrule.load(path).info().init_path == str(tmp_path / init)


def scaling(factor, placeholder=False):
    net = netrule.NetBuilder()
    x = net.weight("data", [[0.0]]) if placeholder else net.input("data")
    net.output(net.op("Mul", [x, net.weight("k", [factor])], "y"))
    return net.build()


def write_pair(folder, model, net, init):
    (folder / net).write_bytes(model.to_proto().SerializeToString())
    (folder / init).write_bytes(model.init_proto().SerializeToString())


def test_the_closest_name_wins_over_the_most_fills(tmp_path):
    write_pair(tmp_path, scaling(2.0), "model.pb", "model_init.pb")
    write_pair(tmp_path, scaling(7.0, placeholder=True), "predict_net.pb", "init_net.pb")
    models, _ = netrule.load_all(tmp_path)
    assert [m.compile("numpy").run({"data": np.ones(1, "f")})["y"][0] for m in models] == [2, 7]


def test_several_checkpoints_are_ambiguous(tmp_path):
    for epoch in (1, 2):
        write_pair(tmp_path, scaling(epoch / 2), "predict_net.pb", f"init_net_epoch{epoch}.pb")
    with pytest.raises(netrule.NetruleError, match="choose one with --init"):
        netrule.load(tmp_path)


def test_placeholders_for_indices_and_for_each_part_of_a_concat():
    net = netrule.NetBuilder()
    net.op("Gather", [net.weight("table", np.ones((9, 2))), net.weight("ids", [3])], "rows")
    sides = [net.weight(name, np.ones((1, n))) for name, n in (("left", 2), ("right", 3))]
    net.op("Concat", sides, ["both", "sizes"], axis=1)
    net.op("FC", ["both", net.weight("w", np.ones((2, 5))), net.weight("b", np.ones(2))], "y")
    assert net.build().inputs == ["ids", "left", "right"]


def test_another_models_weights_are_not_taken(tmp_path):
    model = dense()
    for name in ("a_predict.pb", "b_predict.pb"):
        (tmp_path / name).write_bytes(model.to_proto().SerializeToString())
    (tmp_path / "a_init.pb").write_bytes(model.init_proto().SerializeToString())
    assert netrule.load(tmp_path / "b_predict.pb").info().init_path is None
    assert netrule.load(tmp_path / "b_predict.pb", tmp_path / "a_init.pb").info().parameters == 20


def test_a_damaged_init_net_is_an_error(tmp_path):
    dense().save(tmp_path)
    (tmp_path / "init_net.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(netrule.NetruleError, match=r"init_net\.pb.*Git LFS"):
        netrule.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_value_info_gives_shapes(tmp_path, encoding):
    dense().save(tmp_path)
    (tmp_path / "value_info.json").write_text('{"x": [1, [5, 4]]}', encoding)
    query = "SELECT dims, flops FROM blobs JOIN costs ON op = producer"
    assert rows(netrule.load(tmp_path), query) == [(["N", "4"], 5 * 4 * 4 * 2 + 20)]


@pytest.mark.parametrize("text", ["{", "[]", '{"x": [99, [1]]}', '{"x": [1, ["a"]]}'])
def test_bad_value_info_is_explained(tmp_path, text):
    dense().save(tmp_path)
    (tmp_path / "value_info.json").write_text(text)
    with pytest.raises(netrule.NetruleError, match=r"value_info\.json.*bad_value_info"):
        netrule.load(tmp_path)
