"""The ops of `onnx.reference` that netrule corrects or supplies, judged by ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest

import netrule
from netrule.errors import NetruleError
from runtime.building import normal
from runtime.onnx_text import agreeing_runner, model_of

IMAGE = normal(2, 2, 10, 6)
NORM = {"a": np.float32([0.5, -1]), "v": np.float32([1, 2])}
BYTES = {"s": np.float32(0.1), "z": np.uint8(100)}
REGIONS = {"b": np.float32([[0, 0, 3, 3], [1, 2, 1.2, 7]]), "i": [0, 1]}
FILTER = {"w": normal(2, 3, 3, 3)}


def scales(*values):
    return {"s": np.float32([1, 1, *values]), "e": np.float32([])}


def check(body, weights, opset, outputs="y", x=IMAGE):
    agreeing_runner(model_of(body, {"x": x}, weights, opset, outputs), {"x": x})


def in_a_branch(body):
    """Ops in a subgraph never run on netrule's own kernels."""
    branch = f"b () => (float[?,?,?,?] p) {{ {body.replace('y =', 'p =')} }}"
    return f"y = If<then_branch = {branch}, else_branch = {branch}>(yes)"


@pytest.mark.parametrize(
    ("body", "weights", "opsets"),
    [
        ("y = RoiAlign<output_height=2, output_width=2>(x, b, i)", REGIONS, [10, 15, 16]),
        ("y = BatchNormalization<momentum=0.9>(x, a, a, a, v)", NORM, [7, 9, 13, 14]),
        ("y = BatchNormalization<spatial=0>(x, v, v, v, v)", {"v": abs(IMAGE[0]) + 1}, [7]),
        ("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", BYTES, [10, 13, 18, 19]),
        (
            "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
            {"s": np.float32([0.1, 0.01]), "z": np.int8([3, -5])},
            [13],
        ),
        ("y = Upsample<scales=[1.0, 1.0, 1.2, 2.0]>(x)", {}, [7]),
        ("y = Upsample(x, s)", scales(1.3, 2), [9]),
        ('y = Upsample<mode="linear">(x, s)', scales(1.3, 2), [9]),
        ("y = Resize(x, s)", scales(0.7, 1.2), [10]),
        ('y = Resize<mode="linear">(x, s)', scales(0.7, 2.5), [10]),
        ("y = Resize(x, e, s)", scales(0.7, 1.2), [11, 18]),
        ('y = Resize<mode="linear">(x, e, s)', scales(0.7, 1.5), [11, 18]),
        ('y = Resize<mode="cubic">(x, e, s)', scales(0.9, 1.5), [13]),
        (
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, e, s)',
            scales(2, 0.5),
            [11],
        ),
        (
            """y = Resize<coordinate_transformation_mode="asymmetric",
                          nearest_mode="floor">(x, e, s)""",
            scales(1.2, 1.6),
            [13],
        ),
        (
            """y = Resize<coordinate_transformation_mode="asymmetric",
                          nearest_mode="round_prefer_ceil">(x, e, s)""",
            scales(1.2, 2),
            [13],
        ),
        ("y = Scatter<axis=2>(x, i, u)", {"i": [[[[4, 1]]]], "u": normal(1, 1, 1, 2)}, [9]),
        ("t = Unsqueeze<axes=[5, 0]>(x) y = Squeeze<axes=[5, 0]>(t)", {}, [9, 11]),
        ("y = Unsqueeze<axes=[3, 0]>(w)", {"w": normal(2, 3)}, [11]),
        ('y = MaxPool<kernel_shape=[3,2], auto_pad="SAME_LOWER", strides=[2,1]>(x)', {}, [13]),
        ("y = ConvTranspose<strides=[2,2], output_shape=[20,12]>(x, w)", FILTER, [11]),
        ("y = ConvTranspose<strides=[2,2], output_shape=[22,10]>(x, w)", FILTER, [11]),
    ],
)
def test_each_version_of_an_op(body, weights, opsets):
    for opset in opsets:
        check(body, weights, opset)
        # In a subgraph, ONNX Runtime fails where its inferred size of a Resize is one short.
        if "e" not in weights:
            check(in_a_branch(body), weights | {"yes": True}, opset)


@pytest.mark.parametrize("x", [IMAGE, (IMAGE > 1).astype(np.uint8)])
@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[1,1]",
        "storage_order=1, pads=[1,0,2,1]",
        'auto_pad="SAME_LOWER", strides=[2,1]',
        'auto_pad="SAME_UPPER"',
        "ceil_mode=1, strides=[2,3], pads=[1,1,0,1]",
        "dilations=[2,3], pads=[1,1,1,1]",
    ],
)
def test_max_pool_indices(attributes, x):
    # ONNX Runtime finds no index in a window that holds only the type's lowest value.
    check(f"y, i = MaxPool<kernel_shape=[3,2], {attributes}>(x)", {}, 13, "y i", x + 1)


def recurrent(type, attributes, lengths=(2, 4, 0)):
    """Return a bidirectional layer with every input, and its weights and outputs."""
    rows = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[type]
    weights = {"w": normal(2, rows, 5), "r": normal(2, rows, 2), "b": normal(2, 2 * rows)}
    weights |= {"n": np.int32(lengths), "h0": normal(2, 3, 2)}
    if type == "LSTM":
        weights |= {"c0": normal(2, 3, 2) / 2, "p": normal(2, 6)}
    outputs = "y, h, c" if type == "LSTM" else "y, h"
    settings = f'hidden_size=2, direction="bidirectional", {attributes}'.rstrip(", ")
    body = f"{outputs} = {type}<{settings}>(x, {', '.join(weights)})"
    return body, weights, 14, outputs.replace(",", "")


@pytest.mark.parametrize(
    ("type", "attributes"),
    [
        *((type, extra) for type in ("RNN", "GRU", "LSTM") for extra in ("", "clip=0.4")),
        ("RNN", 'activations=["Relu", "Softsign"]'),
        ("GRU", "linear_before_reset=1"),
        ("GRU", 'activations=["HardSigmoid", "Softsign", "Sigmoid", "Elu"]'),
        ("LSTM", "input_forget=1"),
        (
            "LSTM",
            """activations=["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Affine"],
            activation_alpha=[0.3, 0.1, 0.7, 0.5], activation_beta=[0.4, 1.5, 0.2]""",
        ),
    ],
)
def test_recurrent_layers(type, attributes):
    check(*recurrent(type, attributes), normal(4, 3, 5))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (recurrent("GRU", "", (1, 5, 1)), "sequence_lens must be 3 lengths from 0 to 4"),
        (recurrent("RNN", 'activations=["Tanh", "Mine"]'), 'there is no activation "Mine"'),
        (("y = Resize(x, s)", {"s": np.float32([1, 0, 1])}, 10), "it needs 3 positive scales"),
        (
            ("y, m, s, t, u = BatchNormalization(x, a, a, a, a)", {"a": normal(3)}, 9),
            "training mode needs opset 14",
        ),
    ],
)
def test_refusals(case, message):
    feeds = {"x": normal(4, 3, 5)}
    with pytest.raises(NetruleError, match=message):
        netrule.load(model_of(case[0], feeds, *case[1:])).compile().run(feeds)


def test_a_float_range_is_as_long_as_in_onnx_runtime():
    graph = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float a, float b, float c) => (float[N] y) { y = Range(a, b, c) }""")
    bounds = dict(zip("abc", np.array([0, 0.3, 0.1], "f"), strict=True))
    assert len(netrule.load(graph).compile().run(bounds)["y"]) == 4
