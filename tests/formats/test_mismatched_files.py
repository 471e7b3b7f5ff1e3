"""Files that belong to another model, and slips in building one, are refused by name."""

import json

import numpy as np
import pytest

import netrule
from support.command_line import netrule_command


def layer(x, w):
    net = netrule.NetBuilder()
    weights = net.weight(w, np.ones((2, 7))), net.weight(f"{w}_b", np.ones(2))
    net.output(net.op("FC", [net.input(x), *weights], "y"))
    return net.build()


def test_an_init_net_that_is_given_is_used_whatever_it_fills():
    model = netrule.load(layer("x", "w").to_proto(), layer("x", "v").init_proto())
    assert model.info().missing_weights == 2


def test_a_slip_in_value_info_must_not_leave_an_input_as_a_weight(tmp_path):
    layer("x", "features").save(tmp_path)
    net, info = tmp_path / "predict_net.pb", tmp_path / "value_info.json"
    info.write_text(json.dumps({"unrelated": [1, [1]]}))
    assert netrule.load(net).inputs == ["x"]
    info.write_text(json.dumps({"feature": [1, [2, 7]]}))
    with pytest.raises(netrule.NetruleError, match=r'(?s)"feature" is no blob.*mean "features"'):
        netrule.load(net)
    (tmp_path / "other.pb").write_bytes(layer("feature", "w").to_proto().SerializeToString())
    assert netrule.load(net).inputs == ["x"]


def test_the_builder_refuses_a_misspelt_argument():
    net = netrule.NetBuilder()
    net.output(net.op("MaxPool", net.input("x"), "y", kernel=3, padding=1))
    with pytest.raises(netrule.NetruleError, match=r'op 0 \(MaxPool\) ignores .* "padding"'):
        net.build()
    assert net.build(check=False).outputs == ["y"]


def test_info_suggests_a_shape_that_suits_the_net_and_what_to_do_with_a_tree(tmp_path):
    layer("x", "w").save(tmp_path / "a")
    assert netrule_command("info", tmp_path / "a").err.endswith("--input x=2,7\n")
    assert "SELECT path FROM models" in netrule_command("info", tmp_path).err
