"""Ops that keep every element: copies, reshapes and permutations."""

import math
from collections import Counter

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import (
    INDICES,
    PLAIN,
    Shape,
    agree,
    axis_in,
    concrete,
    distinct_axes,
    element_count,
    element_type,
    product,
    ranked,
    require_rank,
    show,
    sizes_in,
    stated_integers,
)
from netrule.ops.families.matmul import as_matrix
from netrule.ops.inference import known_value, sized_by_values
from netrule.ops.registry import Known, OpError, SizeMismatch, is_onnx, kernel, shape_rule
from netrule.ops.window import channels_first, in_layout, join_layout, split_layout

_COPIES = ("Copy", "DeviceCopy", "StopGradient", "Alias")
shape_rule(*_COPIES)(lambda op, x: TensorType(x.dtype, x.shape))
kernel(*_COPIES)(lambda op, x: x)


@shape_rule("Reshape", "LiteralReshape")
def _reshape_type(op: Op, x: Known, new_shape: Known | None = None) -> tuple[TensorType, ...]:
    if (new_shape is None) == (op.args["shape"] is None) and not (new_shape and is_onnx(op)):
        raise OpError("it needs either a second input or the argument shape")
    wanted = sizes_in(new_shape) if new_shape else op.args["shape"]
    old_dtype = element_type(INDICES, new_shape) if new_shape else "int64"
    old_shape = TensorType(old_dtype, (None if x.shape is None else len(x.shape),))
    shape = None if wanted is None else reshaped(x.shape, wanted, _zero_keeps(op))
    return TensorType(element_type(PLAIN, x), shape), old_shape


def _zero_keeps(op: Op) -> bool | None:
    return not op.args.get("allowzero") if is_onnx(op) else None


def reshaped(shape: Shape | None, wanted: Shape, zero_keeps: bool | None = None) -> Shape:
    """Return the shape that `wanted` stands for, where -1 takes the rest.

    0 keeps a size if `zero_keeps`, or by default, as in Caffe2, unless the tensor is empty.
    """
    if wanted.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in wanted):
        raise OpError(f"the shape {show(wanted)} may have one -1, and no other negative size")
    if shape is None:
        return tuple(None if dim in (0, -1) else dim for dim in wanted)
    kept = () if 0 in shape else (None,) * len(shape) if None in shape else shape
    if zero_keeps is not None:
        kept = shape if zero_keeps else ()
    dims = [kept[i] if dim == 0 and i < len(kept) else dim for i, dim in enumerate(wanted)]
    stated = [dim for dim in dims if dim != -1]
    count, taken = product(shape), product(stated)
    if isinstance(count, int) and isinstance(taken, int):
        fits = (taken and count % taken == 0) or count == 0 if -1 in dims else count == taken
        if not fits:
            raise SizeMismatch(
                f"the shape {show(shape)} cannot become {show(wanted)}", count, taken
            )
    return tuple(_quotient(shape, stated) if dim == -1 else dim for dim in dims)


