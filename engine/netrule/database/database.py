"""A DuckDB instance that shows some graphs as tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Protocol

import duckdb

from netrule.database.contents import Contents, GraphContents
from netrule.database.fillers import FILLERS
from netrule.database.instances import connect, connect_to_shared
from netrule.database.on_demand import lazy_columns, lazy_table
from netrule.database.rows import table_of
from netrule.database.sql_text import identifier, literal, words
from netrule.graph.graph import Graph
from netrule.graph.tables import SHAPE_COLUMNS, tables
from netrule.graph.tensors import TensorType

_OPS_WORTH_THREADS = 50_000
_COSTLY = ("costs", "metadata", *FILLERS)
"""The tables that need shapes, weights or another pass over the file."""


class Shown(Protocol):
    """Some models' tables, from graphs in memory or from a catalog."""

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Its `max_execution_time` is MAX_QUERY_SECONDS, wherever users' rules run."""

    @property
    def contents(self) -> Contents: ...

    def execute(self, statement: str) -> None: ...

    def provide(self, names: Iterable[str], shapes: bool, structure: bool = True) -> None: ...


class Database:
    """Fills each table when it is first asked for, and again once the graphs have changed."""

    def __init__(self, graphs: Sequence[Graph], locked: bool) -> None:
        self.graphs, self._locked = graphs, locked
        self.contents: Contents = GraphContents(graphs)
        self._types: list[Sequence[TensorType]] | None = None
        self._filled: set[str] = set()
        self._views: set[str] = set()
        self._has_shapes = self._has_structure = False
        self._temporary = "TEMP"

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        if self._locked and not self._is_large:
            return connect_to_shared()
        return connect(self._locked, threads=True)

    @property
    def _is_large(self) -> bool:
        return sum(len(graph.ops) for graph in self.graphs) >= _OPS_WORTH_THREADS

    def show(self, graphs: Sequence[Graph], same_types: bool = False) -> None:
        """Show other graphs. With `same_types`, each blob id keeps the type inferred for it."""
        self.graphs, self.contents = graphs, GraphContents(graphs)
        self._filled.clear()
        if not same_types:
            self._types = None

    def execute(self, statement: str) -> None:
        # DuckDB refuses further work on a connection while a result is unread.
        self.connection.execute(statement).fetchall()

    def provide(self, names: Iterable[str], shapes: bool, structure: bool = True) -> None:
        """Make tables and views current. With `shapes`, `blobs` has the types of activations.

        Without `structure`, that column of `models` may be NULL.
        """
        if structure and not self._has_structure:
            self._filled.discard("models")
        if shapes and not self._has_shapes:
            self._filled.discard("blobs")
        for name in names:
            table = tables()[name]
            if table.sql is None:
                if name not in self._filled:
                    self._fill(name, shapes, structure)
                continue
            self.provide(
                words(table.sql) & tables().keys(), shapes, "structure" in words(table.sql)
            )
            if name not in self._views:
                columns = ", ".join(map(identifier, table.columns))
                self.execute(f"CREATE {self._temporary} VIEW {name} ({columns}) AS {table.sql}")
                self._views.add(name)

    def provide_all(self) -> None:
        """Make every table and view, with its comments, in an instance for a user's own SQL.

        What is costly waits for a query.
        """
        self.connection, self._temporary = connect(self._locked, self._is_large), ""
        # The functions hold no reference to the connection, which would then never be freed.
        graphs = self.graphs
        lazy = [name for name, table in tables().items() if name in _COSTLY or table.on_request]
        lazy = [name for name in lazy if tables()[name].sql is None]
        for name in lazy:
            lazy_table(self.connection, name, partial(table_of, graphs, name))
        ready = table_of(graphs, "blobs").drop_columns(sorted(SHAPE_COLUMNS))
        lazy_columns(
            self.connection, "blobs", ready, lambda: table_of(graphs, "blobs", _infer(graphs))
        )
        ready = table_of(graphs, "models", structure=False).drop_columns("structure")
        lazy_columns(self.connection, "models", ready, partial(table_of, graphs, "models"))
        lazy += ["blobs", "models"]
        self._filled.update(lazy)
        self._has_shapes = self._has_structure = True
        self.provide(tables(), shapes=True)
        comments = []
        for name, table in tables().items():
            noun = "VIEW" if table.sql or name in lazy else "TABLE"
            comments.append(f"COMMENT ON {noun} {name} IS {literal(table.doc)}")
            comments += [
                f"COMMENT ON COLUMN {name}.{identifier(column)} IS {literal(doc)}"
                for column, (_, doc) in table.columns.items()
            ]
        self.execute(";".join(comments))

    def _fill(self, name: str, shapes: bool, structure: bool) -> None:
        types = None
        if name == "models":
            self._has_structure = structure
        if name == "blobs":
            self._has_shapes = shapes or self._types is not None
            types = self._inferred() if self._has_shapes else types
        self.connection.register("new_rows", table_of(self.graphs, name, types, structure))
        self.execute(f"CREATE OR REPLACE {self._temporary} TABLE {name} AS FROM new_rows")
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


def _infer(graphs: Sequence[Graph]) -> list[Sequence[TensorType]]:
    from netrule.ops.summary import blob_types

    return [blob_types(graph) for graph in graphs]


def _with_new_weights(types: Sequence[TensorType], graph: Graph) -> list[TensorType]:
    new = graph.blobs.tensor[len(types) :]
    return [*types, *(tensor.type if tensor else TensorType() for tensor in new)]
