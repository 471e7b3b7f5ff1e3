"""Pack default as a whole. Its single rules have cases beside their files."""

import pytest

import netrule
from netrule import NetruleError
from rules.nets import CONV, NORM, listing, net, rewritten, rows, types
from support.shared import SHARED, needs_shared


def test_rules_open_the_way_for_each_other():
    model = net(
        f"""last = NCHW2NHWC(x); first = NHWC2NCHW(last); padded = PadImage(first, pad=1)
        filter = Scale(w, scale=2.0); t = Conv(padded, filter, kernel=1); c = Copy(t)
        normal = {NORM.format("c")}; k, old = Reshape(s, shape=[2, 1, 1]); scaled = Mul(k, normal)
        one = Relu(scaled); two = Relu(scaled); dead = Tanh(scaled); y = Max(one, two)"""
    )
    result = rewritten(model)
    assert types(result) == "Conv Relu Max"
    assert "scaled = Relu(scaled)" in listing(result)
    assert rows(result, "SELECT count(*) FROM tensors") == [(2,)]
    assert result.optimize().report.applied == {}


@pytest.mark.parametrize("shape", [None, (None, 2, None, None)])
@pytest.mark.parametrize(
    "text",
    [
        f"{CONV}; y = Mul(t, column)",
        f"{CONV}; y = Add(t, s, broadcast=1, axis=1)",
        "t = ConvTranspose(x, w, kernel=1); y = Mul(t, column)",
        "t = FC(x, matrix, b); y = Mul(t, s)",
        "t = FC(x, matrix, b); y = Add(t, s, broadcast=1)",
        f"t = FC(x, matrix, b); y = {NORM.format('t')}",
    ],
)
def test_folding_needs_no_input_shape(text, shape):
    model = net(text, inputs={"x": shape}, column=[[[2.0]], [[3.0]]])
    assert model.optimize(verify=False).report.ops_after == 1


def test_a_skipped_fold_is_not_done_by_another_rule():
    model = net(f"{CONV}; y = {NORM.format('t')}")
    assert types(model.optimize(skip=["fold_batch_norm"])) == "Conv SpatialBN"


@pytest.mark.parametrize("type", ["ReluGradient", "MomentumSGDUpdate", "SparseAdagrad", "Ftrl"])
def test_refuses_a_training_net_and_says_why(type):
    with pytest.raises(NetruleError, match=rf"training net: op 1 \({type}\) computes gradients"):
        net(f"t = Relu(x); y = {type}(t, x)").optimize(verify=False)


def test_other_packs_take_a_training_net():
    model = net("a = Tanh(x); c = Relu(a); y = ReluGradient(x, x)", "y c")
    assert listing(model.optimize("in_place", verify=False)).startswith("c = Tanh(x); c = Relu(c)")


@needs_shared
def test_refuses_a_published_training_net_but_not_its_predict_net():
    folder = SHARED / "corpus" / "lenet_training"
    with pytest.raises(NetruleError, match="training net"):
        netrule.load(folder / "train_net.pbtxt").optimize(verify=False)
    assert netrule.load(folder / "deploy_net.pbtxt").optimize(verify=False).outputs == ["softmax"]
