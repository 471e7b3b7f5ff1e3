"""The tables and views of `schema/tables.toml`."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from netrule.resources import schema_file
from netrule.system.caching import cached

ENTITY_TABLES = {"model": "models", "net": "nets", "op": "ops", "blob": "blobs", "port": "ports"}
"""The table that describes each kind of id. Its key column has the id's name."""

MODEL_SHIFT = 32
"""An id is its model's number shifted left by this, plus its row in that model."""

SHAPE_COLUMNS = frozenset({"dtype", "rank", "shape", "dims", "elements", "as_shape", "as_dims"})
"""The columns of `blobs` that, for an activation, come from shape inference."""

STORED = "a constant"
"""Where the kinds of op that write some blobs are listed, this stands for the file."""


class Column(NamedTuple):
    type: str
    doc: str

    @property
    def sql_type(self) -> str:
        element = self.type.removesuffix("[]")
        return self.type.replace(element, "BIGINT") if element in ENTITY_TABLES else self.type


class Table(NamedTuple):
    name: str
    doc: str
    columns: Mapping[str, Column]
    sql: str | None
    """The query of a view."""
    on_request: bool = False
    """Whether it reads weights or is slow to fill, so that a catalog holds it only when asked."""


@cache
def tables() -> dict[str, Table]:
    return read_tables("tables.toml")


def read_tables(file_name: str) -> dict[str, Table]:
    return cached(lambda: _parsed(file_name), "tables", file_name)


def _parsed(file_name: str) -> dict[str, Table]:
    return {
        name: Table(
            name,
            entry["doc"],
            {column: Column(*spec) for column, spec in entry["columns"].items()},
            entry.get("sql"),
            entry.get("on_request", False),
        )
        for name, entry in schema_file(file_name).items()
    }
