"""The ways in which graph rewrites go wrong, a class for each. Verification is off throughout."""

import numpy as np
import pytest

import netrule
from netrule import TensorType
from rules.nets import (
    CONV,
    IMAGE,
    NORM,
    WEIGHTS,
    assert_same_results,
    listing,
    net,
    rewritten,
    rows,
    sample_feeds,
    types,
)

WITH_FLAG = {"flag": TensorType("bool", (1,)), "x": IMAGE}
RENAMING_PACKS = ["default", "in_place", "share_memory"]


def unchanged(model, rules="default"):
    return model.optimize(rules, verify=False).to_proto() == model.to_proto()


class TestSharedConstant:
    def test_two_convs_on_one_filter_each_get_their_own(self):
        model = net(
            f"""{CONV}; y = {NORM.format("t")}
            u = Conv(other, w, kernel=1); z = SpatialBN(u, b, s, m, v, is_test=1)""",
            "y z",
            {"x": IMAGE, "other": IMAGE},
        )
        first, second = rewritten(model).to_proto().op
        assert first.type == second.type == "Conv"
        assert first.input[1] != second.input[1]

    def test_a_filter_stays_for_its_other_reader(self):
        result = rewritten(net(f"{CONV}; u = {NORM.format('t')}; y = Conv(u, w, kernel=1)"))
        assert types(result) == "Conv Conv"
        assert listing(result).endswith("y = Conv(u, w)")

    def test_one_constant_in_several_slots(self):
        model = net("t = Conv(x, w, v, kernel=1); y = SpatialBN(t, v, v, v, v, is_test=1)")
        assert types(rewritten(model)) == "Conv"

    def test_a_weight_that_is_an_output_keeps_its_value(self):
        assert types(rewritten(net(f"{CONV}; y = {NORM.format('t')}", "y w"))) == "Conv"

    def test_the_original_model_keeps_its_weights(self):
        model = net(f"{CONV}; y = {NORM.format('t')}")
        (feed, _), before = sample_feeds(model), model.init_proto()
        expected = model.compile("numpy").run(feed)["y"]
        model.optimize(verify=False)
        assert model.init_proto() == before
        np.testing.assert_array_equal(model.compile("numpy").run(feed)["y"], expected)


class TestSecondReader:
    PAIRS = (
        f"{CONV}; y = {NORM.format('t')}",
        f"{CONV}; y = Mul(t, s, broadcast=1, axis=1)",
        "t = AffineChannel(x, s, b); y = Scale(t, scale=2.0)",
        "t = Scale(x, scale=3.0); y = Scale(t, scale=2.0)",
        "t = PadImage(x, pad=1); y = Conv(t, w, kernel=1)",
        "t = Transpose(x, axes=[1, 0, 2, 3]); y = Transpose(t, axes=[0, 1, 3, 2])",
    )

    @pytest.mark.parametrize("pair", PAIRS)
    def test_only_a_value_that_nothing_else_needs_is_fused_away(self, pair):
        assert rewritten(net(pair)).report.ops_after == 1
        assert rewritten(net(f"{pair}; z = Tanh(t)", "y z")).report.ops_after == 3
        assert rewritten(net(pair, "y t")).report.ops_after == 2

    def test_a_second_output_that_is_read_keeps_its_op(self):
        model = net("t = Relu(x); u, sizes = Concat(t, axis=1); y = Tanh(u)", "y sizes")
        assert types(rewritten(model)) == "Relu Concat Tanh"


class TestNestedRead:
    BRANCHES = "If(flag, then_net='y = Tanh(t)', else_net='y = Sigmoid(t)')"

    @pytest.mark.parametrize("pack", RENAMING_PACKS)
    @pytest.mark.parametrize(
        "text",
        [
            "t = Relu(x); y = Negative(x)",
            "a = Relu(x); t = Copy(a); y = Negative(x)",
            "t = Relu(x); y = Sigmoid(t)",
            "t = Relu(x); a = Tanh(t); c = Softmax(a); d = Softmax(c); y = Softmax(d)",
            f"{CONV}; y = {NORM.format('t')}",
            "a = Relu(x); t = Relu(x); y = Tanh(a)",
            "t = Tanh(full); y = Relu(x)",
        ],
    )
    def test_a_value_that_a_branch_reads_stays(self, text, pack):
        result = rewritten(net(f"{text}; z = Negative(y); {self.BRANCHES}", "y z", WITH_FLAG), pack)
        assert ["t"] in [op.output for op in result.to_proto().op]

    def test_a_weight_that_only_a_branch_reads_stays(self):
        text = "y = Relu(x); If(flag, then_net='y = Mul(y, k)')"
        result = rewritten(net(text, "y", WITH_FLAG, k=WEIGHTS["full"]))
        assert rows(result, "SELECT name FROM tensors") == [("k",)]

    def test_a_value_that_a_branch_may_leave_alone_is_not_dead(self):
        model = net("y = Relu(x); If(flag, then_net='y = Tanh(x)')", "y", WITH_FLAG)
        assert types(rewritten(model)) == "Relu If"


