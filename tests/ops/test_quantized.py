"""Int8 ops give the very bytes of fixed-point arithmetic, on both backends."""

import math

import numpy as np
import pytest

from netrule.errors import NetruleError
from netrule.graph.tensors import Quantized
from netrule.ops.quantization import requantized
from netrule.runtime import Runner
from support.op_nets import op, program

both_backends = pytest.mark.parametrize("backend", ["auto", "numpy"])
HALVES = {"Y_scale": 0.5, "Y_zero_point": 128}


def fixed_point(total, ratio):
    """Multiply by a 31-bit mantissa, rounding half up, then shift, rounding half outwards."""
    mantissa, exponent = math.frexp(ratio)
    product = (int(total) * int(mantissa * 2**31) + 2**30) >> 31
    return int(np.sign(product)) * ((abs(product) + (1 << -exponent >> 1)) >> -exponent)


def stored_bytes(name, data, scale, zero_point):
    escaped = "".join(f"\\{byte:03o}" for byte in data.ravel().tolist())
    values = f'arg {{ name: "values" s: "{escaped}" }}'
    args = {"shape": data.shape, "Y_scale": scale, "Y_zero_point": zero_point}
    return op("Int8GivenTensorFill", "", name, values, **args)


def stored_bias(values):
    return op("Int8GivenIntTensorFill", "", "b", shape=[len(values)], values=values)


def steps(*ops, x, init=(), backend="numpy", **fed):
    """Quantize x as `q`, in halves, run the ops, and return the steps of their result `z`."""
    net = program(op("Int8Quantize", "x", "q", **HALVES), *ops, init=init)
    z = Runner(net, backend=backend).run({"x": np.float32(x), **fed}, ["z"])["z"]
    assert z.data.dtype == np.uint8
    return z.data.astype(int) - z.zero_point


RATIOS = [0.75, 0.5, 0.375, 0.25, 2.0**-6, *np.float32([0.9, 0.3, 0.0123, 0.00077]).tolist()]


@pytest.mark.parametrize("ratio", RATIOS)
def test_requantizing_rounds_twice(ratio):
    sums = np.arange(-3000, 3000)
    assert requantized(sums, ratio).tolist() == [fixed_point(total, ratio) for total in sums]


@both_backends
@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("type", ["Int8Conv", "Int8ConvRelu", "Int8ConvTranspose", "Int8FC"])
def test_products_are_exact(type, ratio, backend):
    x, w, b = np.arange(-128, 128), np.array([1, -3, 100]), [0, 7, -50]
    shape = {"Int8FC": (3, 1), "Int8ConvTranspose": (1, 1, 1, 3)}.get(type, (3, 1, 1, 1))
    init = stored_bytes("w", (w + 9).reshape(shape), ratio, 9), stored_bias(b)
    product = op(type, "q w b", "z", order="NHWC", kernel=1, **HALVES)
    z = steps(product, x=x.reshape(-1, 1, 1, 1) / 2, init=init, backend=backend)
    expected = [fixed_point(total, ratio) for total in (np.outer(x, w) + b).flat]
    np.testing.assert_array_equal(z.ravel(), np.clip(expected, 0 if "Relu" in type else -128, 127))


@both_backends
def test_sums_beyond_24_bits_are_exact(backend):
    count = 4001
    init = stored_bytes("w", np.full((1, count), 255), 0.5, 0), stored_bias([6 - count * 127 * 255])
    x = np.full((1, count), 63.5)
    assert steps(op("Int8FC", "q w b", "z", **HALVES), x=x, init=init, backend=backend) == 3


@both_backends
def test_fed_weights_replace_the_stored_ones(backend):
    init = stored_bytes("w", np.array([[2]]), 0.5, 0), stored_bias([0])
    w = Quantized(np.uint8([[9]]), 0.25, 1)
    assert (
        steps(op("Int8FC", "q w b", "z", **HALVES), x=[[5]], init=init, backend=backend, w=w) == 20
    )


