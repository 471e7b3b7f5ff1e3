"""Values that a format allows and that no sound file has."""

import os
import subprocess
import sys

import pytest

import netrule
from netrule.auditing.baseline import read_baseline
from netrule.formats.caffe2.value_info import read_value_info
from support.command_line import netrule_command
from support.onnx_files import load, parse
from support.repositories import SOUND_TEXT, write


@pytest.mark.parametrize("opset", [2**40, -(2**40)])
def test_an_opset_past_32_bits(opset):
    model = parse("g (float[2] x) => (float[2] y) { t = Celu(x) y = Relu(t) }")
    model.opset_import[0].version = opset
    assert load(model).info().op_counts == {"Celu": 1, "Relu": 1}


@pytest.mark.parametrize("version", [2**63 - 1, -(2**63)])
def test_an_ir_version_past_32_bits_is_a_finding(tmp_path, version):
    model = parse("g (float[2] x, seq(float[2]) s) => (float[2] y) { y = Relu(x) }")
    model.ir_version = version
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    audit = netrule.audit(tmp_path)
    assert audit.counts.unreadable == 0
    assert any("IR version" in finding.message for finding in audit.findings())


def test_a_net_that_lacks_a_required_field_can_be_saved_as_text(tmp_path):
    netrule.load(f"{SOUND_TEXT} partition_info {{ device_id: 1 }}".encode()).save(
        tmp_path, text=True
    )
    assert list(netrule.load(tmp_path).to_proto().partition_info[0].device_id) == [1]


def test_a_nested_net_in_an_argument_without_a_name_can_be_drawn():
    text = b'op { type: "If" input: "c" arg { n { op { type: "Relu" input: "x" output: "y" } } } }'
    assert "1 op" in netrule.load(text).draw().svg


def test_whole_numbers_may_have_a_point(tmp_path):
    types = read_value_info(write(tmp_path / "value_info.json", '{"x": [1.0, [1.0, 3.0]]}'))
    assert repr(types) == repr({"x": netrule.TensorType("float32", (1, 3))})


@pytest.mark.parametrize(
    "text",
    ['{"x": [true, [1]]}', '{"x": [1, [1.5]]}', '{"x": [1, [1e999]]}', '{"\\ud800": [1, []]}'],
)
def test_what_is_no_type_size_or_name(tmp_path, text):
    with pytest.raises(netrule.NetruleError, match="bad_value_info"):
        read_value_info(write(tmp_path / "value_info.json", text))


@pytest.mark.parametrize("subject", ["null", '"\\ud800"'])
def test_a_baseline_holds_text(tmp_path, subject):
    entry = f'{{"path": "a.pb", "check": "dead_op", "subject": {subject}, "count": 1}}'
    path = write(tmp_path / "baseline.json", f'{{"netrule_baseline": 1, "findings": [{entry}]}}')
    with pytest.raises(netrule.NetruleError, match="this is not a baseline"):
        read_baseline(path, may_be_new=False)


def test_a_baseline_with_a_text_for_its_version_needs_no_upgrade(tmp_path):
    path = write(tmp_path / "baseline.json", '{"netrule_baseline": "1", "findings": []}')
    with pytest.raises(netrule.NetruleError, match='is "1", not a version'):
        read_baseline(path, may_be_new=False)


def test_names_of_files_in_capitals(tmp_path):
    write(tmp_path / "net.pbtxt", SOUND_TEXT)
    write(tmp_path / "Value_Info.JSON", '{"x": [1, [1, 7]]}')
    assert netrule.load(tmp_path).info().inputs[0].type.shape[1] == 7
    write(tmp_path / "a.CASES", "find Tanh\nx = input([1])\ny = Relu(x)\n----\nno matches\n")
    result = netrule_command("rules", "test", tmp_path)
    assert "1 passed" in result.out + result.err


def test_a_finding_has_the_same_fingerprint_in_an_ascii_locale(tmp_path):
    write(tmp_path / "net.pbtxt", SOUND_TEXT + 'op { type: "Relu" input: "x" output: "é" }')
    arguments = ("audit", tmp_path, "--select", "dead_op", "--format", "csv")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "netrule", *arguments]
    result = subprocess.run(command, capture_output=True, env=os.environ | locale)
    assert "é".encode() in result.stdout
    assert result.stdout == netrule_command(*arguments).data


def test_another_encoding_is_named_as_the_cause(tmp_path, monkeypatch):
    with pytest.raises(netrule.NetruleError, match=r"1:7: .*this string is not UTF-8"):
        netrule.load(f'name: "café" {SOUND_TEXT}'.encode("cp1252"))
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "net.pbtxt", SOUND_TEXT)
    write(tmp_path / "pyproject.toml", '[tool.netrule]\nfail-on = "note"\n'.encode("utf-16"))
    assert (
        "pyproject.toml: error[bad_config]: this is not UTF-8" in netrule_command("audit", ".").err
    )


def test_a_date_that_python_cannot_hold(tmp_path):
    path = write(tmp_path / "net.pbtxt", SOUND_TEXT)
    assert "cast that column" in netrule_command("sql", "SELECT 'infinity'::DATE", path).err
