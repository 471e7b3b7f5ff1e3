"""Our own kernels give NumPy's answer by every method, on random sizes, paddings and nets."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

import netrule
from netrule.runtime import Runner
from netrule.runtime.native import costs
from netrule.runtime.native.bindings import products
from netrule.runtime.native.toom_cook import transforms
from netrule.runtime.onednn.library import (
    ISA_AVX2,
    ISA_AVX512,
    ISA_AVX512_BF16,
    has_instructions,
    load_library,
)
from runtime import random_nets
from runtime.building import (
    assert_close,
    init_bytes,
    needs_avx2,
    net_bytes,
    normal,
    outcome,
    program,
    run_on_both,
)
from runtime.imitated_bf16 import imitate_bf16
from runtime.onnx_text import agreeing_runner, model_of
from runtime.random_nets import CASES, image
from support.op_nets import op

pytestmark = needs_avx2

ACTIVATIONS = [
    [],
    [op("Relu", "y", "y")],
    [op("LeakyRelu", "y", "y", alpha=0.2)],
    [op("Clip", "y", "y", min=-0.5, max=1.0)],
    [op("Swish", "y", "s"), op("Copy", "s", "y")],
]
GATES = [
    "g = Sigmoid(t)  y = Mul(g, t)",
    "g = HardSigmoid<alpha=0.3, beta=0.4>(t)  y = Mul(g, t)",
    "s = Softplus(t)  g = Tanh(s)  y = Mul(t, g)",
    "y = HardSwish(t)",
    "y = Mish(t)",
]
# Our kernels take other ops only after a product.
OPENING = op("FC", "seed seed_w seed_b", "opening")
OPENING_WEIGHTS = {"seed_w": normal(1, 1), "seed_b": normal(1)}


@pytest.fixture(autouse=True)
def for_any_size(monkeypatch):
    monkeypatch.setattr(products, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(products, "_LEAST_SHARE_INSIDE", 0)


@pytest.fixture(params=[ISA_AVX2, ISA_AVX512], ids=["avx2", "avx512"])
def each_width(request, monkeypatch):
    """Return 0 or 1, to share out seeds. LLVM splits vectors too wide for this processor."""
    monkeypatch.setattr(load_library(), "dnnl_get_effective_cpu_isa", lambda: request.param)
    return request.param == ISA_AVX512


@pytest.fixture
def bf16(monkeypatch):
    if not has_instructions(ISA_AVX512_BF16):
        imitate_bf16(monkeypatch)


def load(ops, weights, outputs="y"):
    return netrule.load(net_bytes(ops, outputs), init_bytes(weights))


def implementations(runner):
    return {row.implementation for row in runner.plan()}


def fused_convolution(random, taps):
    layout, group = random.choice(["NCHW", "NHWC"]), random.choice([1, 1, 1, 2])
    taken, made = random.choice([1, 2, 6, 16, 34]), random.choice([12, 16, 30, 48, 64, 80, 130])
    pads = [random.randint(0, taps) for _ in range(4)]
    sizes = [max(random.randint(1, 15), taps - pads[i] - pads[i + 2]) for i in range(2)]
    results = [sizes[i] + pads[i] + pads[i + 2] - taps + 1 for i in range(2)]
    batch = random.choice([1, 1, 2, 3, 0])
    w = normal(*image(layout, made * group, taken, (taps, taps))) / taps / taken**0.5
    ops = [op("Conv", "x w b", "y", kernel=taps, pads=pads, group=group, order=layout)]
    inputs = {"x": normal(*image(layout, batch, taken * group, sizes))}
    if random.random() < 0.4:
        ops += [op(random.choice(["Abs", "Sin"]), "z", "a"), op("Sum", "y a", "y")]
        inputs["z"] = normal(*image(layout, batch, made * group, results))
    ops += random.choice(ACTIVATIONS)
    return load(ops, {"w": w.astype(np.float32), "b": normal(made * group)}), inputs


def force(monkeypatch, random, tile, as_bf16=False):
    def chosen(filter, window, batch, *rest):
        tiles = batch * np.prod([-(-size // (tile or 1)) for size in window.output])
        block = min(filter.rows * random.randint(1, 3), int(tiles))
        parts = random.randint(1, filter.panel_count)
        return costs.Method(0, as_bf16 and filter.inputs % 2 == 0, tile, block, parts)

    monkeypatch.setattr(products, "cheapest", chosen)


@pytest.mark.parametrize(("tile", "taps"), [(0, 1), (0, 3), (2, 3), (4, 3), (2, 5)])
def test_each_method_of_convolution(tile, taps, monkeypatch, each_width):
    ran = set()
    for seed in range(each_width, CASES // 5, 2):
        random = Random(seed)
        force(monkeypatch, random, tile)
        model, inputs = fused_convolution(random, taps)
        runner = model.compile(threads=random.choice([1, 2, 3]))
        expected = model.compile(backend="numpy").run(inputs)
        for profile in (False, True):
            assert_close(runner.run(inputs, profile=profile), expected)
        ran |= implementations(runner)
    assert (f"netrule:winograd({tile},{taps})" if tile else "netrule:direct") in ran


@pytest.mark.usefixtures("bf16")
@pytest.mark.parametrize("tile", [0, 2])
def test_bf16_is_within_its_rounding(tile, monkeypatch):
    ran = set()
    for seed in range(CASES // 5):
        random = Random(seed)
        force(monkeypatch, random, tile, as_bf16=True)
        model, inputs = fused_convolution(random, 3 if tile else random.choice([1, 3]))
        runner, expected = model.compile(precision="bf16"), model.compile("numpy").run(inputs)
        np.testing.assert_allclose(runner.run(inputs)["y"], expected["y"], 0, 0.04, strict=True)
        ran |= implementations(runner)
    assert any(name.endswith(":bf16") for name in ran)


@pytest.mark.usefixtures("bf16")
def test_bf16_rounds_inputs_and_weights_to_the_nearest():
    # Its step above 1 is 2**-7. A tie goes to the even neighbour.
    given = 1 + np.float32([0.4, 0.5, 0.6, 1.5]) * 2**-7
    rounded, unit = 1 + np.float32([0, 0, 1, 2]) * 2**-7, np.eye(4, dtype=np.float32)
    for x, w in ((given[None], unit), (unit[:1] * 0 + 1, np.diag(given))):
        model = load([op("FC", "x w b", "y")], {"w": w, "b": np.zeros(4, np.float32)})
        assert model.compile(precision="bf16").run({"x": x})["y"].tolist() == [rounded.tolist()]
        assert model.compile().run({"x": x})["y"].tolist() == [given.tolist()]


@pytest.mark.parametrize(("outputs", "taps"), [(2, 3), (4, 3), (2, 5)])
def test_the_transforms_give_a_correlation(outputs, taps):
    t, d, g = transforms(outputs, taps), normal(outputs + taps - 1), normal(taps)
    expected = np.correlate(d.astype(float), g.astype(float))
    np.testing.assert_allclose(t.outputs @ ((t.filters @ g) * (t.inputs @ d)), expected, 1e-12)


def depthwise(random):
    _, sizes, args = random_nets.window(random, 2, [0, 0, 1, 2])
    channels, kernel = random.choice([2, 16, 35]), [max(min(k, 5), 1) for k in args["kernels"]]
    values = {
        "x": normal(*image(args["order"], random.randint(0, 2), channels, sizes)),
        "w": normal(*image(args["order"], channels, 1, kernel)),
        "b": normal(channels),
    }
    return [op("Conv", "x w b", "y", group=channels, **args)], values


def joined_branches(random):
    """Values that go into one Concat, or several, while other ops read them or write over them."""
    layout, sizes = random.choice(["NCHW", "NHWC"]), [random.randint(1, 9) for _ in range(2)]
    widths, ops = {"x": random.choice([3, 16, 20])}, []
    values = {"x": normal(*image(layout, random.randint(1, 3), widths["x"], sizes))}
    for index in range(random.randint(2, 12)):
        a, y, w = random.choice([*widths]), f"t{index}", f"w{index}"
        kind, width = random.choice("cccjjjpnrsh"), widths[a]
        if kind == "c":
            width, taps = random.choice([12, 16, 20]), random.choice([1, 3])
            values[w] = normal(*image(layout, width, widths[a], (taps, taps))) / (3 * widths[a])
            ops.append(op("Conv", f"{a} {w}", y, kernel=taps, pad=taps // 2, order=layout))
        elif kind == "j":
            parts = [a, *random.choices([*widths], k=random.randint(0, 2))]
            width = sum(widths[part] for part in parts)
            ops.append(op("Concat", " ".join(parts), f"{y} sizes", order=layout))
        elif kind == "p":
            pool = random.choice(["MaxPool", "AveragePool"])
            ops.append(op(pool, a, y, kernel=3, pad=1, order=layout))
        elif kind == "n":
            values[w] = normal(width)
            ops.append(op("AffineChannel", f"{a} {w} {w}", y, order=layout))
        elif kind == "h":
            group = random.choice([g for g in range(1, 10) if width % g == 0])
            ops.append(op("ChannelShuffle", a, y, group=group, order=layout))
        else:
            ops.append(op(random.choice(["Relu", "Tanh"]) if kind == "r" else "Sin", a, y))
        widths[y] = width
    parts = [*random.choices([*widths], k=2), [*widths][-1]]
    return [*ops, op("Concat", " ".join(parts), "y sizes", order=layout)], values


def rearrangement(random):
    shape = [random.choice([1, 2, 3, 8, 17]) for _ in range(4)]
    split = [
        shape[0],
        *random.choice([(1, shape[1] * 2), (2, shape[1]), (shape[1], 2)]),
        *shape[2:],
    ]
    ops = [
        op("MaxPool", "x", "h", kernel=1),
        op("Reshape", "h", "t old", shape=split),
        op(
            "Transpose", "t", "t", axes=random.choice([[0, 2, 1, 3, 4], random.sample(range(5), 5)])
        ),
        op("Reshape", "t", "t old", shape=[shape[0], -1, *shape[2:]]),
        op(
            "ReduceMean", "t", "y", axes=random.choice([[2, 3], [1]]), keepdims=random.randint(0, 1)
        ),
    ]
    return ops, {"x": normal(shape[0], shape[1] * 2, *shape[2:])}


@pytest.mark.parametrize(
    ("draw", "kernel"),
    [
        (random_nets.convolution, "direct"),
        (random_nets.product, "direct"),
        (random_nets.pooling, "pool"),
        (random_nets.per_channel, "map"),
        (random_nets.mixed_net, "direct"),
        (depthwise, "depthwise"),
        (joined_branches, "pool"),
        (rearrangement, "pool"),
    ],
)
def test_random_nets(draw, kernel, each_width):
    ran = Counter()
    for seed in range(each_width, CASES, 2):
        random = Random(seed)
        ops, values = draw(random)
        written = sorted(program(*ops).final.keys() - {"y"})
        others = random.sample(written, random.randint(0, min(len(written), 2)))
        inputs = {"x": values.pop("x"), "seed": normal(1, 1)}
        outputs = " ".join(["opening", "y", *others])
        net = program(OPENING, *ops, outputs=outputs, weights=values | OPENING_WEIGHTS)
        runner = Runner(net, threads=seed % 3 + 1)
        expected = outcome(Runner(net, backend="numpy"), inputs)
        try:
            for actual in (outcome(runner, inputs), outcome(runner, inputs)):
                if isinstance(expected, str) or isinstance(actual, str):
                    assert actual == expected
                else:
                    assert_close(actual, expected)
        except AssertionError as failure:
            failure.add_note(f"seed {seed}: {inputs['x'].shape}\n{''.join(ops)}{runner.plan()}")
            raise
        ran.update(row.implementation for row in runner.plan()[1:])
    assert ran[f"netrule:{kernel}"]


def test_a_dilated_pool_as_large_as_its_image_skips_pixels():
    feeds, weights = {"x": normal(1, 4, 3, 3)}, {"w": normal(16, 4, 1, 1)}
    pool = "MaxPool<kernel_shape=[3, 3], dilations=[2, 2], pads=[0, 0, 2, 2]>"
    agreeing_runner(model_of(f"t = Conv(x, w)  y = {pool}(t)", feeds, weights), feeds)


def after_conv(body, weights=None, opset=18, size=(7, 10)):
    """Return the implementations of ONNX ops on `t`, which has 11 channels. ONNX Runtime judges."""
    feeds, weights = {"x": normal(2, 4, *size)}, {"w": normal(11, 4, 1, 1), **(weights or {})}
    runner = agreeing_runner(model_of(f"t = Conv(x, w)  {body}", feeds, weights, opset), feeds)
    return [row.implementation for row in runner.plan()[1:]]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
def test_resize_is_made_in_its_concat(mode, coordinates, each_width):
    resize = f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">'
    for inputs, k in [
        ('"", k', np.float32([1, 1, 2, 0.5])),
        ('"", "", k', np.int64([2, 11, 1, 23])),
        ('"", "", k', np.int64([2, 11, 7, 4])),
    ]:
        body = f"u = {resize}(t, {inputs})  y = Concat<axis=1>(u)"
        assert after_conv(body, {"k": k}) == ["netrule:resample", "view"]


def test_a_resize_of_channels_is_left_to_numpy():
    assert after_conv('y = Resize(t, "", k)', {"k": np.float32([1, 2, 2, 1])}) == [""]


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_with_pixels(mode, each_width):
    body = f'p = Abs(k)  y = Pad<mode="{mode}">(t, p, "", axes)'
    weights = {"k": np.int64([1, 0, 3, 2]), "axes": np.int64([3, 2])}
    assert after_conv(body, weights, opset=19)[-1] == "netrule:resample"
    weights["axes"] = np.int64([1, 2])
    assert after_conv(body, weights, opset=19)[-1] == ""


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_caffe2s_padding_with_pixels(layout):
    pad = op("PadImage", "t", "y", mode="reflect", pads=[1, 2, 0, 3], order=layout)
    weights = {"w": normal(*image(layout, 11, 4, (1, 1)))}
    net = program(op("Conv", "x w", "t", kernel=1, order=layout), pad, outputs="y", weights=weights)
    runner = run_on_both(net, {"x": normal(*image(layout, 2, 4, (5, 6)))})
    assert "netrule:resample" in implementations(runner)


@pytest.mark.parametrize("scale", [1, 100, 1e30])
@pytest.mark.parametrize("gate", GATES)
def test_a_gate_is_part_of_its_convolution(gate, scale, each_width):
    weights = {"w": np.eye(11, 4, dtype=np.float32)[..., None, None] * scale}
    assert set(after_conv(gate, weights)) == {"netrule:direct"}


@pytest.mark.parametrize("gate", GATES)
def test_a_gate_alone_runs_on_onednn(gate):
    feeds = {"x": normal(5, 40) * np.float32([[0.1], [1], [10], [100], [1e30]])}
    runner = agreeing_runner(model_of(f"t = Neg(x)  {gate}", feeds), feeds)
    assert {row.backend for row in runner.plan()} == {"onednn"}


@pytest.mark.parametrize("mode", ["", '<mode="linear">'])
def test_upsample_is_a_resize(mode):
    weights = {"k": np.float32([1, 1, 2, 1.7])}
    assert after_conv(f"y = Upsample{mode}(t, k)", weights, opset=9) == ["netrule:resample"]


@pytest.mark.parametrize(("inputs", "ran"), [("k", True), ("k, zero", True), ("k, one", False)])
def test_padding_with_zeros(inputs, ran):
    weights = {"k": np.int64([0, 0, 1, 0, 0, 0, 2, 3]), "zero": np.float32(0), "one": np.float32(1)}
    assert after_conv(f"y = Pad(t, {inputs})", weights) == ["netrule:pad" if ran else ""]


def test_a_transposed_convolution_may_leave_its_kernel_to_its_filter():
    body = "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(t, k)"
    assert all(after_conv(body, {"k": normal(11, 8, 4, 4) / 9}))


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("mean", ["GlobalAveragePool(u)", "ReduceMean<keepdims=0>(u, axes)"])
def test_the_mean_of_a_large_flat_image_does_not_drift(mean, once):
    feeds = {"x": np.full((2, 1, 400, 500), 0.1, np.float32)}
    weights = {"w": np.ones((3, 1, 1, 1), np.float32), "axes": np.int64([-1, 2])}
    model = model_of(f"t = Conv(x, w)  u = Relu(t)  y = {mean}", feeds, weights)
    runner = netrule.load(model).compile(once=once)
    np.testing.assert_allclose(runner.run(feeds)["y"].ravel(), [0.1] * 6, 1e-5)
    assert runner.plan()[-1].backend == "onednn"


@pytest.mark.parametrize(
    ("shape", "is_taken"), [((11, 1, 1), True), ((10,), False), ((2, 1, 1, 1), False)]
)
def test_onnx_prelu_by_channel(shape, is_taken):
    assert bool(*after_conv("y = PRelu(t, k)", {"k": normal(*shape)})) == is_taken


@pytest.mark.parametrize(("groups", "taken", "made"), [(8, 4, 4), (6, 3, 2), (16, 1, 2), (2, 8, 1)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_narrow_groups_are_merged(groups, taken, made, layout, each_width):
    weights = {"w": normal(*image(layout, groups * made, taken, (3, 3)))}
    conv = op("Conv", "x w", "y", kernel=3, group=groups, order=layout)
    inputs = {"x": normal(*image(layout, 2, groups * taken, (9, 12)))}
    (row,) = run_on_both(program(conv, outputs="y", weights=weights), inputs).plan()
    assert row.implementation.startswith("netrule") != each_width


def wide_net(w=None):
    weights = {"w": normal(64, 64, 3, 3) / 24 if w is None else w, "v": normal(32, 64, 1, 1) / 8}
    ops = [
        op("Conv", "x w", "a", kernel=3, pad=1),
        op("Relu", "a", "a"),
        op("Conv", "a v", "b", kernel=1),
        op("MaxPool", "a", "c", kernel=3, pad=1),
        op("Concat", "b c", "y sizes"),
    ]
    return load(ops, weights)


def test_wide_convolutions_take_winograd_and_branches_are_made_in_their_concat():
    runner = wide_net().compile()
    runner.run({"x": normal(1, 64, 28, 28)})
    plan = [row.implementation for row in runner.plan()]
    assert (plan[0], plan[-1]) == ("netrule:winograd(4,3)", "view")


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["x", "w"])
def test_values_that_are_not_finite_reach_just_the_results_that_they_should(bad, where):
    values = {"x": normal(1, 64, 12, 12), "w": normal(64, 64, 3, 3)}
    values[where][0, 5, 2, 2] = bad
    model, inputs = wide_net(values["w"]), {"x": values["x"]}
    expected = model.compile(backend="numpy").run(inputs)
    assert not np.isfinite(expected["y"]).all()
    assert_close(model.compile().run(inputs), expected)


def test_callers_on_several_threads_get_the_same_bits_in_every_run():
    model, inputs = wide_net(), {"x": normal(1, 64, 20, 20)}
    shared = model.compile()
    expected = shared.run(inputs)["y"]

    def agrees(index):
        runner = shared if index % 2 else model.compile()
        return all(np.array_equal(runner.run(inputs)["y"], expected) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


def test_a_single_run_neither_fuses_nor_compiles():
    model, inputs = wide_net(), {"x": normal(1, 64, 28, 28)}
    runner = model.compile(once=True)
    assert_close(runner.run(inputs), model.compile(backend="numpy").run(inputs))
    assert {(row.backend, row.fused_into) for row in runner.plan()} == {("onednn", None)}
    assert not any(name.startswith("netrule") for name in implementations(runner))


@pytest.mark.parametrize("columns", [1, 5, 16, 37])
@pytest.mark.parametrize("leading", [(1,), (3,), (2, 1, 1), (1, 4, 3)])
@pytest.mark.parametrize("mask_is_fed", [True, False])
def test_masked_softmax(columns, leading, mask_is_fed, each_width):
    mask = normal(*leading, columns)
    mask[..., 1::3], mask[..., 2::6] = -np.inf, np.finfo(np.float32).min
    feeds, weights = {"x": normal(2, 4, 3, 8)}, {"w": normal(8, columns) * 5}
    (feeds if mask_is_fed else weights)["mask"] = mask
    model = model_of("s = MatMul(x, w)  t = Add(mask, s)  y = Softmax(t)", feeds, weights)
    runner = agreeing_runner(model, feeds)
    assert "netrule:softmax" in implementations(runner)
    assert not runner.run(feeds)["y"][..., 1::3].any()


def test_winograd_rounds_nearly_as_little_as_the_direct_product():
    x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3) / 24
    runner = load([op("Conv", "x w", "y", kernel=3)], {"w": w}).compile()
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    exact = np.einsum("nchwij,ocij->nohw", windows, w.astype(float), optimize=True)
    assert abs(runner.run({"x": x})["y"] - exact).max() < 3e-6 * abs(exact).max()
    assert implementations(runner) == {"netrule:winograd(4,3)"}
