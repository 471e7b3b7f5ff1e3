"""Our kernels give ONNX's answer, above all where Caffe2's op of the same kind gives another."""

from random import Random

import numpy as np
import pytest

import netrule
from runtime.building import needs_onednn, normal
from runtime.onnx_text import agreeing_runner, backends, model_of

X = normal(2, 3, 4)
EMPTY = np.zeros((2, 0, 4), np.float32)
IMAGE = normal(2, 4, 7, 6)
F = np.float32

# A body, its opset, its input x, and its weights.
OWN = [
    ("y = Div(x, k)", 18, np.array([7, -7, 2**62 + 1]), {"k": np.array([-2, 2, 3])}),
    ("y = Mod(x, k)", 18, np.array([7, -7]), {"k": np.array([-2, 2])}),
    ("y = Cast<to=6>(x)", 18, F([1.9, -1.9, 0.5]), {}),
    ("y = Cast<to=9>(x)", 18, F([0.1, 0, -0.0, np.nan]), {}),
    ("y = Gather<axis=1>(x, k)", 18, X, {"k": [[-1, 0]]}),
    ("y = Gather<axis=1>(x, k)", 18, EMPTY, {"k": np.zeros((3, 0), np.int64)}),
    ("y = Reshape(x, k)", 18, EMPTY, {"k": [0, 0, 2, 2]}),
    ("y = Reshape<allowzero=1>(x, k)", 18, EMPTY, {"k": [0, 8]}),
    ("y = Expand(x, k)", 18, X[:, :1], {"k": [0, 4]}),
    ("y = Range(x, a, b)", 18, np.array(10), {"a": 3, "b": -3}),
    ("y = ReduceMax(x, k)", 18, F([[-np.inf, -np.inf], [1, 2]]), {"k": [1]}),
    ("y = ReduceMin<keepdims=0>(x, k)", 18, EMPTY, {"k": [-2]}),
    ("y = ReduceMean<axes=[-1, 0]>(x)", 11, X, {}),
    ("y = ReduceSum(x, k)", 13, X, {"k": np.zeros(0, np.int64)}),
    ("y = ArgMax(x)", 18, X, {}),
    ("y = Squeeze(x)", 18, X[:1, :, :1], {}),
    ("y = Squeeze<axes=[-1]>(x)", 11, X[:1, :, :1], {}),
    ("y = Unsqueeze(x, k)", 18, X, {"k": [-1, 1]}),
    ("a, y = Split<axis=-1, split=[1, 3]>(x)", 11, X, {}),
    ("a, y = Split(x)", 13, X, {}),
    ("a, y = Split<axis=1, num_outputs=2>(x)", 18, X, {}),
    ("y = Clip<max=0.5>(x)", 10, X, {}),
    ('y = Clip(x, "", k)', 18, X, {"k": F(0.5)}),
    ("y = Clip(x, a, b)", 18, X, {"a": F(1), "b": F(-1)}),
    ("y = Clip(x, k)", 18, np.array([2**62 + 3, 0]), {"k": 2**62 + 1}),
    ("y = Softmax(x)", 11, X, {}),
    ("y = Softmax<axis=1>(x)", 13, X, {}),
    ("y = Sum(x, k, x)", 18, X[:, :1], {"k": X}),
    ("y = Sum(x, k)", 18, X[:, :1], {"k": X}),
    ("y = Pow(x, k)", 18, X, {"k": 3}),
    ("y = MatMul(x, x)", 18, X[0, 0], {}),
    ("y = MatMul(x, k)", 18, X[0, 0], {"k": normal(4, 5)}),
    ("y = MatMul(k, x)", 18, X, {"k": normal(5, 3)}),
    ("y = Gemm<transA=1>(x, x, k)", 18, X[0], {"k": normal(4, 1)}),
    ("y = Gemm<transB=1>(x, x, k)", 18, X[0], {"k": normal(1, 3)}),
    ("y = LayerNormalization(x, k)", 18, X, {"k": normal(4)}),
    ("y = LayerNormalization<axis=1>(x, k, k)", 18, X, {"k": normal(3, 4)}),
    ("y = Pad<pads=[0, 1, -1, 0, -2, 2], value=3.0>(x)", 10, X, {}),
    ('y = Pad<mode="reflect">(x, k, "", a)', 18, X, {"k": [1, 2], "a": [-1]}),
    ("y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", 9, X, {}),
    ("y = Dropout(x, a, b)", 18, X, {"a": F(0.5), "b": False}),
    ("k = Constant<value_ints=[4, -1]>() y = Reshape(x, k)", 18, X, {}),
    ("k = Constant<value_float=2.5>() y = Mul(k, x)", 18, X, {}),
    ("y = Conv<strides=[2, 1]>(x, k)", 18, IMAGE, {"k": normal(3, 4, 3, 2)}),
    ("t = Conv<pads=[1, 1, 1, 1]>(x, k) y = Relu(t)", 18, IMAGE, {"k": normal(3, 4, 3, 3)}),
    ("y = GlobalMaxPool(x)", 18, X, {}),
    ("y = SplitToSequence<axis=2>(x, k)", 18, X, {"k": 3}),
    ("y = SplitToSequence<axis=1, keepdims=0>(x)", 18, X, {}),
    ("s = SplitToSequence<axis=2>(x, k) y = SequenceAt(s, i)", 18, X, {"k": [1, 3], "i": -1}),
]


