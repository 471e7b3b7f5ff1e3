"""Values that are the same in every run of a plan."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from netrule.graph.tensors import TensorType, type_of
from netrule.ops.registry import Known


class Constant:
    """A weight, or a value computed from weights. It is in memory only in the forms in use."""

    def __init__(self, type: TensorType, load: Callable[[], Any]) -> None:
        self._load = load
        self.type = type if is_concrete(type) else type_of(self.value)
        self.packed: WeakSet[Any] = WeakSet()
        """Copies in oneDNN's layouts. Each lasts as long as some plan uses it."""
        self.forms: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        """Likewise, copies for our own kernels."""

    @classmethod
    def holding(cls, value: Any) -> Constant:
        return cls(type_of(value), lambda: value)

    @cached_property
    def value(self) -> Any:
        return self._load()

    @property
    def is_loaded(self) -> bool:
        return "value" in vars(self)

    @property
    def known(self) -> Known:
        """What a shape rule sees of it."""
        return Known(*self.type, lambda: self.value)

    def read(self) -> Any:
        """Return the value without keeping it."""
        return self.value if self.is_loaded else self._load()


def is_concrete(type: TensorType) -> bool:
    """Return whether the element type and every size are known."""
    if type.dtype is None or type.shape is None:
        return False
    return not any(size is None or isinstance(size, str) for size in type.shape)