class TestInterfaceChange:
    def test_an_output_keeps_its_name(self):
        assert listing(rewritten(net("t = Relu(x); y = Copy(t)"))) == "y = Relu(x)"

    @pytest.mark.parametrize(
        ("text", "outputs"),
        [
            ("y = Copy(x)", "y"),
            ("y = Copy(full)", "y"),
            ("y = Relu(x); z = Copy(y)", "y z"),
            ("y = Relu(x); z = Relu(x)", "y z"),
        ],
    )
    def test_two_names_of_the_interface_never_become_one(self, text, outputs):
        assert listing(rewritten(net(text, outputs))) == text

    def test_one_value_cannot_take_the_names_of_two_outputs(self):
        result = rewritten(net("t = Relu(x); z = Copy(t); y = Copy(t)", "y z"))
        assert types(result) == "Relu Copy"

    def test_an_input_that_only_dead_code_reads_can_still_be_fed(self):
        model = net("y = Relu(x); dead = Tanh(other)", "y", {"other": IMAGE, "x": IMAGE})
        result = model.optimize(verify=False)
        assert (types(result), result.to_proto().external_input) == ("Relu", ["other", "x"])
        assert_same_results(model, result, sample_feeds(model))

    def test_a_net_that_declares_no_outputs_keeps_those_it_implies(self):
        result = rewritten(net("t = Relu(x); y = Copy(t); z = Tanh(x)", outputs=""))
        assert (listing(result), result.outputs) == ("y = Relu(x); z = Tanh(x)", ["y", "z"])


class TestFalseConstant:
    def test_the_placeholder_of_an_input(self):
        stored = net(f"x = Scale(data, scale=2.0); {CONV}", "t", {}, data=np.zeros(IMAGE))
        model = netrule.load(stored.to_proto(), stored.init_proto())
        result = rewritten(model, feeds=[{"data": WEIGHTS["full"].astype(np.float32)}] * 2)
        assert (types(result), result.inputs) == ("Scale Conv", ["data"])

    @pytest.mark.parametrize("weight", ["w", "s"])
    @pytest.mark.parametrize("first", [True, False])
    def test_a_weight_that_the_net_updates(self, weight, first):
        parts = [f"{CONV}; y = {NORM.format('t')}", f"{weight} = Scale({weight}, scale=0.5)"]
        result = rewritten(net("; ".join(parts[::-1] if first else parts)))
        assert sorted(types(result).split()) == ["Conv", "Scale", "SpatialBN"]

    def test_random_ops_are_neither_folded_nor_merged(self):
        fill = "UniformFill(shape=[2])"
        model = net(f"a = {fill}; c = {fill}; y = Sum(a, c, x)", inputs={"x": (2,)})
        assert types(model.optimize(verify=False)) == "UniformFill UniformFill Sum"

    @pytest.mark.parametrize("fill", ["XavierFill", "Load"])
    def test_a_weight_whose_value_the_init_net_does_not_hold(self, fill):
        stored = net(f"{CONV}; y = {NORM.format('t')}")
        init = stored.init_proto()
        init.op[0].type = fill
        assert types(netrule.load(stored.to_proto(), init).optimize(verify=False)) == types(stored)

    @pytest.mark.parametrize(
        "text",
        [
            "t, old = Reshape(x, shape=[1, -1]); y = Relu(t)",
            "t = Shape(x); y = Cast(t, to=1)",
            "t = ConstantFill(x, value=1.0); y = Relu(t)",
        ],
    )
    def test_the_batch_size_of_a_sample(self, text):
        model = net(text, inputs={"x": (1, 4)})
        feeds = [{"x": np.ones((batch, 4), np.float32)} for batch in (1, 3)]
        assert types(rewritten(model, feeds=feeds)) == types(model)


