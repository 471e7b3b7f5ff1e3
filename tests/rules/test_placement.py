"""Devices, nodes and engines: pack to_cpu, and what other rules do with them."""

import pytest

import netrule
from rules.nets import CONV, IMAGE, NORM, listing, net, rewritten, rows, rule_file, types
from support.shared import SHARED, needs_shared

GPU = "device_type=1, device_id=1"


def devices(proto):
    """Return every device type that a net states, its nested nets included."""
    found = {proto.device_option.device_type}
    for op in proto.op:
        found.add(op.device_option.device_type)
        found.update(*(devices(argument.n) for argument in op.arg if argument.HasField("n")))
    return found


def on_gpu(model):
    protos = model.to_proto(), model.init_proto()
    for proto in protos:
        proto.device_option.device_type = 1
    return netrule.load(*protos)


def assert_on_cpu(model):
    assert devices(model.to_proto()) == devices(model.init_proto()) == {0}


class TestToCpu:
    def test_an_op_keeps_its_node_and_loses_its_device_and_gpu_engine(self):
        model = net(f"t = Relu(x, {GPU}, engine='CUDNN', node_name='n'); y = Tanh(t, engine='OWN')")
        query = "SELECT device_type, device_id, node_name, engine FROM ops ORDER BY op"
        assert rows(rewritten(model, "to_cpu"), query) == [(0, 0, "n", ""), (0, 0, "", "OWN")]

    def test_the_devices_of_the_net_and_of_its_init_net(self):
        assert_on_cpu(rewritten(on_gpu(net(CONV, "t")), "to_cpu"))

    def test_every_op_of_the_init_net_even_if_the_net_does_not_read_it(self):
        model = net(CONV, "t")
        init = model.init_proto()
        unread = net(f"k = ConstantFill(shape=[1], {GPU}); k = Relu(k, {GPU})", "", {})
        init.op[0].device_option.device_type = 1
        init.op.extend(unread.to_proto().op)
        assert_on_cpu(netrule.load(model.to_proto(), init).optimize("to_cpu"))

    def test_nested_nets_and_their_ops(self):
        inputs = {"x": IMAGE, "flag": netrule.TensorType("bool", (1,))}
        proto = net(f"y = Relu(x); If(flag, then_net='y = Tanh(x, {GPU})')", "y", inputs).to_proto()
        proto.op[1].arg[0].n.device_option.device_type = 1
        assert_on_cpu(netrule.load(proto).optimize("to_cpu", verify=False))

    def test_copies_between_devices_become_plain_copies_that_default_removes(self):
        model = net(f"a = CopyCPUToGPU(x, {GPU}); c = Relu(a, {GPU}); y = CopyGPUToCPU(c, {GPU})")
        assert types(rewritten(model, "to_cpu")) == "Copy Relu Copy"
        assert listing(rewritten(model, ["to_cpu", "default"])) == "y = Relu(x)"

    @needs_shared
    def test_a_published_gpu_model(self):
        model = netrule.load(SHARED / "corpus" / "resnet_cifar10")
        assert 1 in devices(model.to_proto())
        assert_on_cpu(model.optimize("to_cpu", verify=False))


class TestOtherRules:
    PLACE = f"{GPU}, node_name='n'"

    def test_a_replacement_and_its_new_weights_inherit_the_placement(self):
        text = f"""t = Conv(x, w, kernel=1, engine='CUDNN', {self.PLACE})
            y = SpatialBN(t, s, b, m, v, is_test=1, {self.PLACE})"""
        result = rewritten(net(text))
        place = "device_type, device_id, node_name"
        assert rows(result, f"SELECT type, engine, {place} FROM ops") == [
            ("Conv", "CUDNN", 1, 1, "n")
        ]
        assert rows(result, f"SELECT {place} FROM tensors") == [(1, 1, "n")] * 2

    def test_new_weights_go_to_the_nets_device(self):
        result = rewritten(on_gpu(net(f"{CONV}; y = {NORM.format('t')}")))
        assert rows(result, "SELECT device_type FROM tensors") == [(1,), (1,)]

    def test_an_op_of_another_kind_inherits_too(self):
        model = net(f"t = AffineChannel(x, s, b, {GPU}); y = Scale(t, scale=2.0, {GPU})")
        assert rows(rewritten(model), "SELECT type, device_id FROM ops") == [("SpatialBN", 1)]

    @pytest.mark.parametrize("place", ["device_type=1", "node_name='far'"])
    @pytest.mark.parametrize(
        "text",
        [
            CONV + "; y = SpatialBN(t, s, b, m, v, is_test=1, {0})",
            "t = Relu(x); u = Copy(t, {0}); y = Softmax(u, {0})",
            "t = Relu(x); u = Relu(x, {0}); y = Max(t, u)",
        ],
    )
    def test_no_work_moves_between_places(self, text, place):
        model = net(text.format(place))
        assert types(model.optimize(verify=False)) == types(model)

    def test_a_users_rule_matches_and_sets_placement(self, tmp_path):
        rules = """rewrite move_relus:
  match op: Relu(x, device_type=0, node_name="near", engine="")
  into  set op.device_type = 1, set op.node_name = "far", set op.engine = "CUDNN"
"""
        model = net("t = Relu(x, node_name='near'); y = Relu(t)")
        result = rewritten(model, rule_file(tmp_path, rules))
        query = "SELECT device_type, node_name, engine FROM ops ORDER BY op"
        assert rows(result, query) == [(1, "far", "CUDNN"), (0, "", "")]
