"""Packs in_place and share_memory, and the relations that say when a rename is safe."""

import pytest

import netrule
from netrule import TensorType
from rules.nets import IMAGE, listing, net, rewritten, rows, rule_file
from support.shared import SHARED, needs_shared

CHAIN = "a = Softmax(x); c = Relu(a); d = Sigmoid(c); e = Tanh(d); y = Softmax(e)"


class TestInPlace:
    @pytest.mark.parametrize(
        ("types", "expected"),
        [
            ("*", "a = Softmax(x); a = Relu(a); a = Sigmoid(a); a = Tanh(a); y = Softmax(a)"),
            (
                "Relu|Sigmoid",
                "a = Softmax(x); a = Relu(a); a = Sigmoid(a); e = Tanh(a); y = Softmax(e)",
            ),
            ("Sigmoid", "a = Softmax(x); c = Relu(a); c = Sigmoid(c); e = Tanh(c); y = Softmax(e)"),
            ("Softmax", CHAIN),
        ],
    )
    def test_types_narrows_what_signatures_allow(self, types, expected):
        assert listing(rewritten(net(CHAIN), "in_place", types=types)) == expected

    @pytest.mark.parametrize("types", ["SpatialBN", "BatchNorm"])
    def test_types_takes_a_type_or_a_kind(self, types):
        model = net("a = Relu(x); y = SpatialBN(a, s, b, m, v, is_test=1)")
        assert listing(rewritten(model, "in_place", types=types)).startswith("y = Relu(x); y =")

    def test_a_chain_that_ends_in_an_output_is_renamed_backwards(self):
        result = rewritten(net("a = Relu(x); c = Tanh(a); y = Sigmoid(c)"), "in_place")
        assert listing(result) == "y = Relu(x); y = Tanh(y); y = Sigmoid(y)"
        assert result.report.rounds == 1

    def test_only_the_last_reader_overwrites(self):
        model = net("a = Relu(x); c = Tanh(a); d = Sigmoid(a); e = Max(d, c); y = Softmax(e)")
        expected = "a = Relu(x); c = Tanh(a); a = Sigmoid(a); a = Max(a, c); y = Softmax(a)"
        assert listing(rewritten(model, "in_place")) == expected

    @pytest.mark.parametrize(
        "text",
        [
            "a = Relu(x); y = Mul(a, a)",
            "a = Relu(x); y = Div(x, a)",
            "a = Relu(x); y = Add(x, a, broadcast=1)",
            "a = Relu(x); y = Sum(x, a)",
            "a = Relu(x); y = AffineChannel(a, s, b, is_learnable=1)",
        ],
    )
    def test_pairs_that_caffe2_refuses_or_that_read_twice(self, text):
        assert listing(rewritten(net(text), "in_place")) == listing(net(text))

    def test_an_op_without_a_signature_stays_as_it_is(self):
        model = net("a = Relu(x); c = Mystery(a); y = Relu(c)")
        result = model.optimize("in_place", verify=False, parameters={"types": "Mystery|Relu"})
        assert listing(result) == listing(model)

    def test_a_long_chain_takes_one_round(self):
        text = "; ".join(f"t{i + 1} = Relu(t{i})" for i in range(2000))
        result = net(text, "t2000", {"t0": (1,)}).optimize("in_place", verify=False)
        assert (result.report.rounds, _output_names(result)) == (1, {"t2000"})


