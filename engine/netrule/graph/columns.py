"""Immutable tables of NumPy columns, and the array idioms that the engine leans on."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from typing import Any, Self

import numpy as np

from netrule.graph.tensors import Array

NONE = -1
"""No row. Arrays indexed by id often have one spare element at the end for it."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A table whose fields are arrays of one length. Every edit returns a new table."""

    @classmethod
    def of(cls, count: int, **values: Any) -> Self:
        """Return `count` rows. A scalar, or a field's default, fills its column."""
        columns = []
        for name, (fill, dtype) in cls._layout().items():
            column = np.empty(count, dtype)
            column[...] = values.get(name, fill)
            columns.append(column)
        return cls(*columns)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*[np.concatenate([getattr(p, name) for p in parts]) for name in cls._layout()])

    @classmethod
    @cache
    def _layout(cls) -> dict[str, tuple[Any, Any]]:
        """Return the default and the element type of each column."""
        stated = {field.name: field.metadata for field in fields(cls)}
        return {n: (m.get("fill", MISSING), m.get("dtype", np.int64)) for n, m in stated.items()}

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Array) -> Self:
        return type(self)(*[column[rows] for column in vars(self).values()])

    def update(self, rows: Any, **values: Any) -> Self:
        columns = {name: getattr(self, name).copy() for name in values}
        for name, value in values.items():
            columns[name][rows] = value
        return replace(self, **columns)


def ids(values: Iterable[int]) -> Array:
    return np.fromiter(values, np.int64)


def objects(values: Iterable[object]) -> Array:
    """Return a flat array of Python objects, even where they are tuples."""
    return np.fromiter(values, object)


def numbering() -> dict[Any, int]:
    """Return a mapping that gives each new key the next number."""
    return defaultdict(itertools.count().__next__)


def coded[Item: Hashable](items: Sequence[Item]) -> tuple[list[Item], Array]:
    """Return the distinct items in order of appearance, and each item's index among them."""
    index: dict[Item, int] = numbering()
    codes = np.fromiter(map(index.__getitem__, items), np.int64, len(items))
    return list(index), codes


def sums(values: Array, owners: Array, count: int) -> list[int | None]:
    """Add up each owner's Python integers, which cannot overflow. None makes a sum unknown.

    >>> sums(objects([2, 3, None]), np.array([0, 0, 2]), 3)
    [5, 0, None]
    """
    totals, is_unknown = np.zeros(count, object), values == None  # noqa: E711
    np.add.at(totals, owners[~is_unknown], values[~is_unknown])
    totals[owners[is_unknown]] = None
    result: list[int | None] = totals.tolist()
    return result


def mask(size: int, rows: Any) -> Array:
    """Return `size` booleans that are true at `rows`."""
    result = np.zeros(size, bool)
    result[rows] = True
    return result


def is_first(keys: Array) -> Array:
    """Return where each key occurs for the first time."""
    return mask(len(keys), np.unique(keys, return_index=True)[1])


def ranks(counts: Array) -> Array:
    """Return 0..count-1 for each count, end to end.

    >>> ranks(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    result: Array = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return result


def roots(parent: Array) -> Array:
    """Follow `parent` links to their end by pointer jumping; a root is its own parent.

    A node that leads into a cycle ends somewhere on that cycle.

    >>> roots(np.array([0, 0, 1, 3])).tolist()
    [0, 0, 0, 3]
    """
    for _ in range(len(parent).bit_length() + 1):
        parent, previous = parent[parent], parent
        if np.array_equal(parent, previous):
            break
    return parent


def distinct_rows(*columns: Array) -> tuple[Array, Array]:
    """Return one row for each distinct combination of values, and each row's index among them."""
    key, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        shifted = column - column.min(initial=0)
        width = int(shifted.max(initial=0)) + 1
        if span * width >= 2**63:
            key, span = np.unique(key, return_inverse=True)[1], len(key)
        key, span = key * width + shifted, span * width
    _, first, index = np.unique(key, return_index=True, return_inverse=True)
    return first, index


def split(values: Array, owners: Array, count: int) -> list[tuple[Any, ...]]:
    """Return the values of each of `count` owners, in the order given."""
    flat = tuple(values[np.argsort(owners, kind="stable")].tolist())
    ends = np.cumsum(np.bincount(owners, minlength=count)).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