@pytest.mark.parametrize("pack", RENAMING_PACKS)
class TestClobber:
    @pytest.mark.parametrize(
        ("text", "outputs", "kept"),
        [
            ("t = Relu(other); y = Add(x, t)", "y", "other"),
            ("y = Sum(full, x)", "y", "full"),
            ("t = Copy(full); t = Add(t, x); y = Tanh(t)", "y", "full"),
            ("t = Copy(other); t = Add(t, x); y = Tanh(t)", "y", "other"),
            (f"{CONV}; y = Sum(other, t)", "y", "other"),
            (f"{CONV}; y = Sum(full, t)", "y", "full"),
        ],
    )
    def test_inputs_and_weights_are_never_written(self, pack, text, outputs, kept):
        result = rewritten(net(text, outputs, {"x": IMAGE, "other": IMAGE}), pack)
        assert all(kept not in op.output for op in result.to_proto().op)

    @pytest.mark.parametrize(
        ("text", "outputs"),
        [
            ("t = Tanh(x); u = Relu(t); y = Sub(t, u)", "y"),
            ("y = Tanh(x); u = Relu(y); z = Softmax(u)", "y z"),
            (f"a = Tanh(x); {CONV}; u = Sum(a, t); y = Sub(a, u)", "y"),
        ],
    )
    def test_a_value_that_is_needed_later_is_not_overwritten(self, pack, text, outputs):
        (value,), *later = (op.output for op in rewritten(net(text, outputs), pack).to_proto().op)
        assert [value] not in later[:-1]

    def test_a_folded_constant_is_not_overwritten(self, pack):
        text = "k = ConstantFill(shape=[2, 2, 3, 3], value=1.0); k = Add(k, x); y = Softmax(k)"
        result = rewritten(net(text), pack)
        weights = {name for (name,) in rows(result, "SELECT name FROM tensors")}
        assert all(weights.isdisjoint(op.output) for op in result.to_proto().op)


class TestSharedStorage:
    # Our executor copies for an Alias, so only the written net shows these.
    @pytest.mark.parametrize("pack", RENAMING_PACKS)
    @pytest.mark.parametrize(
        "text",
        [
            "t = Tanh(x); a = Alias(t); u = Relu(t); y = Sub(a, u)",
            "t = Tanh(x); a = Alias(t); u = Relu(a); y = Sub(t, u)",
            "a = Alias(x); u = Relu(a); y = Softmax(u)",
            "t = Tanh(x); a = Alias(t); t = Relu(t); y = Softmax(a)",
            "t = Tanh(x); a = Alias(t); t = Sigmoid(x); y = Softmax(a)",
            "t = Tanh(x); a = Alias(t); u = Softmax(x); c = Softmax(u); y = Max(a, c)",
        ],
    )
    def test_neither_side_of_an_alias_gives_or_takes_a_name(self, text, pack):
        before = net(text).to_proto().op
        after = net(text).optimize(pack, verify=False).to_proto().op
        shared = {name for op in before if op.type == "Alias" for name in (*op.input, *op.output)}
        for old, new in zip(before, after, strict=True):
            assert shared.intersection(new.output) == shared.intersection(old.output)

    def test_a_copy_protects_a_value_from_a_later_write_in_place(self):
        result = rewritten(net("t = Tanh(x); c = Copy(t); t = Relu(t); y = Sub(c, t)"))
        tanh, relu, _ = result.to_proto().op
        assert relu.output != tanh.output

    def test_a_copy_of_an_input_that_the_net_overwrites_stays(self):
        result = rewritten(net("c = Copy(x); x = Relu(x); y = Sub(c, x)"))
        assert types(result) == "Copy Relu Sub"

    def test_a_copy_protects_a_value_from_a_write_through_an_alias(self):
        model = net("t = Tanh(x); c = Copy(t); a = Alias(t); a = Relu(a); y = Sub(c, a)")
        assert types(model.optimize(verify=False)) == types(model)


