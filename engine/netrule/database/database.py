"""A DuckDB instance that shows some graphs as tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import duckdb
import numpy as np
import pyarrow as pa

from netrule.database.on_demand import lazy_columns, lazy_table
from netrule.database.rows import table_of
from netrule.database.sql_text import identifier, literal, words
from netrule.graph.graph import Graph
from netrule.graph.tables import SHAPE_COLUMNS, tables
from netrule.graph.tensors import TensorType

MAX_QUERY_SECONDS = 120
"""How long one query of a rule may run."""

_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}

# The lock is instance-wide and final, so rules never share an instance with users' own queries.
_LOCKED = _OFFLINE | {
    "autoload_known_extensions": False,
    "enable_external_access": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "max_execution_time": MAX_QUERY_SECONDS * 1000,
}
_OPS_WORTH_THREADS = 50_000
_COSTLY = ("costs", "twins", "metadata")
"""The tables that need shapes, weights or another pass over the file."""


class Contents(NamedTuple):
    """What lets a query be skipped. Other rows in the tables come with another such object."""

    formats: frozenset[str]
    kinds: frozenset[str]
    """Of the ops, with the type in place of an opaque op's kind."""


class Shown(Protocol):
    """Some models' tables, from graphs in memory or from a catalog."""

    connection: duckdb.DuckDBPyConnection
    contents: Contents

    def execute(self, statement: str) -> None: ...

    def provide(self, names: Iterable[str], shapes: bool) -> None: ...


class Database:
    """Fills each table when it is first asked for, and again once the graphs have changed."""

    def __init__(self, graphs: Sequence[Graph], locked: bool) -> None:
        config: dict[str, Any] = dict(_LOCKED if locked else _OFFLINE)
        if locked:
            if sum(len(graph.ops) for graph in graphs) < _OPS_WORTH_THREADS:
                config |= {"threads": 1, "async_threads": 0}
            config["lock_configuration"] = True
        self.connection = duckdb.connect(config=config)
        self.graphs, self.contents = graphs, _contents(graphs)
        self._types: list[Sequence[TensorType]] | None = None
        self._filled: set[str] = set()
        self._views: set[str] = set()
        self._has_shapes = False

    def show(self, graphs: Sequence[Graph], same_types: bool = False) -> None:
        """Show other graphs. With `same_types`, each blob id keeps the type inferred for it."""
        self.graphs, self.contents = graphs, _contents(graphs)
        self._filled.clear()
        if not same_types:
            self._types = None

    def execute(self, statement: str) -> None:
        # DuckDB refuses further work on a connection while a result is unread.
        self.connection.execute(statement).fetchall()

    def provide(self, names: Iterable[str], shapes: bool) -> None:
        """Make tables and views current. With `shapes`, `blobs` has the types of activations."""
        if shapes and not self._has_shapes:
            self._filled.discard("blobs")
        for name in names:
            table = tables()[name]
            if table.sql is None:
                if name not in self._filled:
                    self._fill(name, shapes)
                continue
            self.provide(words(table.sql) & tables().keys(), shapes)
            if name not in self._views:
                columns = ", ".join(map(identifier, table.columns))
                self.execute(f"CREATE VIEW {name} ({columns}) AS {table.sql}")
                self._views.add(name)

    def provide_all(self) -> None:
        """Make every table and view, with its comments. What is costly waits for a query."""
        # The functions hold no reference to the connection, which would then never be freed.
        graphs = self.graphs
        for name in _COSTLY:
            lazy_table(self.connection, name, partial(_rows, graphs, name))
        ready = _rows(graphs, "blobs").drop_columns(sorted(SHAPE_COLUMNS))
        lazy_columns(
            self.connection, "blobs", ready, lambda: _rows(graphs, "blobs", _infer(graphs))
        )
        self._filled.update((*_COSTLY, "blobs"))
        self._has_shapes = True
        self.provide(tables(), shapes=True)
        comments = []
        for name, table in tables().items():
            noun = "VIEW" if table.sql or name in (*_COSTLY, "blobs") else "TABLE"
            comments.append(f"COMMENT ON {noun} {name} IS {literal(table.doc)}")
            comments += [
                f"COMMENT ON COLUMN {name}.{identifier(column)} IS {literal(doc)}"
                for column, (_, doc) in table.columns.items()
            ]
        self.execute(";".join(comments))

    def _fill(self, name: str, shapes: bool) -> None:
        types = None
        if name == "blobs":
            self._has_shapes = shapes or self._types is not None
            types = self._inferred() if self._has_shapes else types
        self.connection.register("new_rows", _rows(self.graphs, name, types))
        self.execute(f"CREATE OR REPLACE TABLE {name} AS FROM new_rows")
        self.connection.unregister("new_rows")
        self._filled.add(name)

    def _inferred(self) -> list[Sequence[TensorType]]:
        if self._types is None:
            self._types = _infer(self.graphs)
        stale = any(len(t) < len(g.blobs) for t, g in zip(self._types, self.graphs, strict=True))
        if stale:
            self._types = [
                _with_new_weights(*pair) for pair in zip(self._types, self.graphs, strict=True)
            ]
        return self._types


def _contents(graphs: Sequence[Graph]) -> Contents:
    used = (
        graph.settings[settings]
        for graph in graphs
        for settings in np.unique(graph.ops.settings[graph.ops.alive]).tolist()
    )
    kinds = frozenset(settings.kind or settings.type for settings in used)
    return Contents(frozenset(graph.format for graph in graphs), kinds)


def _infer(graphs: Sequence[Graph]) -> list[Sequence[TensorType]]:
    from netrule.ops.summary import blob_types

    return [blob_types(graph) for graph in graphs]


def _rows(
    graphs: Sequence[Graph], name: str, types: Sequence[Sequence[TensorType]] | None = None
) -> pa.Table:
    return table_of(graphs, name, types)


def _with_new_weights(types: Sequence[TensorType], graph: Graph) -> list[TensorType]:
    new = graph.blobs.tensor[len(types) :]
    return [*types, *(tensor.type if tensor else TensorType() for tensor in new)]
