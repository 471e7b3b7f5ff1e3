"""The steps that pass values between NumPy's table and oneDNN's buffers."""

from collections.abc import Callable, Sequence

import numpy as np

from netrule.graph.tensors import Array
from netrule.runtime.onednn.arena import Arena, Buffer
from netrule.runtime.onednn.layout import Order, Shape
from netrule.runtime.steps import NotFinite, Step, Values

_INVALID_ARGUMENTS = 2


def borrow_step(
    arena: Arena,
    values: Values,
    blob: int,
    shape: Shape,
    order: Order,
    target: Buffer,
    from_plain: tuple[Buffer, Step] | None,
    is_mask: bool = False,
) -> Step:
    """Return a step after which `target` is the array of `blob`, with its axes in `order`.

    An array that is already so is not copied. `from_plain` is a reorder, with its source.
    A softmax's mask may hold minus infinity, though not in a whole row.
    """
    device = arena.device

    def step() -> int | None:
        array = values[blob]
        # oneDNN takes the planned shape on trust, and would read past a smaller array.
        if array.shape != shape or array.dtype != np.float32:
            return _INVALID_ARGUMENTS
        if not np.isfinite(array.max(-1) if is_mask else array).all():
            raise NotFinite
        ordered = array.transpose(order)
        if ordered.flags.c_contiguous:
            target.point_at(array.ctypes.data, device)
            return None
        target.point_at(arena.address + target.start, device)
        if from_plain and array.flags.c_contiguous:
            source, reorder = from_plain
            source.point_at(array.ctypes.data, device)
            return reorder()
        np.ndarray(ordered.shape, np.float32, arena.memory, target.start)[...] = ordered
        return None

    return step


def lend_step(values: Values, blob: int, array: Callable[[], Array]) -> Step:
    def step() -> None:
        values[blob] = array()

    return step


def copy_out_step(values: Values, blob: int, array: Callable[[], Array]) -> Step:
    def step() -> None:
        values[blob] = array().copy("K")

    return step


def detach_step(arena: Arena, values: Values, blobs: Sequence[int]) -> Step:
    """Return a step that copies those of a kernel's results that are views of the arena."""

    def step() -> None:
        for blob in blobs:
            value = values.get(blob)
            if isinstance(value, np.ndarray) and np.may_share_memory(value, arena.memory):
                values[blob] = value.copy("K")

    return step


def not_finite_step() -> None:
    raise NotFinite
