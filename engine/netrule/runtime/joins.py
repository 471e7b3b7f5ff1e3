"""Find the values that a Concat will join along channels, so that they can be made in place."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from netrule.graph.program import Op
from netrule.graph.tensors import TensorType
from netrule.ops.families.joining import joined_axis
from netrule.runtime.constants import is_concrete
from netrule.runtime.onednn.layout import Order, Shape, channels_last, plain


class Slot(NamedTuple):
    """A blob's channels in the result of a Concat."""

    whole: int
    shape: Shape
    """Of the whole."""
    order: Order
    start: int
    size: int


def joined_order(op: Op, rank: int) -> Order | None:
    """Return the order that puts the joined axis last, if that can be an image's channels."""
    axis, stacks = joined_axis(op.args)
    return None if stacks or rank != 4 else {1: channels_last(4), 3: plain(4)}.get(axis % 4)


def slots_of(op: Op, types: Mapping[int, TensorType]) -> dict[int, Slot]:
    whole = types[op.outputs[0]]
    if not (is_concrete(whole) and whole.dtype == "float32"):
        return {}
    shape, slots, start = cast(Shape, whole.shape), {}, 0
    if order := joined_order(op, len(shape)):
        for blob in op.inputs:
            if not is_concrete(types[blob]):
                return {}
            size = cast(Shape, types[blob].shape)[order[-1]]
            slots[blob] = Slot(op.outputs[0], shape, order, start, size)
            start += size
    return slots