class TestNameReuse:
    def test_fusing_does_not_put_a_conv_in_place(self):
        text = f"a = Relu(x); c = Conv(a, w, kernel=1); a = {NORM.format('c')}; y = Softmax(a)"
        _, conv, _ = rewritten(net(text)).to_proto().op
        assert conv.output[0] not in conv.input

    def test_a_conv_that_would_write_the_input_it_reads_is_not_fused(self):
        result = rewritten(net(f"{CONV}; x = {NORM.format('t')}", "x"))
        assert all(op.type != "Conv" or op.output[0] != "x" for op in result.to_proto().op)

    def test_two_names_that_take_turns(self):
        layer = f"c = Conv(a, w, kernel=1); a = {NORM.format('c')}; "
        result = rewritten(net(f"a = Relu(x); {layer * 3}y = Softmax(a)"))
        assert types(result) == "Relu Conv Conv Conv Softmax"
        assert all(op.output[0] not in op.input for op in result.to_proto().op)

    def test_a_fresh_name_is_one_that_no_net_uses(self):
        text = f"{CONV}; y = {NORM.format('t')}"
        _, filter, bias = net(text).optimize(verify=False).to_proto().op[0].input
        branch = f"If(flag, then_net='{bias} = Tanh(x); z = Relu({bias})')"
        model = net(f"{filter} = Tanh(x); z = Relu({filter}); {branch}; {text}", "y z", WITH_FLAG)
        assert {filter, bias}.isdisjoint(rewritten(model).to_proto().op[-1].input)

    def test_ops_that_read_different_versions_of_a_name_are_no_duplicates(self):
        text = "a = Relu(x); c = Softmax(a); a = Tanh(x); d = Softmax(a); y = Sub(c, d)"
        assert types(rewritten(net(text))) == "Relu Softmax Tanh Softmax Sub"


class TestIgnoredArgument:
    @pytest.mark.parametrize("group", [1, 2])
    @pytest.mark.parametrize("order", ["NCHW", "NHWC"])
    @pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
    def test_groups_and_order(self, layer, order, group):
        values = np.random.default_rng(2)
        inner = 4 // group
        weights = {name: values.uniform(0.5, 2, 4) for name in "sbmv"}
        weights["w"] = values.normal(size=(4, inner, 2, 2) if order == "NCHW" else (4, 2, 2, inner))
        text = f"""t = {layer}(x, w, kernel=2, stride=2, group={group}, order='{order}')
            y = SpatialBN(t, s, b, m, v, is_test=1, epsilon=0.5, order='{order}')"""
        assert types(rewritten(net(text, inputs={"x": (2, 4, 4, 4)}, **weights))) == layer

    @pytest.mark.parametrize(
        "step",
        [
            "SpatialBN(t, s, b, m, v, is_test=1, order='NHWC')",
            "AffineChannel(t, s, b, order='NHWC')",
            "Mul(t, s, broadcast=1, axis=0)",
            "Mul(t, s, broadcast=1, axis=2)",
            "Mul(t, s, broadcast=1, axis_str='C', order='NHWC')",
            "Mul(t, s, broadcast=1)",
            "Mul(t, s)",
        ],
    )
    def test_a_step_along_another_axis_of_the_same_size(self, step):
        model = net(f"{CONV}; y = {step}", inputs={"x": (2, 2, 2, 2)})
        assert types(rewritten(model)) == types(model)

    @pytest.mark.parametrize(("axis", "expected"), [(1, "FC Mul"), (2, "FC")])
    def test_the_axis_of_an_fc(self, axis, expected):
        text = f"t = FC(x, k, b, axis=2); y = Mul(t, s, broadcast=1, axis={axis})"
        assert (
            types(rewritten(net(text, inputs={"x": (2, 2, 2)}, k=[[1.0, 2], [3, 4]]))) == expected
        )

    @pytest.mark.parametrize(
        "step",
        [
            "y, m, v, mean, var = SpatialBN(t, s, b, m, v, is_test=0)",
            "y, mask = Dropout(t, is_test=0)",
        ],
    )
    def test_training_mode(self, step):
        model = net(f"{CONV}; {step}")
        assert types(model.optimize(verify=False)) == types(model)

    def test_ops_that_differ_in_an_argument_are_no_duplicates(self):
        text = "a = Softmax(x, axis=1); c = Softmax(x, axis=2); y = Sub(a, c)"
        assert types(rewritten(net(text))) == "Softmax Softmax Sub"

    def test_fills_that_differ_in_their_values_are_no_duplicates(self):
        fills = [f"GivenTensorFill(shape=[2], values=[1.0, {last}])" for last in (2.0, 3.0)]
        text = f"a = {fills[0]}; c = {fills[1]}; t = Mul(x, a); y = Max(t, c)"
        assert types(rewritten(net(text, inputs={"x": (2,)}))) == "Mul Max"


