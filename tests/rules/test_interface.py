"""Declare and Export ops, the strict checks, and cutting."""

import numpy as np
import pytest

import netrule
from netrule import NetruleError
from rules.nets import CONV, IMAGE, NORM, listing, net, rewritten, rows, sample_feeds, types

THREE_OPS = "a = Relu(x); z = Tanh(a); y = Sigmoid(a)"
SIX_OPS = f"x = Declare(); {THREE_OPS}; Export(y); Export(z)"


def lists(model):
    proto = model.to_proto()
    return list(proto.external_input), list(proto.external_output)


def reloaded(model, **options):
    return netrule.load(model.to_proto(), model.init_proto(), **options)


class TestDeclareExport:
    @pytest.mark.parametrize("text", [False, True])
    def test_six_ops_survive_a_save_and_a_load(self, tmp_path, text):
        rewritten(net(THREE_OPS, "y z"), "declare_export").save(tmp_path, text=text)
        loaded = netrule.load(tmp_path)
        assert (listing(loaded), lists(loaded)) == (SIX_OPS, ([], []))
        assert rows(loaded, "SELECT count(*) FROM ops") == [(6,)]

    def test_the_lists_come_back_in_their_order(self):
        inputs = {"unread": IMAGE, "x": IMAGE, "other": IMAGE}
        model = net("z = Mul(other, full); y = Add(z, x)", "y x z y", inputs)
        back = reloaded(model.optimize("declare_export")).optimize("external_lists")
        assert back.to_proto() == model.to_proto()

    @pytest.mark.parametrize("pack", ["declare_export", "external_lists"])
    def test_a_second_pass_changes_nothing(self, pack):
        once = net(THREE_OPS, "y z").optimize(pack)
        assert once.optimize(pack).to_proto() == once.to_proto()

    def test_the_ops_are_the_interface_for_info_and_run(self):
        model = net(f"x = Declare(); {THREE_OPS}; Export(a); Export(y)", "", {})
        info = model.info()
        assert [[port.name for port in side] for side in (info.inputs, info.outputs)] == [
            ["x"],
            ["a", "y"],
        ]
        results = model.compile().run({"x": np.float32([-1, 0])})
        assert {name: value.tolist() for name, value in results.items()} == {
            "a": [0, 0],
            "y": [0.5, 0.5],
        }

    def test_optimize_declares_new_weights_and_drops_the_old(self):
        model = net(f"{CONV}; u = {NORM.format('t')}; y = Relu(u); dead = Tanh(x)")
        result = rewritten(model.optimize("declare_export"))
        assert (types(result), lists(result)) == ("Declare " * 3 + "Conv Relu Export", ([], []))
        assert result.inputs == ["x"]
        assert lists(result.optimize("external_lists")) == lists(model.optimize())

    def test_a_cut_keeps_the_form(self):
        model = reloaded(net(SIX_OPS, "", {}), inputs={"a": IMAGE}, outputs=["z"])
        assert (listing(model), lists(model)) == ("a = Declare(); z = Tanh(a); Export(z)", ([], []))


class TestStrict:
    FAULTS = (
        ("unused_input", "spare", net("y = Relu(x)", "y", {"x": IMAGE, "spare": IMAGE})),
        ("undefined_output", "lost", net("y = Relu(x)", "y lost")),
        ("undefined_input", "early", net("y = Add(x, early); early = Relu(x)")),
    )

    @pytest.mark.parametrize("as_ops", [False, True])
    @pytest.mark.parametrize(("check", "name", "model"), FAULTS)
    def test_refuses_the_load_and_names_the_blob(self, check, name, model, as_ops):
        model = model.optimize("declare_export", verify=False) if as_ops else model
        with pytest.raises(NetruleError, match=f'"{name}"') as caught:
            reloaded(model, strict=True)
        assert [diagnostic.id for diagnostic in caught.value.diagnostics] == [check]

    @pytest.mark.parametrize("model", [model for _, _, model in FAULTS])
    def test_otherwise_such_a_net_loads_and_keeps_its_entries(self, model):
        assert lists(model.optimize(verify=False)) == lists(model)

    def test_every_fault_is_reported_in_one_run(self):
        model = net("y = Add(x, early)", "y lost", {"x": IMAGE, "spare": IMAGE})
        with pytest.raises(NetruleError) as caught:
            reloaded(model, strict=True)
        assert [d.id for d in caught.value.diagnostics] == [check for check, _, _ in self.FAULTS]

    def test_a_sound_net_loads(self):
        model = net("y = Mul(x, full)", "y through", {"x": IMAGE, "through": IMAGE})
        assert reloaded(model, strict=True).outputs == ["y", "through"]


class TestCut:
    MODEL = net(f"a = Relu(x); {CONV}; u = Mul(a, full); y = Add(u, t); Print(y)")

    @pytest.mark.parametrize(
        ("inputs", "outputs", "ops", "external"),
        [
            ([], ["u"], "a = Relu(x); u = Mul(a, full)", {"x", "full"}),
            (["a"], ["u"], "u = Mul(a, full)", {"a", "full"}),
            (["u"], [], "t = Conv(x, w); y = Add(u, t)", {"u", "x", "w"}),
            (["u", "t"], [], "y = Add(u, t)", {"u", "t"}),
            ([], ["t", "a"], "a = Relu(x); t = Conv(x, w)", {"x", "w"}),
        ],
    )
    def test_only_what_lies_between_stays(self, inputs, outputs, ops, external):
        part = reloaded(self.MODEL, inputs=dict.fromkeys(inputs, IMAGE), outputs=outputs)
        assert listing(part) == ops
        assert (set(lists(part)[0]), lists(part)[1]) == (external, outputs or ["y"])
        assert {op.output[0] for op in part.init_proto().op} == external & {"full", "w"}

    def test_two_halves_compute_the_whole(self):
        whole = net(f"{CONV}; t = Relu(t); u = Mul(t, full); y = Tanh(u)")
        feed, _ = sample_feeds(whole)
        middle = reloaded(whole, outputs=["t"]).compile().run(feed)
        result = reloaded(whole, inputs={"t": IMAGE}).compile().run(middle)
        np.testing.assert_allclose(result["y"], whole.compile().run(feed)["y"], 1e-5)

    def test_an_unknown_name_gets_a_suggestion(self):
        with pytest.raises(NetruleError, match='did you mean "full"'):
            reloaded(self.MODEL, outputs=["fulll"])
