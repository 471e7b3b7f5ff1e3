"""Ops that make a tensor from their arguments, or from the shape of another."""

import math
from fractions import Fraction

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Quantized, TensorType, constant_fill_value
from netrule.ops.dims import (
    NUMBERS,
    Shape,
    agree,
    axis_in,
    element_count,
    element_type,
    sizes_in,
)
from netrule.ops.inference import sized_by_values
from netrule.ops.randomness import generator
from netrule.ops.registry import Known, OpError, is_onnx, kernel, shape_rule


def _fill_shape(op: Op, like: Known | None) -> Shape | None:
    args = op.args
    if like is None:
        if args["extra_shape"] or args["input_as_shape"]:
            raise OpError("extra_shape and input_as_shape need an input")
        return tuple(args["shape"])
    if args["shape"]:
        raise OpError("it takes either an input or the argument shape, not both")
    leading = sizes_in(like) if args["input_as_shape"] else like.shape
    return None if leading is None else (*leading, *args["extra_shape"])


def _sizes(op: Op, like: Array | None) -> tuple[int, ...]:
    if like is None:
        return tuple(op.args["shape"])
    return (*(like.tolist() if op.args["input_as_shape"] else like.shape), *op.args["extra_shape"])


def _check_scalars(*inputs: Known) -> None:
    for x in inputs:
        agree(element_count(x), 1, "the size of an input and that of a scalar")


@shape_rule("Constant")
def _constant_type(op: Op, like: Known | None = None) -> TensorType:
    if is_onnx(op):
        return TensorType(*op.args["values"].type)
    return TensorType(op.args["values"].type.dtype, _fill_shape(op, like))


@kernel("Constant")
@sized_by_values
def _constant(op: Op, like: Array | None = None) -> Array | Quantized:
    values: Array | Quantized = op.args["values"].load()
    if like is None:
        return values
    shape = _sizes(op, like)
    if isinstance(values, Quantized) or values.size != math.prod(shape):
        raise OpError(f"its values do not fill the shape {list(shape)}")
    return values.reshape(shape)


def _fill_value(op: Op) -> Array:
    value, dtype = op.args["value"], op.args["dtype"]
    if dtype == "string":
        raise OpError("filling with strings is not supported")
    return constant_fill_value(value, dtype)


@shape_rule("ConstantFill")
def _constant_fill_type(op: Op, like: Known | None = None, *value: Known) -> TensorType:
    dtype = _fill_value(op).dtype.name
    _check_scalars(*value)
    element_type([dtype], *value)
    return TensorType(dtype, _fill_shape(op, like))


@kernel("ConstantFill")
@sized_by_values
def _constant_fill(op: Op, like: Array | None = None, value: Array | None = None) -> Array:
    return np.full(_sizes(op, like), _fill_value(op) if value is None else value.reshape(()))


@shape_rule("RangeFill", "GaussianFill", "XavierFill", "MSRAFill")
def _float_fill_type(op: Op, like: Known | None = None) -> TensorType:
    if op.args.get("std", 1) <= 0:
        raise OpError("std must be positive")
    return TensorType("float32", _fill_shape(op, like))


@kernel("RangeFill")
@sized_by_values
def _range_fill(op: Op, like: Array | None = None) -> Array:
    shape = _sizes(op, like)
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def _normal(op: Op, shape: tuple[int, ...], mean: float, std: float) -> Array:
    return np.asarray(generator(op).standard_normal(shape, np.float32) * std + mean)


def _uniform(op: Op, shape: tuple[int, ...], low: float, high: float) -> Array:
    return np.asarray(generator(op).random(shape, np.float32) * (high - low) + low)


