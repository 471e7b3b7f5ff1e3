"""A DuckDB instance that shows some graphs as tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Protocol

import duckdb

from netrule.database.contents import Contents, GraphContents
from netrule.database.instances import connect, connect_to_shared
from netrule.database.on_demand import copy_table, create_all, inferred_types
from netrule.database.rows import table_of
from netrule.database.statements import view_statement
from netrule.graph.graph import Graph
from netrule.graph.tables import tables
from netrule.graph.tensors import TensorType
from netrule.text.sql import words

_OPS_WORTH_THREADS = 50_000


class Shown(Protocol):
    """Some models' tables, from graphs in memory or from a catalog."""

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Its `max_execution_time` is MAX_QUERY_SECONDS, wherever users' rules run."""

    @property
    def contents(self) -> Contents: ...

    def execute(self, statement: str) -> None: ...

    def provide(
        self, names: Iterable[str], shapes: bool, structure: bool = True, loops: bool = False
    ) -> None: ...


class Database:
    """Fills each table when it is first asked for, and again once the graphs have changed."""

    def __init__(self, graphs: Sequence[Graph], locked: bool) -> None:
        self.graphs, self._locked = graphs, locked
        self.contents: Contents = GraphContents(graphs)
        self._types: list[Sequence[TensorType]] | None = None
        self._filled: set[str] = set()
        self._views: set[str] = set()
        self._copied: set[str] = set()
        self._has_shapes = self._has_structure = False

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

    def provide(
        self, names: Iterable[str], shapes: bool, structure: bool = True, loops: bool = False
    ) -> None:
        """Make tables and views current. With `shapes`, `blobs` has the types of activations.

        Without `structure`, that column of `models` may be NULL. `loops` is for a recursion.
        """
        if structure and not self._has_structure:
            self._filled.discard("models")
        if shapes and not self._has_shapes:
            self._filled.discard("blobs")
        for name in names:
            table = tables()[name]
            if table.sql is None:
                if loops and name not in self._copied:
                    self.connection.unregister(name)
                    self._copied.add(name)
                    self._filled.discard(name)
                if name not in self._filled:
                    self._fill(name, shapes, structure)
                continue
            named = words(table.sql)
            self.provide(named & tables().keys(), shapes, "structure" in named, loops)
            if name not in self._views:
                self.execute(view_statement(table, "TEMP"))
                self._views.add(name)

    def provide_all(self) -> None:
        """Make every table and view, with its comments, in an instance for a user's own SQL."""
        self.connection = connect(self._locked, self._is_large)
        create_all(self.connection, self.graphs)
        self._filled, self._views, self._copied = set(tables()), set(tables()), set(tables())
        self._has_shapes = self._has_structure = True

    def _fill(self, name: str, shapes: bool, structure: bool) -> None:
        types = None
        if name == "models":
            self._has_structure |= structure
        if name == "blobs":
            self._has_shapes = shapes or self._types is not None
            types = self._inferred() if self._has_shapes else types
        rows = table_of(self.graphs, name, types, self._has_structure)
        # DuckDB can read Arrow in place, but would do so again at each step of a recursion.
        if name in self._copied:
            copy_table(self.connection, f"TEMP TABLE {name}", rows)
        else:
            self.connection.register(name, rows)
        self._filled.add(name)

    def _inferred(self) -> list[Sequence[TensorType]]:
        if self._types is None:
            self._types = inferred_types(self.graphs)
        stale = any(len(t) < len(g.blobs) for t, g in zip(self._types, self.graphs, strict=True))
        if stale:
            self._types = [
                _with_new_weights(*pair) for pair in zip(self._types, self.graphs, strict=True)
            ]
        return self._types


def _with_new_weights(types: Sequence[TensorType], graph: Graph) -> list[TensorType]:
    new = graph.blobs.tensor[len(types) :]
    return [*types, *(tensor.type if tensor else TensorType() for tensor in new)]
