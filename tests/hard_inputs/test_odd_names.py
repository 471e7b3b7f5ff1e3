"""Names of any bytes, in files and in folders, survive each command and stay text."""

import csv
import io
import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

import netrule
from netrule.formats.caffe2 import messages as caffe2
from netrule.formats.onnx import messages as onnx
from support.command_line import netrule_command
from support.repositories import write

ODD = {
    "text": "=a'\"`;--<script>&{x}%s$1\\\n\r\t\x1b[31m\u202eé😀 ?*[a]#".encode(),
    "bytes": b"caf\xe9\xff\xed\xa0\x80",
}


def caffe2_model(folder, name):
    x, w, y = (name + end for end in (b"x", b"w", b"y"))
    net = caffe2.raw("NetDef")(name=name, external_input=[x, w], external_output=[y])
    net.op.add(type=b"Copy", input=[x], output=[name], name=name)
    net.op.add(type=b"Add", input=[name, w], output=[y], name=name)
    net.op.add(type=b"Relu", input=[x], output=[name + b"dead"], name=name + b"2")
    init = caffe2.raw("NetDef")()
    fill = init.op.add(type=b"GivenTensorFill", output=[w])
    fill.arg.add(name=b"shape", ints=[1, 2])
    fill.arg.add(name=b"values", floats=[1, 2])
    write(folder / "init_net.pb", init.SerializeToString())
    write(folder / "value_info.json", json.dumps({os.fsdecode(x): [1, [1, 2]]}))
    return write(folder / "predict_net.pb", net.SerializeToString())


def onnx_model(folder, name):
    x, w, y = (name + end for end in (b"x", b"w", b"y"))
    model = onnx.raw("ModelProto")(ir_version=8, producer_name=name, doc_string=name)
    model.opset_import.add(version=17)
    model.metadata_props.add(key=name, value=name)
    graph = model.graph
    graph.name = name
    graph.node.add(op_type=b"Identity", input=[x], output=[name], name=name)
    graph.node.add(op_type=b"Add", input=[name, w], output=[name + b"s"], name=name + b"1")
    graph.node.add(op_type=b"Celu", input=[name + b"s"], output=[y], name=name + b"3")
    graph.node.add(op_type=b"Relu", input=[x], output=[name + b"dead"], name=name + b"2")
    graph.initializer.add(name=w, dims=[1, 2], data_type=1, float_data=[1, 2])
    for port in (graph.input.add(name=x), graph.output.add(name=y)):
        port.type.tensor_type.elem_type = 1
        port.type.tensor_type.shape.dim.add(dim_param=name)
        port.type.tensor_type.shape.dim.add(dim_value=2)
    return write(folder / f"{os.fsdecode(name)}.onnx", model.SerializeToString())


@pytest.fixture(params=ODD)
def name(request):
    return ODD[request.param]


@pytest.fixture(params=[caffe2_model, onnx_model])
def model(request, tmp_path, name):
    return request.param(tmp_path / os.fsdecode(name), name)


def output_of(*arguments):
    result = netrule_command(*arguments)
    assert result.status in (0, 1), result.err
    assert "netrule has a fault" not in result.out
    return result.out


def test_names_survive_rewriting_and_converting(model, name):
    original, text = netrule.load(model), os.fsdecode(name)
    jobs = [("optimize", f"{text}.onnx")]
    if model.suffix == ".pb":
        jobs = [("optimize", "out"), ("optimize", "text", "--text")]
        jobs += [("convert", f"{text}.onnx")] * (name == ODD["text"])
    feeds = {f"{text}x": np.ones((1, 2), np.float32)}
    for command, out, *options in jobs:
        path = model.parent.parent / out
        output_of(command, model, "-o", path, *options)
        result = netrule.load(path)
        assert (result.inputs, result.outputs) == (original.inputs, original.outputs)
        assert result.compile().run(feeds)[f"{text}y"].tolist() == [[2, 3]]
        assert "\x1b" not in output_of("diff", model, path)


def test_onnx_gets_no_input_whose_name_is_not_utf8(tmp_path):
    with pytest.raises(netrule.NetruleError, match="ONNX cannot hold the name"):
        netrule.load(caffe2_model(tmp_path, ODD["bytes"])).convert()


@pytest.mark.parametrize("db", ["why?/a.db", "a?.db", "a\\b.db", "\udcff.db"])
def test_a_path_that_duckdb_would_misread_is_refused(tmp_path, db):
    model = caffe2_model(tmp_path / "model", b"a")
    with pytest.raises(netrule.NetruleError, match="DuckDB needs a path"):
        netrule.audit(model, db=tmp_path / db)
    assert list(tmp_path.iterdir()) == [model.parent]


def test_names_cannot_command_a_terminal(model):
    for arguments in (
        ("info", model),
        ("sql", "FROM blobs, models", model),
        ("find", "y = Add(a, b)", model),
        ("audit", model.parent),
        ("rules", "explain", "default", model, "--no-sql"),
    ):
        text = output_of(*arguments)
        assert text
        assert set(text).isdisjoint("\x1b\r\u202e"), arguments
        assert "\n\\x0d" not in text, "a name's line break starts a line"
    assert netrule_command("info", model, "--output", "a\nb").err.count("\n") == 1


def test_names_stay_text_in_each_format(model, tmp_path, name):
    shown = (name + b"x").decode(errors="backslashreplace")
    query = ("sql", "SELECT name FROM blobs WHERE role = 'input'", model, "--format")
    assert json.loads(output_of(*query, "json")) == [{"name": shown}]
    rows = list(csv.reader(io.StringIO(output_of(*query, "csv"), newline="")))
    assert rows == [["name"], ["'" * shown.startswith("=") + shown]]
    output_of("draw", model, "-o", tmp_path / "net.svg")
    assert not [e for e in ElementTree.parse(tmp_path / "net.svg").iter() if "script" in e.tag]
    for format in ("json", "sarif"):
        assert "dead_op" in str(json.loads(output_of("audit", model, "--format", format)))
    assert "--<script>" not in output_of("audit", model, "--format", "html")


def test_columns_keep_a_name_that_they_share(tmp_path):
    model = caffe2_model(tmp_path, b"a")
    assert output_of("sql", "SELECT 1 AS a, 2 AS a", model, "--format", "csv") == "a,a\n1,2\n"


def test_a_baseline_and_a_catalog_know_the_names_again(model, tmp_path):
    db = tmp_path / "é '\"#*[a]\n;.db"
    audit = ("audit", model.parent, "--db", db, "--baseline", tmp_path / "baseline.json")
    assert netrule_command(*audit, "--update-baseline").status == 0
    assert db.is_file()
    result = netrule_command(*audit, "--fail-on", "note")
    assert (result.status, "now gone" in result.err) == (0, False)
    assert output_of("sql", "SELECT count(*) AS n FROM models", db, "--format", "csv") == "n\n1\n"
