"""Tensors: their types, and values that are read only on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrule.errors import NetruleError

type Array = NDArray[Any]
type Dim = int | str | None
"""A size, a symbol such as the batch `N`, or unknown."""


class TensorType(NamedTuple):
    """An element type and a shape. Either is None when unknown.

    `dtype` is a NumPy name, `string`, or `quint8` or `qint32` for a quantized tensor.
    """

    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None

    @property
    def elements(self) -> int | None:
        return _elements(self.shape)

    @property
    def bytes(self) -> int | None:
        elements, width = _elements(self.shape), _width(self.dtype)
        return None if elements is None or width is None else elements * width

    def __str__(self) -> str:
        dims = ("?" if dim is None else str(dim) for dim in self.shape or ())
        return f"{self.dtype or '?'}[{'...' if self.shape is None else ', '.join(dims)}]"


UNKNOWN = TensorType()


def _elements(shape: tuple[Dim, ...] | None) -> int | None:
    if shape is None:
        return None
    count = 1
    for size in shape:
        if not isinstance(size, int):
            return None
        count *= size
    return count


@cache
def _width(dtype: str | None) -> int | None:
    name = str(dtype).removeprefix("q")
    return np.dtype(name).itemsize if name in np.sctypeDict else None


class SizesType(TensorType):
    """The type of a few integers whose values are known, as numbers or as symbols."""

    sizes: tuple[Dim, ...]

    @classmethod
    def holding(cls, type: TensorType, sizes: tuple[Dim, ...]) -> SizesType:
        result = cls(*type)
        result.sizes = sizes
        return result


@dataclass(frozen=True)
class Quantized:
    """Integers that stand for `(data - zero_point) * scale`."""

    data: Array
    scale: float
    zero_point: int


def type_of(value: object) -> TensorType:
    """Return the type of a run-time value; one that is no tensor has an unknown type."""
    if isinstance(value, Quantized):
        return TensorType(f"q{value.data.dtype.name}", value.data.shape)
    if isinstance(value, np.ndarray):
        return TensorType(_dtype_name(value.dtype), value.shape)
    return UNKNOWN


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def is_damage(problem: NetruleError) -> bool:
    """Whether an error is about one tensor's value, so that the rest of its model can be read."""
    return problem.diagnostics[0].id in (
        "bad_fill",
        "bad_tensor",
        "missing_external_data",
        "bad_external_data",
    )


class Tensor(NamedTuple):
    """A value that exists before the net runs.

    `load` reads it anew on each call, and the result may be a read-only or strided view. It is
    None when only running the init net gives the value, as for a random fill or `Load`.
    """

    type: TensorType
    load: Callable[[], Array | Quantized] | None
    fill: str = ""
    """The type of the op that stores it. Empty for a tensor that a rule computed."""
    record: int = -1
    """The position of that op in the init net."""
    peek: Callable[[int], bytes] | None = None
    """Reads only the first so many bytes of the value, or none if they are not stored as such."""

    def sound_value(self) -> Array | None:
        """Return the value, or None if there is none to read. Checks and runs report damage."""
        try:
            return np.asarray(self.load()) if self.load else None
        except NetruleError as problem:
            if is_damage(problem):
                return None
            raise

    @classmethod
    def holding(cls, value: Array | Quantized) -> Tensor:
        """Return a tensor whose value is already in memory."""
        return cls(type_of(value), lambda: value)


def is_repetition(value: Array) -> bool:
    """Whether this is one element seen many times, perhaps more often than memory could hold."""
    return value.size > 1 and not any(value.strides)


def telling_bytes(value: Array) -> memoryview:
    """Return bytes that tell arrays of one type and shape apart: one element's if all are alike."""
    flat = value.flat[:1] if is_repetition(value) else np.ascontiguousarray(value).reshape(-1)
    data, width = flat.view(np.uint8), value.itemsize
    ends_agree = np.array_equal(data[:width], data[-width:])
    is_uniform = ends_agree and np.array_equal(data[width:], data[:-width])
    return (data[:width] if is_uniform else data).data


def constant_fill_value(value: float | None, dtype: str | None) -> Array:
    """Return the 0-d value that a ConstantFill with these arguments repeats."""
    return np.array(value or 0).astype(dtype or ("int64" if isinstance(value, int) else "float32"))