class TestPadding:
    @pytest.mark.parametrize(
        "text",
        [
            "t = PadImage(x, pad=1); y = MaxPool(t, kernel=2)",
            "t = PadImage(x, pad=1); y = AveragePool(t, kernel=2)",
            "t = PadImage(x, pad=1); y = ConvTranspose(t, w, kernel=1)",
            "t = PadImage(x, pad=1); y = Conv(t, w, kernel=1, stride=2, legacy_pad=1)",
            "t = PadImage(x, pad=1); y = Conv(t, w, kernel=1, stride=2, legacy_pad=2)",
            "t = PadImage(x, pad=1, value=1.0); y = Conv(t, w, kernel=1)",
            "t = PadImage(x, pad=1, mode='reflect'); y = Conv(t, w, kernel=1)",
        ],
    )
    def test_padding_that_the_next_op_cannot_do(self, text):
        assert listing(rewritten(net(text))) == listing(net(text))

    @pytest.mark.parametrize(
        "own", ["pad=1", "pads=[0, 1, 2, 0]", "pad_t=1, pad_l=0, pad_b=0, pad_r=2", "stride=2"]
    )
    def test_each_side_adds_to_the_convs_own_however_that_is_spelt(self, own):
        text = f"t = PadImage(x, pads=[1, 2, 0, 3]); y = Conv(t, w, b, kernel=1, {own})"
        assert types(rewritten(net(text))) == "Conv"

    def test_a_shift_does_not_move_into_a_padded_conv_after_it(self):
        model = net("t = Add(x, b, broadcast=1, axis=1); y = Conv(t, w, kernel=1, pad=1)")
        assert types(rewritten(model)) == "Add Conv"


class TestTypeSlip:
    def test_casts_there_and_back_truncate(self):
        model = net("t = Cast(x, to=2); u = Cast(t, to=1); y = Tanh(u)")
        assert types(rewritten(model)) == "Cast Cast Tanh"

    @pytest.mark.parametrize("shape", [(3, 2), (1, 1, 1), (1, 1, 2)])
    def test_ones_that_change_the_shape(self, shape):
        model = net("t = Mul(x, k); y = Tanh(t)", inputs={"x": (1, 2)}, k=np.ones(shape))
        assert types(rewritten(model, feeds=[{"x": np.ones((1, 2), np.float32)}])) == "Mul Tanh"

    @pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (1, 1, 2, 1, 1), (3, 1, 1)])
    def test_a_factor_that_changes_the_shape_of_a_layers_result(self, shape):
        weights = {"w": np.ones((2 if 2 in shape else 1, 2, 1, 1)), "k": np.full(shape, 2.0)}
        assert types(rewritten(net(f"{CONV}; y = Mul(t, k)", **weights))) == "Conv Mul"

    def test_integer_division_is_not_merged(self):
        text = "t = Div(x, k, broadcast=1, axis=1); y = Mul(t, k, broadcast=1, axis=1)"
        model = net(text, inputs={"x": TensorType("int32", (1, 2))}, k=np.int32([2, 3]))
        assert types(rewritten(model, feeds=[{"x": np.int32([[5, 5]])}])) == "Div Mul"

    def test_a_result_that_is_larger_than_an_input_does_not_overwrite_it(self):
        model = net("t = Relu(row); y = Add(t, x)", inputs={"x": IMAGE, "row": (2, 1, 1, 3)})
        assert listing(rewritten(model, "in_place")) == listing(model)

    def test_a_folded_constant_keeps_its_type(self):
        model = net("t = Cast(s, to=10); y = Add(x, t)", inputs={"x": TensorType("int64", (2,))})
        assert rows(rewritten(model), "SELECT dtype FROM tensors") == [("int64",)]


