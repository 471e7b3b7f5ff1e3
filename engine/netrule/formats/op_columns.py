"""Decode many op records at once, into columns of ids."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from ptars import HandlerPool

from netrule.formats.protobuf import to_text
from netrule.graph.columns import objects, ranks
from netrule.graph.tensors import Array


class Coded(NamedTuple):
    """A column as an index into its distinct values."""

    codes: Array
    values: list[Any]

    def each(self) -> Array:
        result: Array = objects(self.values)[self.codes]
        return result


class Lists(NamedTuple):
    """A list of ids for each op, end to end."""

    items: Array
    counts: Array

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def slots(self) -> Array:
        return ranks(self.counts)


class Records:
    """Well-formed records of a `Messages.shallow` class, by field."""

    def __init__(self, message: Any, records: Sequence[bytes]) -> None:
        self._batch = _handler(message).list_to_record_batch(records)

    def names(self, *fields: str) -> tuple[list[str], list[Lists]]:
        """Return the distinct names in some repeated fields, and each field as ids of them."""
        columns = [self._batch[field] for field in fields]
        flat = [column.flatten() for column in columns]
        codes, names = _coded(pa.concat_arrays(flat), _texts)
        lists, start = [], 0
        for column, items in zip(columns, flat, strict=True):
            offsets = column.offsets.to_numpy().astype(np.int64)
            lists.append(Lists(codes[start : start + len(items)], offsets[1:] - offsets[:-1]))
            start += len(items)
        return names, lists

    def encoded(self, field: str) -> Coded:
        return _coded(self._batch[field], _bytes)

    def text(self, field: str) -> Coded:
        column = self._batch[field]
        if column.null_count == len(column) > 0:
            return Coded(np.zeros(len(column), np.int64), [""])
        return _coded(column, _texts)

    def each_text(self, field: str) -> Array:
        """Return a field whose values mostly differ."""
        return objects(_texts(self._batch[field]))

    def flags(self, field: str) -> Array:
        result: Array = self._batch[field].to_numpy(zero_copy_only=False).astype(bool)
        return result

    def sets(self, field: str) -> Coded:
        """Return a repeated field, each of whose values is a tuple of encoded items."""
        # Code each item, then each op's list of codes, viewed as one string of bytes.
        column = self._batch[field]
        items = _coded(column.flatten(), _bytes)
        offsets = pa.py_buffer(column.offsets.to_numpy().astype(np.int64) * items.codes.itemsize)
        buffers = [None, offsets, pa.py_buffer(items.codes)]
        sets = _coded(pa.Array.from_buffers(pa.large_binary(), len(column), buffers), _bytes)
        lookup = items.values.__getitem__
        return Coded(sets.codes, [tuple(map(lookup, memoryview(s).cast("q"))) for s in sets.values])


def _coded(column: pa.Array, values: Callable[[pa.Array], list[Any]]) -> Coded:
    encoded = column.dictionary_encode(null_encoding="encode")
    return Coded(encoded.indices.to_numpy().astype(np.int64), values(encoded.dictionary))


def _bytes(column: pa.Array) -> list[bytes]:
    return [value or b"" for value in column.to_numpy(zero_copy_only=False).tolist()]


def _texts(column: pa.Array) -> list[str]:
    as_text = column.view(pa.string())
    try:
        as_text.validate(full=True)
    except pa.ArrowInvalid:
        return list(map(to_text, _bytes(column)))
    return [value or "" for value in as_text.to_numpy(zero_copy_only=False).tolist()]


@cache
def _handler(message: Any) -> Any:
    return HandlerPool([message.DESCRIPTOR.file]).get_for_message(message.DESCRIPTOR)
