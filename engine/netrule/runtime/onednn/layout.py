"""Where the elements of a float32 tensor lie in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netrule.graph.tensors import Array

ITEM_BYTES = 4

Shape = tuple[int, ...]
Order = tuple[int, ...]
"""Axes from the slowest in memory to the fastest."""


def plain(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else plain(rank)


class Layout(NamedTuple):
    """A shape, with strides counted in elements."""

    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, shape: Sequence[int], order: Order | None = None) -> Layout:
        strides, stride = [0] * len(shape), 1
        for axis in reversed(order or plain(len(shape))):
            strides[axis] = stride
            stride *= shape[axis]
        return cls(tuple(shape), tuple(strides))

    @classmethod
    def of(cls, array: Array) -> Layout:
        return cls(array.shape, tuple(stride // ITEM_BYTES for stride in array.strides))

    @property
    def nbytes(self) -> int:
        """The distance from the first byte to the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return (1 + sum((size - 1) * stride for size, stride in steps)) * ITEM_BYTES

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def squeezed(self) -> Layout:
        """Drop the axes of size 1, whose strides mean nothing."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        return self.transposed(axes) if axes else Layout((1,), (1,))

    def transposed(self, axes: Sequence[int]) -> Layout:
        return Layout(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes))

    def is_dense(self, order: Order) -> bool:
        return self.squeezed() == Layout.dense(self.shape, order).squeezed()

    def nearest_order(self) -> Order:
        """Return whichever of the plain and channels-last orders is the cheaper to copy this to."""
        rank = len(self.shape)
        fastest = min(plain(rank), key=lambda axis: (self.shape[axis] == 1, self.strides[axis]))
        is_last = fastest == 1 or self.is_dense(channels_last(rank))
        return channels_last(rank) if is_last else plain(rank)

    def over(self, memory: Array, offset: int = 0) -> Array:
        """Return the NumPy view with this layout that starts `offset` bytes into `memory`."""
        strides = [stride * ITEM_BYTES for stride in self.strides]
        return np.ndarray(self.shape, np.float32, memory, offset, strides)