@pytest.mark.parametrize("backend", ["auto", "numpy"])
@pytest.mark.parametrize(("body", "opset", "x", "weights"), OWN, ids=[case[0] for case in OWN])
def test_on_our_own_kernels(body, opset, x, weights, backend):
    runner = agreeing_runner(model_of(body, {"x": x}, weights, opset), {"x": x}, backend)
    assert "onnx.reference" not in backends(runner).values()


def test_slices_with_bounds_that_are_fed():
    random, bounds = Random(0), [*range(-5, 6), 2**63 - 2, -(2**63)]
    for _ in range(60):
        chosen = [random.choice(bounds), random.choice(bounds), -1, random.choice([-2, -1, 1, 3])]
        feeds = {"x": X} | {name: np.array([n]) for name, n in zip("abcd", chosen, strict=True)}
        agreeing_runner(model_of("y = Slice(x, a, b, c, d)", feeds), feeds)


@pytest.mark.parametrize("type", ["MaxPool", "AveragePool", "Conv"])
def test_windows(type):
    random = Random(type)
    for _ in range(40):
        kernel = [random.randint(2, 4) for _ in range(2)]
        strides = [random.randint(1, size) for size in kernel]
        pads = f"pads={[random.randrange(size) for size in kernel * 2]}"
        modes = [pads, *(f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"))]
        modes += [f"{pads}, ceil_mode=1"] * 3 * (type != "Conv")
        settings = f"kernel_shape={kernel}, strides={strides}, {random.choice(modes)}"
        if type == "AveragePool":
            settings += f", count_include_pad={random.randint(0, 1)}"
        weights = {"w": normal(2, 4, *kernel)} if type == "Conv" else {}
        body = f"y = {type}<{settings}>({', '.join(['x', *weights])})"
        for backend in ("auto", "numpy"):
            model = model_of(body, {"x": IMAGE}, weights, 22)
            assert backends(agreeing_runner(model, {"x": IMAGE}, backend))[type] != "onnx.reference"


ENCODER = """
    two = Constant<value_float=2.0>()  tiny = Constant<value_float=1e-5>()
    root = Constant<value_float=1.4142135>()
    one = Constant<value_float=1.0>()  half = Constant<value_float=0.5>()
    mean = ReduceMean<axes=[-1]>(x)  centred = Sub(x, mean)  square = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(square)  padded = Add(variance, tiny)
    deviation = Sqrt(padded)  normed = Div(centred, deviation)
    product = MatMul(normed, w)  q = Add(b, product)  k = Transpose<perm=[0, 2, 1]>(q)
    scores = MatMul(q, k)  masked = Add(scores, mask)  weights = Softmax(masked)
    mixed = MatMul(weights, normed)
    scaled = Div(mixed, root)  curve = Erf(scaled)  gate = Add(curve, one)
    gated = Mul(mixed, gate)  y = Mul(gated, half)
"""


@needs_onednn
@pytest.mark.parametrize("mask_is_fed", [True, False])
def test_a_transformer_runs_on_onednn_though_its_mask_is_infinite(mask_is_fed):
    feeds, weights = {"x": normal(2, 8, 32)}, {"w": normal(32, 32) / 16, "b": normal(32) / 4}
    (feeds if mask_is_fed else weights)["mask"] = np.triu(np.full((8, 8), -np.inf, F), 1)
    runner = agreeing_runner(model_of(ENCODER, feeds, weights, opset=14), feeds)
    assert runner.notes == []
    assert {row.type for row in runner.plan() if row.backend != "onednn"} <= {"Constant"}
    hasty = netrule.load(model_of(ENCODER, feeds, weights, opset=14)).compile(once=True)
    np.testing.assert_array_equal(hasty.run(feeds)["y"], runner.run(feeds)["y"])
    assert hasty.notes == []


def test_a_row_that_is_wholly_masked_is_not_a_number():
    feeds = {"x": normal(2, 3), "mask": F([[0, 0, -np.inf], [-np.inf] * 3])}
    model = netrule.load(model_of("t = Add(x, mask) y = Softmax(t)", feeds))
    assert np.isnan(model.compile().run(feeds)["y"]).tolist() == [[False] * 3, [True] * 3]


@needs_onednn
@pytest.mark.parametrize(
    "rest",
    ["s = Add(t, x) y = Relu(s)", "s = Sum(x, t) y = Relu(s)", 'y = Clip(t, "", six)'],
)
def test_a_convolution_takes_in_what_follows(rest):
    weights = {"w": normal(4, 4, 3, 3), "six": F(0.6)}
    model = model_of(f"t = Conv<pads=[1, 1, 1, 1]>(x, w) {rest}", {"x": IMAGE}, weights)
    first, *others = agreeing_runner(model, {"x": IMAGE}).plan()
    assert first.backend == "onednn"
    assert {row.fused_into for row in others} == {0}
