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


def test_an_init_net_that_fills_nothing_of_use(tmp_path):
    a, b = layer("x", "w"), layer("x", "v")
    a.save(tmp_path / "a")
    b.save(tmp_path / "b")
    for net, init in [
        (tmp_path / "a", tmp_path / "b" / "init_net.pb"),
        (a.to_proto(), b.init_proto()),
    ]:
        with pytest.raises(netrule.NetruleError, match=r"wrong_init.*fills nothing that"):
            netrule.load(net, init)
    assert netrule.load(tmp_path / "a", b"").info().missing_weights == 2


def test_a_key_of_value_info_must_name_a_blob_of_some_net_beside_it(tmp_path):
    layer("features", "w").save(tmp_path)
    net = tmp_path / "predict_net.pb"
    types = {"features": [1, [1, 7]], "feature": [1, [1, 7]]}
    (tmp_path / "value_info.json").write_text(json.dumps(types))
    with pytest.raises(netrule.NetruleError, match=r'(?s)"feature" is no blob.*mean "features"'):
        netrule.load(net)
    (tmp_path / "other.pb").write_bytes(layer("feature", "w").to_proto().SerializeToString())
    assert netrule.load(net).info().inputs[0].type.shape == ("N", 7)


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
