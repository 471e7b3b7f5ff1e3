import inspect
import io
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

import netrule
from build_example import EXAMPLE
from support.command_line import netrule_command

INPUTS = EXAMPLE / "inputs.npz"
COUNTS = "SELECT type, count(*) AS n FROM ops WHERE type LIKE 'S%' GROUP BY ALL ORDER BY ALL"


def test_optimize_then_run(tmp_path):
    result = netrule_command("optimize", EXAMPLE, "-o", tmp_path / "out")
    assert result.status == 0
    assert "fold_batch_norm" in result.out
    assert "agrees in two runs" in result.err
    for name, model in (("before", EXAMPLE), ("after", tmp_path / "out")):
        ran = netrule_command("run", model, "--inputs", INPUTS, "-o", tmp_path / name, "--profile")
        assert ran.status == 0
        assert "AveragePool" in ran.out
    before, after = (np.load(tmp_path / name)["prob"] for name in ("before", "after"))
    np.testing.assert_allclose(after, before, rtol=1e-4)
    assert before.sum() == pytest.approx(1)


def test_a_skipped_rule_does_not_fire(tmp_path):
    result = netrule_command("optimize", EXAMPLE, "-o", tmp_path, "--skip", "remove_copy")
    assert result.status == 0
    assert "Dropout" in [op.type for op in netrule.load(tmp_path).to_proto().op]


def test_a_model_that_cannot_run_needs_no_verify(tmp_path):
    (tmp_path / "net.txt").write_text('op { type: "Mine" input: "x" output: "y" }')
    command = "optimize", tmp_path / "net.txt", "-o", tmp_path / "out"
    refused = netrule_command(*command)
    assert (refused.status, (tmp_path / "out").exists()) == (2, False)
    assert "no kernel for Mine" in refused.err
    assert netrule_command(*command, "--no-verify").status == 0


def test_sql_formats():
    def query(format):
        return netrule_command("sql", COUNTS, EXAMPLE, "--format", format)

    expected = [
        {"type": type, "n": n} for type, n in (("Softmax", 1), ("SpatialBN", 3), ("Sum", 1))
    ]
    assert json.loads(query("json").out) == expected
    assert pyarrow.parquet.read_table(io.BytesIO(query("parquet").data)).to_pylist() == expected
    assert query("csv").out == "type,n\nSoftmax,1\nSpatialBN,3\nSum,1\n"
    assert query("table").out.splitlines()[3] == "SpatialBN  3"


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("1 a, 2 a, 3 a_1", {"a": 1, "a_1_1": 2, "a_1": 3}),
        ("[sum(3)] a, {'n': sum(4)} b", {"a": [3], "b": {"n": 4}}),
    ],
)
def test_json_keeps_every_column_and_number(columns, row):
    result = netrule_command("sql", f"SELECT {columns}", EXAMPLE, "--format", "json")
    assert json.loads(result.out) == [row]


def test_names_stay_text(tmp_path):
    (tmp_path / "net.txt").write_text(r'op { type: "=A1" name: "\033[31m[b]x" output: "y" }')
    query = "sql", "SELECT type, name FROM ops", tmp_path / "net.txt"
    assert netrule_command(*query, "--format", "csv").out.splitlines()[1].startswith("'=A1,")
    assert r"\x1b[31m[b]x" in netrule_command(*query).out


def test_info():
    lines = [" ".join(line.split()) for line in netrule_command("info", EXAMPLE).out.splitlines()]
    assert "output prob float32[N, 10] listed as an output" in lines
    assert f"parameters: {8 * 9 * (3 + 8 + 8) + 3 * 4 * 8 + 90:,}" in lines
    assert f"peak activation bytes: {3 * 8 * 16 * 16 * 4:,}" in lines


def test_any_name_can_be_an_output(tmp_path):
    (tmp_path / "net.txt").write_text('op { type: "Relu" input: "data" output: "file" }')
    netrule_command("run", tmp_path / "net.txt", "--inputs", INPUTS, "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["file"].min() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "no/such/model"], "No such file"),
        (["info", EXAMPLE, "--input", "data=1x3"], "--input takes a name and a shape"),
        (["info", EXAMPLE, "--input", "data=1:real"], "no element type"),
        (["info", EXAMPLE, "--output", "porb"], 'did you mean "prob"?'),
        (["sql", "SELECT tipe FROM ops", EXAMPLE], "tipe"),
        (["sql", "SELECT type::INT FROM ops", EXAMPLE], "Conversion Error"),
        (["optimize", EXAMPLE, "-o", EXAMPLE], "never writes onto one"),
        (["optimize", EXAMPLE, "-o", "x", "--rules", "defualt"], 'did you mean "default"?'),
        (["optimize", EXAMPLE, "-o", "x", "--set", "tipes=Relu"], 'did you mean "types"?'),
        (["optimize", EXAMPLE, "-o", "x", "--skip", "fold_bn"], "no rule"),
        (
            ["run", EXAMPLE, "-o", "x", "--inputs", INPUTS, "--input", "data=1,3,8,?"],
            "must be float32[1, 3, 8, ?]",
        ),
        (["run", EXAMPLE, "-o", "x"], 'input "data"'),
        (["run", EXAMPLE, "-o", "x", "--inputs", EXAMPLE / "init_net.pb"], "not an .npz file"),
        (["run", EXAMPLE, "-o", INPUTS, "--inputs", INPUTS], "never writes onto one"),
    ],
)
def test_mistakes_get_status_2_and_a_reason(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = netrule_command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert list(tmp_path.iterdir()) == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "netrule", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "optimize" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported.isdisjoint({"numpy", "duckdb", "sqlalchemy", "lark"})


def test_a_usage_error_shows_control_characters_as_text():
    result = netrule_command("info", "model", "a\x1b]0;title\x07")
    assert result.status == 2 and r"a\x1b]0;title\x07" in result.err


@pytest.mark.parametrize("arguments", [["info"], ["info", "no/such/model"]])
def test_a_failure_that_nobody_reads_still_has_status_2(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        done = subprocess.run([sys.executable, "-m", "netrule", *arguments], stderr=closed)
    assert done.returncode == 2


def test_an_empty_search_names_the_other_kinds_of_an_op_type(tmp_path):
    netrule.load(EXAMPLE).convert().save(model := tmp_path / "model.onnx")
    by_kind, by_type = (
        netrule_command("find", f"y = {name}(x)", model, "--count")
        for name in ("Softmax", "onnx.Softmax")
    )
    assert (by_kind.out, by_type.out) == ("0\n", "1\n")
    assert "onnx.Softmax may be of the kind AxisSoftmax" in by_kind.err
    assert not by_type.err


@pytest.mark.parametrize("name", netrule.__all__)
def test_notebooks_can_read_public_signatures(name):
    public = getattr(netrule, name)
    methods = inspect.getmembers(public, inspect.isfunction) if inspect.isclass(public) else []
    for function in (public, *(method for word, method in methods if not word.startswith("_"))):
        assert isinstance(inspect.signature(function), inspect.Signature)
