"""Python values, types and arguments as Arrow columns."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from netrule.graph.columns import NONE, coded, ids
from netrule.graph.tables import tables
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.text.sql import storable

Columns = dict[str, Any]

_TYPES = {
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BOOLEAN": pa.bool_(),
}
_TYPES |= {f"{name}[]": pa.list_(type) for name, type in _TYPES.items()}
_VALUE_COLUMNS = {
    (False, int): "i",
    (False, bool): "i",
    (False, float): "f",
    (False, str): "s",
    (True, int): "ints",
    (True, float): "floats",
    (True, str): "strings",
}
_EMPTY_LIST_COLUMNS = {"ints": "ints", "floats": "floats", "strs": "strings"}


@cache
def schema(table: str) -> pa.Schema:
    return pa.schema({n: _TYPES[column.sql_type] for n, column in tables()[table].columns.items()})


def array(values: Any, type: str) -> pa.Array:
    """Return a column of an SQL type."""
    if isinstance(values, pa.Array):
        return values
    try:
        return pa.array(values, _TYPES[type])
    except UnicodeEncodeError:
        return pa.array([_storable(value) for value in values], _TYPES[type])


def _storable(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value and list(map(storable, value))


def unless_none(values: Array) -> pa.Array:
    return pa.array(values, mask=values == NONE)


def sizes(values: Iterable[Dim]) -> pa.Array:
    """Return numbers, with NULL for a symbol and for a number that is too large."""
    fitting = [v if isinstance(v, int) and -(2**63) <= v < 2**63 else None for v in values]
    return pa.array(fitting, pa.int64())


def offsets(counts: Array) -> Array:
    return np.append(0, np.cumsum(counts)).astype(np.int32)


def type_column(types: Sequence[TensorType], name: str) -> pa.Array:
    """Return one of the columns that describe a type."""
    if name == "dtype":
        return array([type.dtype for type in types], "VARCHAR")
    if name in ("elements", "bytes"):
        return sizes(map(attrgetter(name), types))
    return shape_column([type.shape for type in types], name)


def shape_column(shapes: Sequence[tuple[Dim, ...] | None], name: str) -> pa.Array:
    """Return the column `rank`, `shape` or `dims`."""
    rank = ids(NONE if shape is None else len(shape) for shape in shapes)
    if name == "rank":
        return unless_none(rank)
    dims, chosen = coded(list(chain.from_iterable(filter(None, shapes))))
    if name == "shape":
        values = sizes(dims)
    else:
        values = array([None if dim is None else str(dim) for dim in dims], "VARCHAR")
    starts, is_unknown = pa.array(offsets(np.maximum(rank, 0))), pa.array(rank == NONE)
    return pa.ListArray.from_arrays(starts, values.take(chosen), mask=is_unknown)


def value_columns(entries: Sequence[tuple[str, Any, str]]) -> Columns:
    """Spread each (name, value, declared type) over the columns of `args` and `settings`."""
    columns: Columns = {name: [None] * len(entries) for name in _VALUE_COLUMNS.values()}
    columns["name"] = [name for name, _, _ in entries]
    for row, (_, value, declared) in enumerate(entries):
        if value == () and declared:
            columns[_EMPTY_LIST_COLUMNS[declared]][row] = ()
        elif value is not None and value != ():
            is_list = isinstance(value, tuple)
            chosen = _VALUE_COLUMNS[is_list, type(value[0] if is_list else value)]
            columns[chosen][row] = int(value) if chosen == "i" else value
    types = tables()["args"].columns
    return {name: array(values, types[name].type) for name, values in columns.items()}


def taken(columns: Columns, rows: Array) -> Columns:
    chosen = pa.record_batch(columns).take(rows)
    return dict(zip(columns, chosen.columns, strict=True))
