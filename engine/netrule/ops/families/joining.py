"""Ops that join tensors along an axis, or cut them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import (
    PLAIN,
    Shape,
    agree,
    axis_in,
    concrete,
    element_type,
    replaced,
    same_shape,
    show,
    sizes_in,
    total,
)
from netrule.ops.inference import sized_by_values
from netrule.ops.registry import Known, OpError, kernel, shape_rule


def joined_axis(args: Mapping[str, Any]) -> tuple[int, bool]:
    """Return the axis of a Concat or Split, and whether only the joined tensor has it."""
    if args["axis"] is None:
        return (1 if args["layout"] == "NCHW" else 3), False
    return args["axis"], args["add_axis"]


@shape_rule("Concat")
def _concat_type(op: Op, *inputs: Known) -> tuple[TensorType, TensorType]:
    shape = concat_shape([x.shape for x in inputs], *joined_axis(op.args))
    return TensorType(element_type(PLAIN, *inputs), shape), TensorType("int32", (len(inputs),))


def concat_shape(shapes: Sequence[Shape | None], axis: int, stacks: bool = False) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if not known:
        return None
    axis = axis_in(axis, len(known[0]) + stacks)
    if stacks:
        shape = same_shape(known) or ()
        return (*shape[:axis], len(shapes), *shape[axis:])
    if len(set(map(len, known))) > 1:
        raise OpError(f"its inputs differ in rank: {', '.join(map(show, known))}")
    others = same_shape(replaced(shape, axis, None) for shape in known) or ()
    return replaced(others, axis, total(shape[axis] if shape else None for shape in shapes))


@kernel("Concat")
def _concat(op: Op, *inputs: Array) -> tuple[Array, Array]:
    axis, stacks = joined_axis(op.args)
    if stacks:
        return np.stack(inputs, axis), np.ones(len(inputs), np.int32)
    return np.concatenate(inputs, axis), np.array([x.shape[axis] for x in inputs], np.int32)


@shape_rule("Split")
def _split_type(op: Op, x: Known, split: Known | None = None) -> tuple[TensorType, ...]:
    dtype, (axis, unstacks) = element_type(PLAIN, x), joined_axis(op.args)
    if x.shape is None:
        return (TensorType(dtype, None),) * len(op.outputs)
    axis = axis_in(axis, len(x.shape))
    stated = (sizes_in(split, "split") or (None,) * len(op.outputs)) if split else op.args["split"]
    parts = _split_sizes(op, x.shape[axis], stated)
    return tuple(TensorType(dtype, replaced(x.shape, axis, *[n][unstacks:])) for n in parts)


def _split_sizes(op: Op, size: Dim, stated: Shape) -> Shape:
    count = len(op.outputs)
    if joined_axis(op.args)[1]:
        agree(size, count, "the size of the axis and the number of outputs")
        return (1,) * count
    if not stated:
        if isinstance(size, int) and size % count:
            raise OpError(f"a size of {size} does not divide into {count} equal parts")
        return (size // count if isinstance(size, int) else None,) * count
    agree(len(stated), count, "the numbers of parts and of outputs")
    agree(total(stated), size, "the sum of the parts and the size of the axis")
    return stated


@kernel("Split")
@sized_by_values
def _split(op: Op, x: Array, split: Array | None = None) -> tuple[Array, ...]:
    axis, unstacks = joined_axis(op.args)
    stated = op.args["split"] if split is None else tuple(split.tolist())
    parts = np.split(
        x, np.cumsum(concrete(_split_sizes(op, x.shape[axis], stated)) or ())[:-1], axis
    )
    return tuple(part.squeeze(axis) if unstacks else part for part in parts)


@shape_rule("Slice")
def _slice_type(op: Op, x: Known, *bounds: Known) -> TensorType:
    return TensorType(element_type(PLAIN, x), slice_shape(op, x, *bounds))


def slice_shape(op: Op, x: Known, *bounds: Known) -> Shape | None:
    if len(bounds) == 1:
        raise OpError("it takes both starts and ends as inputs, or neither")
    stated = [sizes_in(bound, "a bound") for bound in bounds]
    starts, ends = stated or (op.args["starts"], op.args["ends"])
    if x.shape is None or starts is None or ends is None:
        return x.shape and (None,) * len(x.shape)
    if len(starts) != len(ends) or len(starts) > len(x.shape):
        raise OpError(f"starts {show(starts)} and ends {show(ends)} do not suit {show(x.shape)}")
    return (*map(_sliced_size, x.shape, starts, ends, strict=False), *x.shape[len(starts) :])


def _sliced_size(size: Dim, start: Dim, end: Dim) -> Dim:
    if (start, end) == (0, -1):
        return size
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[_span(size, start, end)])
    return None


def _span(size: int, start: int, end: int) -> slice:
    """A negative bound counts from one past the end, so -1 is the end itself."""
    first, last = (min(bound + (size + 1) * (bound < 0), size) for bound in (start, end))
    if size and not 0 <= first <= last:
        raise OpError(f"the range from {start} to {end} does not fit a size of {size}")
    return slice(first, last)


def take_slice(op: Op, x: Array, *bounds: Array) -> Array:
    starts, ends = [bound.tolist() for bound in bounds] or (op.args["starts"], op.args["ends"])
    return x[tuple(map(_span, x.shape, starts, ends, strict=False))] if starts else x


kernel("Slice")(sized_by_values(take_slice))