class TestShareMemory:
    def test_a_chain_takes_turns_with_two_names(self):
        text = "; ".join(f"t{i + 1} = Softmax(t{i})" for i in range(6))
        result = rewritten(net(text, "t6", {"t0": IMAGE}), "share_memory")
        assert [op.output[0] for op in result.to_proto().op] == ["t1", "t2", "t1", "t2", "t1", "t6"]

    def test_a_value_keeps_its_name_to_itself_while_it_is_needed(self):
        text = "a = Tanh(x); c = Softmax(a); d = Softmax(c); e = Softmax(d); y = Sub(e, a)"
        expected = "a = Tanh(x); c = Softmax(a); d = Softmax(c); c = Softmax(d); y = Sub(c, a)"
        assert listing(rewritten(net(text), "share_memory")) == expected

    def test_devices_share_no_names(self):
        on_gpu = "device_type=1"
        model = net(
            f"""a = Relu(x); c = Relu(a); d = CopyCPUToGPU(c, {on_gpu})
            e = Relu(d, {on_gpu}); y = Relu(e, {on_gpu})"""
        )
        assert listing(model.optimize("share_memory", verify=False)) == listing(model)

    @needs_shared
    @pytest.mark.parametrize(
        ("name", "most"), [("resnet50", 4), ("densenet121", 5), ("inception_v1", 7)]
    )
    def test_published_nets_need_few_names(self, name, most):
        result = netrule.load(SHARED / "corpus" / name).optimize("share_memory", verify=False)
        assert len(_output_names(result)) <= most


def _output_names(model):
    return {name for op in model.to_proto().op for name in op.output}


class TestRenameSafety:
    MODEL = "a = Softmax(x); c = Relu(a); d = Softmax(c); e = Mul(d, full); y = Sub(e, c)"

    def renames(self, direction, op, name, types, text=MODEL, **options):
        query = f"""SELECT blobs.name FROM can_rename_{direction}({op}, '{name}', '{types}')
            JOIN blobs USING (blob) ORDER BY 1"""
        return [name for (name,) in rows(net(text, **options), query)]

    @pytest.mark.parametrize(
        ("op", "name", "types", "expected"),
        [
            pytest.param(1, "new", "", ["c"], id="an unused name"),
            pytest.param(2, "a", "", ["d"], id="the name of a dead value"),
            pytest.param(1, "a", "Relu", ["c"], id="in place"),
            pytest.param(1, "a", "Tanh|Mul", [], id="in place, but not of the types"),
            pytest.param(2, "c", "*", [], id="over a value that is read later"),
            pytest.param(1, "e", "*", [], id="a name that is written while it is needed"),
            pytest.param(0, "x", "*", [], id="an input's name"),
            pytest.param(3, "full", "*", [], id="a weight's name"),
            pytest.param(4, "new", "*", [], id="an output"),
        ],
    )
    def test_forwards(self, op, name, types, expected):
        assert self.renames("forwards", op, name, types) == expected

    @pytest.mark.parametrize(
        ("op", "name", "types", "expected"),
        [
            pytest.param(4, "y", "Sub", ["e"], id="the output's name, in place"),
            pytest.param(4, "y", "Relu", [], id="in place, but not of the types"),
            pytest.param(1, "y", "", ["a"], id="the output's name, long before it is written"),
            pytest.param(3, "new", "", ["d"], id="not the weight"),
            pytest.param(0, "new", "*", [], id="not the input"),
            pytest.param(2, "d", "*", [], id="a value that is read later"),
        ],
    )
    def test_backwards(self, op, name, types, expected):
        assert self.renames("backwards", op, name, types) == expected

    def test_types_never_overrides_a_signature(self):
        text = "a = Relu(x); c = Softmax(a); y = Relu(c)"
        assert self.renames("forwards", 1, "a", "Softmax", text) == []

    def test_a_name_in_a_nested_net_is_neither_given_nor_taken(self):
        text = "a = Relu(x); c = Relu(x); y = Relu(c); If(flag, then_net='own = Tanh(a)')"
        inputs = {"x": IMAGE, "flag": TensorType("bool", (1,))}
        assert self.renames("forwards", 0, "new", "*", text, inputs=inputs) == []
        assert self.renames("forwards", 1, "own", "*", text, inputs=inputs) == []
        assert self.renames("forwards", 1, "new", "*", text, inputs=inputs) == ["c"]

    def test_a_users_rule_imports_them(self, tmp_path):
        rules = """import rename
rewrite rename_relu_results:
  match op: y = Relu(x), can_rename_forwards(op, x.name, "Relu", y)
  where x.name != y.name
  into  rename y to x.name
"""
        result = rewritten(net(CHAIN), rule_file(tmp_path, rules))
        assert listing(result).startswith("a = Softmax(x); a = Relu(a); d = Sigmoid(a)")
