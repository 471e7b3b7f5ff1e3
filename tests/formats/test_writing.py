import os

import numpy as np
import pytest

import netrule
from build_example import tiny_resnet
from netrule.formats import wire
from support.command_line import netrule_command

UNKNOWN = wire.field(900, b"kept")
X = {"data": np.linspace(-1, 1, 768, dtype="f").reshape(1, 3, 16, 16)}


def op(type, input, output):
    fields = wire.field(1, input) + wire.field(2, output) + wire.field(4, type)
    return wire.field(2, fields + UNKNOWN)


def test_odd_encodings_survive_untouched(tmp_path):
    data = wire.field(8, b"y") + UNKNOWN + op(b"Relu", b"x", b"y") + wire.field(1, b"late name")
    netrule.load(data).optimize().save(tmp_path)
    assert (tmp_path / "predict_net.pb").read_bytes() == data


def test_unknown_fields_and_odd_names_survive_a_rewrite():
    name = b"caf\xe9 '\"\n"
    data = op(b"Copy", name, b"t") + op(b"Sin", b"t", b"\xff") + wire.field(8, b"\xff") + UNKNOWN
    result = netrule.load(data).optimize()
    assert result.to_proto().SerializeToString() == data.replace(
        op(b"Copy", name, b"t") + op(b"Sin", b"t", b"\xff"), op(b"Sin", name, b"\xff")
    )
    assert result.sql("SELECT name FROM blobs WHERE is_output").fetchall() == [("\\xff",)]


def test_text_never_drops_unknown_fields(tmp_path):
    with pytest.raises(netrule.NetruleError, match="save it as binary"):
        netrule.load(op(b"Relu", b"x", b"y")).save(tmp_path / "out", text=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", [False, True])
def test_a_saved_model_gives_the_same_answer(tmp_path, text):
    model = tiny_resnet()
    faster = model.optimize()
    faster.save(tmp_path, text=text)
    again = netrule.load(tmp_path)
    assert again.to_proto() == faster.to_proto()
    expected = model.compile("numpy").run(X)["prob"]
    np.testing.assert_allclose(again.compile().run(X)["prob"], expected, rtol=1e-4)
    assert (len(model.to_proto().op), len(again.to_proto().op)) == (14, 10)


def test_surviving_inputs_keep_their_order_and_new_weights_follow():
    listed = list(tiny_resnet().optimize().to_proto().external_input)
    assert listed[:3] == ["data", "fc_w", "fc_b"]
    assert sorted(listed[3:]) == [f"conv{n}_bn_{slot}" for n in (1, 2, 3) for slot in "bw"]


def test_outputs_are_declared_once_they_are_no_longer_the_unread_values():
    net = b"""op { type: "Tanh" input: "x" output: "a" } op { type: "Sin" input: "a" output: "b" }
              op { type: "Tanh" input: "x" output: "c" }"""
    assert list(netrule.load(net).optimize().to_proto().external_output) == ["b", "c"]


def test_an_input_that_looks_like_a_weight_is_still_one_after_saving(tmp_path):
    net = netrule.NetBuilder()
    net.output(net.op("Add", [net.input("x"), net.op("Relu", net.weight("k", [1.0]), "t")], "y"))
    model = net.build()
    model.optimize(inputs={"x": np.ones(1, "f"), "k": np.ones(1, "f")}).save(tmp_path)
    assert netrule.load(tmp_path).inputs == ["x", "k"]
    with pytest.raises(netrule.NetruleError, match="folded"):
        model.optimize().compile().run({"x": np.ones(1, "f"), "k": np.ones(1, "f")})


def test_another_nets_value_info_is_never_replaced(tmp_path):
    (tmp_path / "other_predict.pb").write_bytes(op(b"Relu", b"data", b"y"))
    (tmp_path / "value_info.json").write_text('{"data": [1, [9]]}')
    netrule.load(op(b"Relu", b"x", b"y")).save(tmp_path)
    with pytest.raises(netrule.NetruleError, match="describes other nets"):
        tiny_resnet().save(tmp_path)
    assert (tmp_path / "value_info.json").read_text() == '{"data": [1, [9]]}'


def test_the_input_is_never_written(tmp_path):
    tiny_resnet().save(tmp_path / "model")
    (tmp_path / "link").symlink_to("model")
    before = (tmp_path / "model/init_net.pb").read_bytes()
    with pytest.raises(netrule.NetruleError, match="never writes onto one"):
        netrule.load(tmp_path / "model").optimize().save(tmp_path / "link")
    assert (tmp_path / "model/init_net.pb").read_bytes() == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_output_whole(tmp_path, monkeypatch, failure):
    tiny_resnet().save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcomes = iter([None, failure])

    def fsync(_):
        if outcome := next(outcomes):
            raise outcome

    faster = tiny_resnet().optimize(verify=False)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((netrule.NetruleError, KeyboardInterrupt)):
        faster.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_wrong_kind_of_output_is_refused_before_any_work(tmp_path):
    (net := tmp_path / "net.pbtxt").write_text('op { type: "Relu" input: "x" output: "y" }')
    result = netrule_command("optimize", net, "-o", tmp_path / "out.onnx", "--rules", "absent")
    assert result.status == 2 and "a Caffe2 model is saved as a folder" in result.err