def _quotient(shape: Shape, divisors: list[Dim]) -> Dim:
    if 0 in shape:
        return 0
    if None in shape or None in divisors:
        return None
    symbols = Counter(dim for dim in shape if isinstance(dim, str))
    symbols.subtract(dim for dim in divisors if isinstance(dim, str))
    count = math.prod(dim for dim in shape if isinstance(dim, int))
    taken = math.prod(dim for dim in divisors if isinstance(dim, int))
    if not taken or count % taken or min(symbols.values(), default=0) < 0:
        return None
    return product([count // taken, *symbols.elements()])


@kernel("Reshape", "LiteralReshape")
@sized_by_values
def _reshape(op: Op, x: Array, new_shape: Array | None = None) -> tuple[Array, Array]:
    wanted = op.args["shape"] if new_shape is None else tuple(new_shape.tolist())
    old_shape = np.array(x.shape, np.int64 if new_shape is None else new_shape.dtype)
    return x.reshape(concrete(reshaped(x.shape, wanted, _zero_keeps(op))) or ()), old_shape


@shape_rule("Flatten")
def _flatten_type(op: Op, x: Known) -> TensorType:
    axis = op.args["axis"]
    if x.shape is None:
        return TensorType(element_type(PLAIN, x), (None, None))
    if axis != len(x.shape):
        axis = axis_in(axis, len(x.shape))
    return TensorType(element_type(PLAIN, x), (product(x.shape[:axis]), product(x.shape[axis:])))


@shape_rule("FlattenToVec")
def _flatten_to_vec_type(op: Op, x: Known) -> TensorType:
    return TensorType(element_type(PLAIN, x), (element_count(x),))


def _stated_axes(op: Op, rank: int, along: Known | None) -> list[int] | None:
    """Return the axes of size 1, in order, for an input of `rank`. None means unknown."""
    if is_onnx(op):
        if (stated := stated_integers(op, "axes", along)) is None:
            return None
        return sorted(distinct_axes(stated, rank + len(stated) * (op.kind == "ExpandDims")))
    axes = sorted(set(op.args["axes"] or ()))
    if not axes or axes[0] < 0:
        raise OpError("it needs dims, none of them negative")
    return axes


@shape_rule("Squeeze")
def _squeeze_type(op: Op, x: Known, along: Known | None = None) -> TensorType:
    dtype = element_type(PLAIN, x)
    if x.shape is None or (axes := _stated_axes(op, len(x.shape), along)) is None:
        return TensorType(dtype, None)
    if not axes and along is None:
        sizes = concrete(x.shape)
        return TensorType(dtype, sizes and tuple(size for size in sizes if size != 1))
    for axis in axes:
        agree(x.shape[axis_in(axis, len(x.shape))], 1, f"the size of axis {axis} and 1")
    return TensorType(dtype, tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes))


@shape_rule("ExpandDims")
def _expand_dims_type(op: Op, x: Known, along: Known | None = None) -> TensorType:
    dtype = element_type(PLAIN, x)
    if x.shape is None or (axes := _stated_axes(op, len(x.shape), along)) is None:
        return TensorType(dtype, None)
    dims = list(x.shape)
    for axis in axes:
        dims.insert(axis_in(axis, len(dims) + 1), 1)
    return TensorType(dtype, tuple(dims))


@shape_rule("ResizeLike")
def _resize_like_type(op: Op, x: Known, like: Known) -> TensorType:
    agree(element_count(x), element_count(like), "the element counts of its inputs")
    return TensorType(element_type(PLAIN, x), like.shape)


@kernel("Squeeze", "ExpandDims")
def _change_rank(op: Op, x: Array, along: Array | None = None) -> Array:
    axes = tuple(_stated_axes(op, x.ndim, known_value(along)) or ())
    if op.kind == "ExpandDims":
        return np.expand_dims(x, axes)
    return x.squeeze(axes if axes or along is not None else None)


@kernel("Flatten")
def _flatten(op: Op, x: Array) -> Array:
    return as_matrix(x, op.args["axis"])


kernel("FlattenToVec")(lambda op, x: x.reshape(-1))
kernel("ResizeLike")(lambda op, x, like: x.reshape(like.shape))


@shape_rule("Transpose")
def _transpose_type(op: Op, x: Known) -> TensorType:
    return TensorType(element_type(PLAIN, x), transposed(x, op.args["axes"]))


def transposed(x: Known, axes: tuple[int, ...] | None) -> Shape | None:
    if not axes:
        return x.shape and x.shape[::-1]
    if sorted(axes) != list(range(len(axes))):
        raise OpError(f"axes {list(axes)} is no permutation")
    shape = ranked(x, len(axes))
    return tuple(shape[axis] for axis in axes)


@shape_rule("ChannelsLast", "ChannelsFirst")
def _layout_change_type(op: Op, x: Known) -> TensorType:
    require_rank(x, 3)
    source, target = ("NCHW", "NHWC") if op.kind == "ChannelsLast" else ("NHWC", "NCHW")
    shape = x.shape and join_layout(*split_layout(x.shape, source), target)
    return TensorType(element_type(PLAIN, x), shape)


kernel("Transpose")(lambda op, x: x.transpose(op.args["axes"] or None))
kernel("ChannelsLast")(lambda op, x: in_layout(x, "NHWC"))
kernel("ChannelsFirst")(lambda op, x: channels_first(x, "NHWC"))


@shape_rule("ChannelShuffle")
def _channel_shuffle_type(op: Op, x: Known) -> TensorType:
    require_rank(x, 2)
    channels, group = split_layout(x.shape or (None, None), op.args["layout"])[1], op.args["group"]
    if group < 1 or (isinstance(channels, int) and channels % group):
        raise OpError(f"{channels} channels do not divide into {group} groups")
    return TensorType(element_type(PLAIN, x), x.shape)


@kernel("ChannelShuffle")
def channel_shuffle(op: Op, x: Array) -> Array:
    axis = 1 if op.args["layout"] == "NCHW" else -1
    return x.take(np.arange(x.shape[axis]).reshape(op.args["group"], -1).T.ravel(), axis)
