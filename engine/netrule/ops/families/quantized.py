"""Ops that compute on quantized tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Quantized, TensorType
from netrule.ops.boxes.geometry import UPRIGHT
from netrule.ops.boxes.sampling import align_regions
from netrule.ops.dims import Shape, product, require_rank, same_shape
from netrule.ops.families.convolution import conv, conv_shape, conv_transpose
from netrule.ops.families.matmul import as_matrix
from netrule.ops.families.pooling import average_pool, pool_shape
from netrule.ops.families.regions import aligned_type
from netrule.ops.quantization import (
    added,
    centred,
    check_quantization,
    is_exact_in_float32,
    product_ratio,
    requantized,
    rounded,
    saturated,
)
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, flat

_BYTES = np.arange(256, dtype=np.uint8)
_PROBABILITY_STEP = 1 / 256


def result_type(op: Op, shape: Shape | None, *inputs: Known) -> TensorType:
    """Check what all quantized ops require of their arguments and of `inputs`."""
    check_quantization("its result", op.args["scale"], op.args["zero_point"])
    if op.args.get("layout", "NHWC") != "NHWC":
        raise OpError("it works only in the order NHWC")
    for index, x in enumerate(inputs):
        check_dtype(str(index), x, "quint8")
    return TensorType("quint8", shape)


@shape_rule("Int8Quantize")
def quantized_type(op: Op, x: Known) -> TensorType:
    check_dtype("x", x, "float32")
    return result_type(op, x.shape)


@kernel("Int8Quantize")
def quantize(op: Op, x: Array) -> Quantized:
    return saturated(np.rint(x / op.args["scale"]), op.args)


@shape_rule("Int8Dequantize")
def dequantized_type(op: Op, x: Known) -> TensorType:
    check_dtype("x", x, "quint8")
    return TensorType("float32", x.shape)


@kernel("Int8Dequantize")
def dequantize(op: Op, x: Quantized) -> Array:
    return np.asarray(centred(x) * x.scale)


@shape_rule("Int8Conv", "Int8ConvTranspose")
def convolved_type(op: Op, x: Known, w: Known, b: Known | None = None) -> TensorType:
    result_type(op, None, x, w)
    if b:
        check_dtype("b", b, "qint32")
    return TensorType("quint8", conv_shape(op, x, w, b))


@shape_rule("Int8FC")
def connected_type(op: Op, x: Known, w: Known, b: Known) -> TensorType:
    sizes = Sizes()
    require_rank(x, 1)
    sizes["features"] = product(x.shape[1:]) if x.shape else None
    sizes.check("w", w, "outputs", "features", dtype="quint8")
    sizes.check("b", flat(b), "outputs", dtype="qint32")
    return result_type(op, (x.shape[0] if x.shape else None, sizes["outputs"]), x)


_PRODUCTS: dict[str | None, Callable[[Op, Array, Array], Array]] = {
    "Int8Conv": conv,
    "Int8ConvTranspose": conv_transpose,
    "Int8FC": lambda op, x, w: as_matrix(x, 1) @ w.T,
}


@kernel("Int8Conv", "Int8ConvTranspose", "Int8FC")
def multiply(op: Op, x: Quantized, w: Quantized, b: Quantized | None = None) -> Quantized:
    weights = centred(w)
    dtype = (
        np.float32 if is_exact_in_float32(filter_rows(op, weights), x.zero_point) else np.float64
    )
    sums = _PRODUCTS[op.kind](op, np.asarray(centred(x), dtype), np.asarray(weights, dtype))
    sums = sums if b is None else np.add(sums, b.data.ravel(), dtype=np.float64)
    return saturated(requantized(sums, product_ratio(x.scale, w.scale, op.args["scale"])), op.args)


def filter_rows(op: Op, weights: Array) -> Array:
    """Return the weights with a row for each output channel, or for several together."""
    return as_matrix(np.moveaxis(weights, -1, 0) if op.kind == "Int8ConvTranspose" else weights, 1)


@shape_rule("Int8Add", "Int8Relu", "Int8LeakyRelu")
def elementwise_type(op: Op, *inputs: Known) -> TensorType:
    return result_type(op, same_shape(x.shape for x in inputs), *inputs)


@kernel("Int8Add")
def add(op: Op, a: Quantized, b: Quantized) -> Quantized:
    return saturated(added(centred(a), centred(b), (a.scale, b.scale), op.args["scale"]), op.args)


def _looked_up(op: Op, x: Quantized, function: Callable[[Array], Any]) -> Quantized:
    """Apply a function from steps of the input to steps of the result, through a table."""
    table = saturated(np.rint(function(centred(Quantized(_BYTES, x.scale, x.zero_point)))), op.args)
    return Quantized(np.asarray(table.data.take(x.data)), table.scale, table.zero_point)


@kernel("Int8LeakyRelu")
def leaky_relu(op: Op, x: Quantized) -> Quantized:
    ratio, alpha = np.float32(x.scale) / op.args["scale"], op.args["alpha"]
    return _looked_up(
        op, x, lambda steps: np.where(steps < 0, steps * ratio * alpha, steps * ratio)
    )


@shape_rule("Int8Sigmoid", "Int8Softmax")
def probability_type(op: Op, x: Known) -> TensorType:
    require_rank(x, int(op.kind == "Int8Softmax"))
    if (op.args["scale"], op.args["zero_point"]) != (_PROBABILITY_STEP, 0):
        raise OpError("its result must have the scale 1/256 and the zero point 0")
    return result_type(op, x.shape, x)


@kernel("Int8Sigmoid")
def sigmoid(op: Op, x: Quantized) -> Quantized:
    return _looked_up(op, x, lambda steps: 256 / (1 + np.exp(-steps * x.scale)))


@kernel("Int8Softmax")
def softmax(op: Op, x: Quantized) -> Quantized:
    """The exponentials are integers, as large as lets a row's sum fit in 32 bits."""
    check_quantization("its input", x.scale, x.zero_point)
    rows = as_matrix(x.data, 1)
    largest = min((2**32 - 1) / max(rows.shape[1], 1), 2**23 - 1)
    table = np.rint(largest * np.exp(_BYTES * -float(x.scale))).astype(np.int64)
    powers = table[rows.max(1, keepdims=True, initial=0) - rows]
    totals = powers.sum(1, keepdims=True)
    return saturated(((powers * 256 + totals // 2) // totals).reshape(x.data.shape), op.args)


@shape_rule("Int8AveragePool", "Int8MaxPool")
def pooled_type(op: Op, x: Known) -> TensorType:
    return result_type(op, pool_shape(op, x), x)


@kernel("Int8AveragePool")
def average(op: Op, x: Quantized) -> Quantized:
    count = int(np.prod(x.data.shape[1:-1] if op.args["global_pooling"] else op.args["kernel"]))
    counting_pads = op._replace(args={**op.args, "count_include_pad": True})
    sums = np.rint(average_pool(counting_pads, centred(x).astype(float)) * count)
    ratio = np.float32(x.scale) / (np.float32(op.args["scale"]) * np.float32(count))
    return saturated(rounded(sums * ratio), op.args)


@shape_rule("Int8RoIAlign")
def aligned_bytes_type(op: Op, x: Known, rois: Known) -> TensorType:
    return result_type(op, aligned_type(op, Known(None, x.shape), rois).shape, x)


@kernel("Int8RoIAlign")
def roi_align(op: Op, x: Quantized, rois: Array) -> Quantized:
    """Weights are whole 255ths. The zero point counts as if those of each sample made up one."""
    check_quantization("its input", x.scale, x.zero_point)
    pixels = x.data.astype(float)
    sums, counts = align_regions(pixels, rois, UPRIGHT, op.args, lambda w: np.rint(w * 255))
    units = counts.astype(float) * 255
    ratios = x.scale / (op.args["scale"] * np.maximum(units, 1))
    return saturated(requantized(sums - x.zero_point * units, ratios), op.args)
