"""Immutable tables of NumPy columns, and the array idioms that the engine leans on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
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
        columns = {}
        for field in fields(cls):
            value = values.get(field.name, field.metadata.get("fill", MISSING))
            column = np.empty(count, field.metadata.get("dtype", np.int64))
            column[...] = value
            columns[field.name] = column
        return cls(**columns)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Array) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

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
    result: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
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
    key = np.zeros(len(columns[0]), np.int64)
    first = key
    for column in columns:
        shifted = column - column.min(initial=0)
        key = key * (shifted.max(initial=0) + 1) + shifted
        _, first, key = np.unique(key, return_index=True, return_inverse=True)
    return first, key


def split(values: Array, owners: Array, count: int) -> list[tuple[Any, ...]]:
    """Return the values of each of `count` owners, in the order given."""
    flat = tuple(values[np.argsort(owners, kind="stable")].tolist())
    ends = np.cumsum(np.bincount(owners, minlength=count)).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
