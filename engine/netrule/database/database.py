"""A DuckDB instance that shows some graphs as tables."""

from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from typing import Protocol

import duckdb
import pyarrow as pa

from netrule.database.blob_types import BlobTypes
from netrule.database.contents import Contents, GraphContents
from netrule.database.instances import connect, connect_to_shared, is_worth_threads
from netrule.database.rows import table_of
from netrule.database.statements import copy_table, view_statement
from netrule.graph.graph import Graph
from netrule.graph.tables import tables
from netrule.text.sql import words

_BY_COLUMN = ("models", "ops", "blobs")
"""The tables that are wide, and of which each query reads little."""


class Shown(Protocol):
    """Some models' tables, from graphs in memory or from a catalog."""

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Its `max_execution_time` is MAX_QUERY_SECONDS, wherever users' rules run."""

    @property
    def contents(self) -> Contents: ...

    def execute(self, statement: str) -> None: ...

    def provide(
        self, names: Iterable[str], shapes: bool, named: Set[str] | None = None, loops: bool = False
    ) -> None: ...


class Database:
    """Fills each table when it is first asked for, and again once the graphs have changed."""

    def __init__(self, graphs: Sequence[Graph], locked: bool) -> None:
        self.graphs, self._locked = graphs, locked
        self.contents = GraphContents(graphs)
        self._types: BlobTypes | None = None
        self._shown: set[str] = set()
        self._views: set[str] = set()
        self._copied: set[str] = set()

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        if self._locked and not is_worth_threads(self.graphs):
            return connect_to_shared()
        return connect(self._locked, threads=True)

    def show(self, graph: Graph, same_types: bool = False) -> None:
        """Show another graph. With `same_types`, each blob id keeps the type inferred for it."""
        self.graphs, self.contents = [graph], GraphContents([graph])
        self._shown.clear()
        kept = self._types if same_types else None
        self._types = kept and kept.extended(graph.blobs.tensor)

    def execute(self, statement: str) -> None:
        # DuckDB refuses further work on a connection while a result is unread.
        self.connection.execute(statement).fetchall()

    def provide(
        self, names: Iterable[str], shapes: bool, named: Set[str] | None = None, loops: bool = False
    ) -> None:
        """Make tables and views current. With `shapes`, `blobs` has the types of activations.

        With `named`, the tables may lack all other columns. `loops` is for a recursion.
        """
        for name in names:
            table = tables()[name]
            if table.sql is None:
                if name == "blobs" and shapes and self._types is None:
                    self._infer_types()
                self._fill(name, named if name in _BY_COLUMN else None, loops)
                continue
            self.provide(words(table.sql) & tables().keys(), shapes, words(table.sql), loops)
            if name not in self._views:
                self.execute(view_statement(table, "TEMP"))
                self._views.add(name)

    def _infer_types(self) -> None:
        self._types = BlobTypes.inferred(self.graphs)
        # Queries that are yet to run count on the columns that it had.
        if (untyped := self.contents.built.pop("blobs", None)) is not None:
            self._build("blobs", {*untyped.column_names})

    def _fill(self, name: str, named: Set[str] | None, loops: bool) -> None:
        self._build(name, named)
        # DuckDB can read Arrow in place, but would do so again at each step of a recursion.
        if loops and name not in self._copied:
            self.connection.unregister(name)
            self._copied.add(name)
        elif name in self._shown:
            return
        if name in self._copied:
            copy_table(self.connection, f"TEMP TABLE {name}", self.contents.built[name])
        else:
            self.connection.register(name, self.contents.built[name])
        self._shown.add(name)

    def _build(self, name: str, named: Set[str] | None) -> None:
        """Add the columns that a table lacks, keeping the schema's order."""
        built, columns = self.contents.built, tables()[name].columns
        have = _by_name(built[name]) if name in built else {}
        wanted = columns.keys() if named is None else {"model", *(columns.keys() & named)}
        if lacking := wanted - have.keys():
            have |= _by_name(table_of(self.graphs, name, self._types, lacking))
            built[name] = pa.table({column: have[column] for column in columns if column in have})
            self._shown.discard(name)


def _by_name(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
