"""The one block of memory that holds a run's activations, whatever their shapes."""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from netrule.graph.tensors import Array
from netrule.runtime.onednn.device import Device, Handle
from netrule.runtime.onednn.layout import ITEM_BYTES, Layout

_ALIGNMENT = 64


def aligned_bytes(count: int) -> Array:
    block = np.empty(count + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + count]


@dataclass(eq=False)
class Buffer:
    """A stretch of the arena, or a constant's own memory."""

    start: int
    nbytes: int
    users: int = 0
    """How many live views it has, while planning."""
    is_borrowed: bool = False
    """At run time it may stand for a NumPy array, so it is read-only."""
    own: Array | None = None
    memories: list[tuple[Handle, int]] = field(default_factory=list)
    """oneDNN's memory objects over it, each with its offset."""
    pointers: list[tuple[Array, int]] = field(default_factory=list)
    """Likewise, the words in which our own kernels find it."""

    def point_at(self, address: int, device: Device) -> None:
        for memory, offset in self.memories:
            device.library.dnnl_memory_set_data_handle(memory, address + offset)
        for word, offset in self.pointers:
            word[0] = address + offset


class View(NamedTuple):
    """A tensor that starts `offset` bytes into a buffer."""

    buffer: Buffer
    layout: Layout
    offset: int = 0

    def seen_as(self, layout: Layout) -> View:
        return self._replace(layout=layout)

    def part(self, axis: int, start: int, size: int) -> View:
        shape, strides = self.layout
        layout = Layout((*shape[:axis], size, *shape[axis + 1 :]), strides)
        return View(self.buffer, layout, self.offset + start * strides[axis] * ITEM_BYTES)


class Allocation:
    """Where one segment's buffers lie. A buffer's bytes are reused once it is freed."""

    def __init__(self, device: Device) -> None:
        self.nbytes = 0
        self._device = device
        self._buffers: list[Buffer] = []
        self._in_use: list[Buffer] = []
        self._views: list[View] = []
        self._arrays: list[Array] = []

    def take(self, nbytes: int) -> Buffer:
        nbytes += -nbytes % _ALIGNMENT
        start = 0
        for other in self._in_use:
            if other.start - start >= nbytes:
                break
            start = other.start + other.nbytes
        buffer = Buffer(start, nbytes)
        self._buffers.append(buffer)
        insort(self._in_use, buffer, key=lambda buffer: buffer.start)
        self.nbytes = max(self.nbytes, start + nbytes)
        return buffer

    def free_unused(self) -> None:
        self._in_use = [buffer for buffer in self._in_use if buffer.users]

    def array(self, view: View) -> Callable[[], Array]:
        """Return a function that gives `view` to NumPy, wherever the arena then is."""
        arrays, index = self._arrays, len(self._views)
        self._views.append(view)
        return lambda: arrays[index]

    def move_to(self, memory: Array) -> None:
        address = memory.ctypes.data
        for buffer in self._buffers:
            buffer.point_at(address + buffer.start, self._device)
        self._arrays[:] = [v.layout.over(memory, v.buffer.start + v.offset) for v in self._views]


class Arena:
    """Memory for the largest of the allocations that are still planned."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory = aligned_bytes(0)
        self.address = 0
        self._allocations: WeakSet[Allocation] = WeakSet()

    def place(self, allocation: Allocation) -> None:
        moved = [allocation]
        needed = max(each.nbytes for each in (allocation, *self._allocations))
        if not needed <= self.memory.size <= 2 * needed:
            self.memory = aligned_bytes(needed)
            self.address = self.memory.ctypes.data
            moved += self._allocations
        self._allocations.add(allocation)
        for each in moved:
            each.move_to(self.memory)
