"""Ops that pick or move the bytes of a quantized tensor, and keep its scale and zero point."""

from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, Quantized, TensorType
from netrule.ops.dims import axis_in, ranked
from netrule.ops.families.joining import concat_shape, slice_shape, take_slice
from netrule.ops.families.pooling import max_pool
from netrule.ops.families.quantized import result_type
from netrule.ops.inference import infer_op
from netrule.ops.registry import Known, OpError, as_results, find_kernel, kernel, shape_rule

_LIKE_PLAIN_OPS = ("Int8ChannelShuffle", "Int8Flatten", "Int8Reshape", "Int8Transpose")


def _check_kept(op: Op, scale: float, zero_point: int) -> None:
    if (np.float32(scale), zero_point) != (np.float32(op.args["scale"]), op.args["zero_point"]):
        raise OpError(
            f"it cannot change the scale {scale:.8g} and zero point {zero_point} of its input"
            f" to {op.args['scale']:.8g} and {op.args['zero_point']}"
        )


def _like(op: Op, x: Quantized, data: Array) -> Quantized:
    _check_kept(op, x.scale, x.zero_point)
    return Quantized(np.asarray(data), x.scale, x.zero_point)


def _plain(op: Op) -> Op:
    return op._replace(kind=op.kind and op.kind.removeprefix("Int8"))


@shape_rule(*_LIKE_PLAIN_OPS)
def moved_types(op: Op, x: Known, *others: Known) -> tuple[TensorType, ...]:
    y, *rest = infer_op(_plain(op), [Known("uint8", x.shape), *others])
    return result_type(op, y.shape, x), *rest


@kernel(*_LIKE_PLAIN_OPS)
def move(op: Op, x: Quantized, *others: Array) -> tuple[Any, ...]:
    plain_kernel = find_kernel(_plain(op).kind)
    assert plain_kernel is not None
    y, *rest = as_results(plain_kernel(_plain(op), x.data, *others))
    return _like(op, x, y), *rest


@kernel("Int8Relu")
def relu(op: Op, x: Quantized) -> Quantized:
    _check_kept(op, x.scale, x.zero_point)
    return _like(op, x, x.data.clip(x.zero_point, 255)) if x.zero_point else x


@kernel("Int8MaxPool")
def pool(op: Op, x: Quantized) -> Quantized:
    y = max_pool(op, x.data.astype(np.float32))
    return _like(op, x, y.clip(x.zero_point * op.args["relu"], 255).astype(np.uint8))


def _joined_axis(op: Op) -> int:
    axis: int | None = op.args["axis"]
    return {"NHWC": 3, "NCHW": 1}.get(op.args["order"], 0) if axis is None else axis


@shape_rule("Int8Concat")
def joined_type(op: Op, *inputs: Known) -> TensorType:
    return result_type(op, concat_shape([x.shape for x in inputs], _joined_axis(op)), *inputs)


@kernel("Int8Concat")
def join(op: Op, *inputs: Quantized) -> Quantized:
    """As in Caffe2, the bytes of every input take the first one's scale and zero point."""
    return _like(op, inputs[0], np.concatenate([x.data for x in inputs], _joined_axis(op)))


def _with_bounds(op: Op, rank: int) -> Op:
    """Spell a cut of one axis as starts and ends."""
    dim, start, end = op.args["dim"], op.args["start_idx"], op.args["end_idx"]
    if None in (dim, start, end):
        return op
    axis = axis_in(dim, rank)
    return op._replace(args={"starts": (*[0] * axis, start), "ends": (*[-1] * axis, end)})


@shape_rule("Int8Slice")
def sliced_type(op: Op, x: Known, *bounds: Known) -> TensorType:
    shape = None if x.shape is None else slice_shape(_with_bounds(op, len(x.shape)), x, *bounds)
    return result_type(op, shape, x)


@kernel("Int8Slice")
def cut(op: Op, x: Quantized, *bounds: Array) -> Quantized:
    return _like(op, x, take_slice(_with_bounds(_plain(op), x.data.ndim), x.data, *bounds))


def _resize_factor(op: Op, axis: int, size: int) -> np.float32:
    sizes = op.args["output_size"]
    if len(sizes) not in (0, 2):
        raise OpError("its output_size must be a height and a width")
    factor = (
        sizes[axis] // max(size, 1) if sizes else op.args[("height_scale", "width_scale")[axis]]
    )
    if not 0 < factor < 2**31:
        raise OpError(f"it cannot resize by a factor of {factor}")
    single: np.float32 = np.float32(factor)
    return single


@shape_rule("Int8ResizeNearest")
def resized_type(op: Op, x: Known) -> TensorType:
    batch, *sizes, channels = ranked(x, 4)
    resized: list[Dim] = [
        int(size * _resize_factor(op, axis, size)) if isinstance(size, int) else None
        for axis, size in enumerate(sizes)
    ]
    return result_type(op, (batch, *resized, channels), x)


@kernel("Int8ResizeNearest")
def resize(op: Op, x: Quantized) -> Quantized:
    y = x.data
    for axis, size in enumerate(y.shape[1:3]):
        factor = _resize_factor(op, axis, size)
        sources = np.arange(int(size * factor), dtype=np.float32) / factor
        y = y.take(sources.astype(np.intp), axis + 1, mode="clip")
    return _like(op, x, y)