class TestStaleMatch:
    def test_batch_norm_does_not_fold_through_a_relu_in_place(self):
        model = net(f"{CONV}; t = Relu(t); y = {NORM.format('t')}")
        assert types(rewritten(model)) == "Conv Relu SpatialBN"

    def test_steps_that_overlap_each_count_once(self):
        steps = [
            NORM.format("t"),
            "Scale(t, scale=0.5)",
            "Add(t, b, broadcast=1, axis=1)",
            NORM.format("t"),
            "Div(t, v, broadcast=1, axis=1)",
            "AffineChannel(t, s, b)",
            "Sub(t, m, broadcast=1, axis=1)",
        ]
        chain = "; ".join(f"t = {step}" for step in steps)
        assert types(rewritten(net(f"{CONV}; {chain}", "t"))) == "Conv"
        assert types(rewritten(net(f"t = Relu(x); {chain}", "t"))) == "Relu SpatialBN"

    def test_two_rules_that_change_one_conv(self):
        text = f"p = PadImage(x, pad=1); t = Conv(p, w, kernel=1); y = {NORM.format('t')}"
        assert types(rewritten(net(text))) == "Conv"

    def test_a_merge_gives_a_value_a_second_reader(self):
        text = f"{CONV}; u = Conv(x, w, kernel=1); y = {NORM.format('t')}; z = Relu(u)"
        assert rewritten(net(text, "y z")).report.ops_after == 3

    @pytest.mark.parametrize("count", [3, 4, 5])
    def test_transposes_in_a_row(self, count):
        chain = [f"t{i + 1} = Transpose(t{i}, axes=[0, 2, 3, 1])" for i in range(count)]
        result = rewritten(net(f"t0 = Relu(x); {'; '.join(chain)}; y = Tanh(t{count})"))
        assert types(result) == ("Relu Tanh" if count == 3 else "Relu Transpose Tanh")


class TestLayoutHandOff:
    def test_a_numpy_kernel_in_place_after_a_conv(self):
        result = rewritten(net(f"{CONV}; u = Cos(t); c = Sign(u); t = Softsign(t); y = Mul(t, c)"))
        assert "t = Softsign(t)" in listing(result)

    @pytest.mark.parametrize("text", [CONV, "t = Relu(x)"])
    def test_an_empty_batch(self, text):
        model = net(f"{text}; u = {NORM.format('t')}; y = Mul(u, s, broadcast=1, axis=1)")
        result = rewritten(model, feeds=[{"x": np.zeros((0, *IMAGE[1:]), np.float32)}])
        # Caffe2's AffineChannel would end the process here.
        assert types(result) in ("Conv", "Relu SpatialBN")

    def test_a_scalar(self):
        text = "k = Tanh(half); t = Mul(x, k); u = Scale(t, scale=2.0); y = Relu(u)"
        assert types(rewritten(net(text, inputs={"x": ()}, half=0.5))) == "Mul Scale Relu"


class TestGrowth:
    TILE = "t = Tile(s, tiles={}, axis=0); y, sizes = Concat(x, t, axis=0)"

    def test_a_tile_past_the_cap_stays_an_op(self):
        model = net(self.TILE.format(2**29), inputs={"x": (2,)})
        assert unchanged(model)

    @pytest.mark.parametrize(("cap", "expected"), [(18, "Concat"), (17, "Tile Concat")])
    def test_the_cap_counts_the_elements_that_are_added(self, cap, expected):
        model = net(self.TILE.format(10), inputs={"x": (2,)})
        assert types(rewritten(model, max_growth=cap)) == expected

    def test_a_fill_that_takes_no_room_in_the_file_does_not_pay_for_a_result(self):
        model = net("t = Tanh(s); y, sizes = Concat(x, t, axis=0)", inputs={"x": (2,)})
        init = net("s = ConstantFill(shape=[10000000], value=1.0)", "", {}).to_proto()
        assert unchanged(netrule.load(model.to_proto(), init))

    def test_a_chain_of_doublings_stops_near_the_cap(self):
        text = "t = Tanh(s); " + "t, sizes = Concat(t, t, axis=0); " * 40
        model = net(f"{text}y, sizes = Concat(x, t, axis=0)", inputs={"x": (2,)})
        assert model.optimize(verify=False).info().parameters <= 2 * 65536
