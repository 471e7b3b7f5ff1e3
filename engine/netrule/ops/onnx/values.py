"""What inference knows of one ONNX value. Equal ones are mostly one object, and so quick keys."""

from functools import lru_cache
from typing import Any

import numpy as np

from netrule.graph.tensors import UNKNOWN, Array, SizesType, TensorType

MOST_ELEMENTS = 64
FOLLOWED = ("int64", "bool")
"""The element types whose values are followed through ops."""


class Value:
    __slots__ = ("container", "elements", "is_constant", "is_open", "shape", "type")

    def __init__(self, type: TensorType, elements: Any = None, container: Any = None) -> None:
        is_sizes = elements is not None and type.dtype == "int64"
        self.type = SizesType.holding(type, elements) if is_sizes else type
        self.shape: Any = type.shape
        self.elements = elements
        """A flat tuple for a small tensor, which may have symbols and None; or else None."""
        self.container = container
        """The TypeProto of a sequence, a map or an optional."""
        self.is_constant = elements is not None and not any(
            item is None or isinstance(item, str) for item in elements
        )
        self.is_open = False
        """Whether some size needs a symbol: None, a negative one, or a set that is broadcast."""
        for size in type.shape or ():
            if size < 0 if isinstance(size, int) else not isinstance(size, str):
                self.is_open = True

    def followed(self) -> Array | None:
        """Return the elements as an array of `Dim`, if they may be sizes."""
        if self.elements is None or self.type.dtype not in FOLLOWED:
            return None
        return np.array(self.elements, object).reshape(self.shape)


UNKNOWN_VALUE, OMITTED_VALUE = Value(UNKNOWN), Value(UNKNOWN)


@lru_cache(1 << 14)
def value_of(dtype: str | None, shape: Any, elements: Any = None) -> Value:
    return Value(TensorType(dtype, shape), elements)


def is_small(type: TensorType) -> bool:
    count = type.elements
    return count is not None and count <= MOST_ELEMENTS