def _fan(shape: tuple[int, ...], axis: int) -> int:
    """Return the number of elements for each entry of an axis."""
    return max(math.prod(shape) // max(shape[axis_in(axis, len(shape))], 1), 1)


@kernel("GaussianFill")
@sized_by_values
def _gaussian_fill(op: Op, like: Array | None = None) -> Array:
    return _normal(op, _sizes(op, like), op.args["mean"], op.args["std"])


@kernel("MSRAFill")
@sized_by_values
def _msra_fill(op: Op, like: Array | None = None) -> Array:
    shape = _sizes(op, like)
    return _normal(op, shape, 0, math.sqrt(2 / _fan(shape, 1)))


@kernel("XavierFill")
@sized_by_values
def _xavier_fill(op: Op, like: Array | None = None) -> Array:
    shape = _sizes(op, like)
    bound = math.sqrt(3 / _fan(shape, 0))
    return _uniform(op, shape, -bound, bound)


@shape_rule("UniformFill", "UniformIntFill")
def _uniform_fill_type(op: Op, like: Known | None = None, *bounds: Known) -> TensorType:
    dtype, shape = "float32" if op.kind == "UniformFill" else "int32", _fill_shape(op, like)
    if not bounds:
        if not op.args["min"] < op.args["max"]:
            raise OpError("min must be less than max")
        if dtype == "int32" and not -(2**31) <= op.args["min"] < op.args["max"] < 2**31:
            raise OpError("min and max must fit int32")
        return TensorType(dtype, shape)
    if len(bounds) != 2 or shape == ():
        raise OpError("it takes both bounds as inputs, after a shape that has an axis, or neither")
    _check_scalars(*bounds)
    element_type([dtype], *bounds)
    low, high = (bound.value().item() if bound.value else None for bound in bounds)
    if shape and (low is None or high is None or low > high):
        shape = (None if None in (low, high) else 0, *shape[1:])
    return TensorType(dtype, shape)


@kernel("UniformFill", "UniformIntFill")
@sized_by_values
def _uniform_fill(op: Op, like: Array | None = None, *bounds: Array) -> Array:
    shape = _sizes(op, like)
    low, high = [bound.item() for bound in bounds] or (op.args["min"], op.args["max"])
    if low > high:
        shape, high = (0, *shape[1:]), low
    if op.kind == "UniformFill":
        return _uniform(op, shape, low, high)
    return generator(op).integers(low, high, shape, np.int32, endpoint=True)


def _progression(op: Op, *inputs: Array) -> tuple[Array, Array, int]:
    """Return the start, the step and the length of a Range."""
    values = [x.reshape(()) for x in inputs]
    start, stop = values[:2] if len(values) > 1 else (np.zeros_like(values[0]), values[0])
    step = values[2] if len(values) > 2 else np.ones_like(start)
    if step == 0 or not np.isfinite(np.array([start, stop, step])).all():
        raise OpError("its bounds and step must be finite, and its step not 0")
    if start.dtype.kind == "f":
        # ONNX Runtime divides in float64, and Caffe2 in the inputs' own type.
        steps = float(stop - start) / float(step) if is_onnx(op) else (stop - start) / step
        length = math.ceil(max(min(steps, 2.0**63), 0))
    elif is_onnx(op):
        length = math.ceil(Fraction(stop.item() - start.item(), step.item()))
    else:
        # Caffe2 drops a last, partial step when it counts down in integers.
        distance = stop.item() - start.item()
        length = math.trunc(Fraction(distance, step.item()))
        length += length * step.item() < distance
    return start, step, max(length, 0)


@shape_rule("Range")
def _range_type(op: Op, *inputs: Known) -> TensorType:
    dtype = element_type(NUMBERS, *inputs)
    if dtype == "float16" and is_onnx(op):
        raise OpError("it counts in float16")
    _check_scalars(*inputs)
    values = [x.value() for x in inputs if x.value]
    return TensorType(
        dtype, (_progression(op, *values)[2] if len(values) == len(inputs) else None,)
    )


@kernel("Range")
@sized_by_values
def _range(op: Op, *inputs: Array) -> Array:
    start, step, length = _progression(op, *inputs)
    return np.asarray(np.arange(length, dtype=start.dtype) * step + start)


@shape_rule("Shape")
def _shape_type(op: Op, x: Known) -> TensorType:
    rank = None if x.shape is None else len(x.shape)
    for axis in op.args["axes"]:
        if axis < 0 or (rank is not None and axis >= rank):
            raise OpError(f"axis {axis} is out of range")
    return TensorType("int64", (len(op.args["axes"]) or rank,))


@kernel("Shape")
def _shape(op: Op, x: Array) -> Array:
    return np.array([x.shape[axis] for axis in op.args["axes"]] or x.shape, np.int64)


shape_rule("Size")(lambda op, x: TensorType("int64", ()))
kernel("Size")(lambda op, x: np.array(x.size, np.int64))