@both_backends
def test_a_residual_block_pads_with_the_zero_point(backend):
    ops = (
        op("Int8Conv", "q w", "c", order="NHWC", kernel=3, pad=1, Y_scale=1.0, Y_zero_point=7),
        op("Int8Relu", "c", "c", Y_scale=1.0, Y_zero_point=7),
        op("Int8Sum", "c q", "s", Y_scale=1.0, Y_zero_point=100),
        op("Int8Flatten", "s", "z", Y_scale=1.0, Y_zero_point=100),
    )
    init = [stored_bytes("w", np.full((1, 3, 3, 1), 6), 0.25, 2)]
    x = np.reshape([2.5, 1.5, -6.5], (1, 1, 3, 1))
    assert steps(*ops, x=x, init=init, backend=backend).tolist() == [[7, 2, -7]]


def test_quantize_rounds_half_to_even_and_saturates():
    z = steps(op("Copy", "q", "z"), x=[0.25, 0.75, -0.25, 1e9, -np.inf])
    assert z.tolist() == [0, 2, 0, 127, -128]


def test_shapes_and_bounds_may_be_inputs():
    ops = (
        op("Int8Reshape", "q shape", "r old", **HALVES),
        op("Int8Slice", "r from to", "z", **HALVES),
    )
    fed = {"shape": np.array([2, -1]), "from": np.array([0, 1]), "to": np.array([-1, -1])}
    assert steps(*ops, x=[1, 2, 3, 4], **fed).tolist() == [[4], [8]]


def test_softmax_gives_caffe2s_bytes():
    z = steps(op("Int8Softmax", "q", "z", Y_scale=1 / 256), x=[[0, 1, 2, -1]])
    assert z.tolist() == [[22, 61, 165, 8]]


@pytest.mark.parametrize(
    ("type", "args", "expected"),
    [
        ("Int8Sigmoid", {"Y_scale": 1 / 256, "Y_zero_point": 0}, [31, 69, 159, 244]),
        ("Int8LeakyRelu", {"alpha": 0.5}, [-2, -1, 1, 6]),
        ("Int8AveragePool", {"kernel": 2, "stride": 2, "pad": 1}, [-1, -1, 0, 2]),
        ("Int8AveragePool", {"global_pooling": True}, [0]),
        ("Int8MaxPool", {"kernels": [1, 2]}, [-2, 6]),
        ("Int8MaxPoolRelu", {"kernels": [1, 2]}, [0, 6]),
        ("Int8Slice", {"dim": 2, "start_idx": 1, "end_idx": -1}, [-2, 6]),
        ("Int8Transpose", {}, [-4, 1, -2, 6]),
        ("Int8ResizeNearest", {"output_size": [2, 5]}, [-4, -4, -2, -2, 1, 1, 6, 6]),
    ],
)
def test_ops_on_one_image(type, args, expected):
    x = np.reshape([-2, -1, 0.5, 3], (1, 2, 2, 1))
    z = steps(op(type, "q", "z", order="NHWC", **HALVES | args), x=x)
    assert z.ravel().tolist() == expected


@both_backends
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (op("Int8Relu", "q", "z"), "cannot change the scale 0.5 and zero point 128"),
        (op("Int8Relu", "x", "z"), "must be quint8"),
        (op("Int8MaxPool", "q", "z", kernel=1, **HALVES), "only in the order NHWC"),
        (op("Int8Conv", "q w", "z", kernel=1), "only in the order NHWC"),
        (op("Int8Conv", "q w", "z", kernel=1, order="NHWC"), r"\(Int8Conv\): the channels"),
        (op("Int8Add", "q q", "z", Y_scale=0.0), "needs a positive scale"),
        (op("Int8Softmax", "q", "z"), "scale 1/256"),
    ],
)
def test_faults_are_named(bad, message, backend):
    init = [stored_bytes("w", np.ones((1, 1, 1, 2), int), 1.0, 0)]
    with pytest.raises(NetruleError, match=message):
        steps(bad, x=np.ones((1, 1, 1, 1)), init=init, backend=backend)
