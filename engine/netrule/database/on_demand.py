"""Every table, for a user's own SQL. What is costly is worked out only when a query reads it.

That is a view that calls functions, and DuckDB drops the calls that a query does not need. So no
later query on the connection, however it names a table, can find it unfilled.
"""

import threading
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from netrule import inspection
from netrule.database.blob_types import BlobTypes
from netrule.database.contents import GraphContents
from netrule.database.instances import connect, is_worth_threads
from netrule.database.rows import table_of
from netrule.database.statements import comment_statements, copy_table, view_statement
from netrule.graph.graph import Graph
from netrule.graph.tables import SHAPE_COLUMNS, tables
from netrule.text.sql import identifier

Fill = Callable[[], pa.Table]

_COSTLY = ("costs", "metadata", *inspection.TABLES)
"""The tables that need shapes, weights or another pass over the file."""


class WholeDatabase:
    """An instance of its own, which has every table and view."""

    def __init__(self, graphs: Sequence[Graph], locked: bool, comments: bool) -> None:
        self.connection = connect(locked, is_worth_threads(graphs))
        self.contents = GraphContents(graphs)
        _create_all(self.connection, graphs, comments)

    def execute(self, statement: str) -> None:
        self.connection.execute(statement).fetchall()

    def provide(
        self, names: Iterable[str], shapes: bool, named: Set[str] | None = None, loops: bool = False
    ) -> None:
        """Do nothing, since all is there."""


def _create_all(
    connection: duckdb.DuckDBPyConnection, graphs: Sequence[Graph], comments: bool
) -> None:
    connection.execute("BEGIN; CREATE SCHEMA netrule").fetchall()
    statements = []
    # No function holds a reference to the connection, which would then never be freed.
    for name, table in tables().items():
        noun = "VIEW"
        if table.sql:
            statements.append(view_statement(table))
        elif name in _COSTLY or table.on_request:
            _lazy_table(connection, name, partial(table_of, graphs, name))
        elif name == "blobs":
            ready = table_of(graphs, name, None, table.columns.keys() - SHAPE_COLUMNS)
            _lazy_columns(connection, name, ready, partial(_blobs_with_shapes, graphs))
        elif name == "models":
            ready = table_of(graphs, name, None, table.columns.keys() - {"structure"})
            _lazy_columns(connection, name, ready, partial(table_of, graphs, name))
        else:
            copy_table(connection, f"TABLE {name}", table_of(graphs, name))
            noun = "TABLE"
        if comments:
            statements += comment_statements(table, noun)
    connection.execute(";".join([*statements, "COMMIT"])).fetchall()


def _blobs_with_shapes(graphs: Sequence[Graph]) -> pa.Table:
    return table_of(graphs, "blobs", BlobTypes.inferred(graphs), SHAPE_COLUMNS)


def _lazy_table(connection: duckdb.DuckDBPyConnection, name: str, fill: Fill) -> None:
    """Show the rows that `fill` gives as table `name`."""

    def as_one_list(table: pa.Table, _: Any) -> Any:
        columns = [column.combine_chunks() for column in table.columns]
        rows = pa.StructArray.from_arrays(columns, table.column_names)
        return pa.ListArray.from_arrays([0, len(rows)], rows)

    fields = (f"{identifier(n)} {column.sql_type}" for n, column in tables()[name].columns.items())
    _define(connection, f"_{name}", f"STRUCT({', '.join(fields)})[]", _once(fill), as_one_list)
    query = f"SELECT unnest(_{name}(range), max_depth := 2) FROM range(1)"
    connection.execute(f"CREATE VIEW {name} AS {query}").fetchall()


def _lazy_columns(
    connection: duckdb.DuckDBPyConnection, name: str, ready: pa.Table, fill: Fill
) -> None:
    """Show table `name`. `ready` has some of its columns, and `fill` gives the others."""
    numbered = ready.append_column("id", pa.array(np.arange(len(ready))))
    copy_table(connection, f"TABLE netrule.{name}_rows", numbered)
    filled, selected = _once(fill), []
    for column, spec in tables()[name].columns.items():
        call = ""
        if column not in ready.column_names:
            _define(connection, f"_{name}_{column}", spec.sql_type, filled, partial(_take, column))
            call = f"_{name}_{column}(id) AS "
        selected.append(call + identifier(column))
    query = f"SELECT {', '.join(selected)} FROM netrule.{name}_rows"
    connection.execute(f"CREATE VIEW {name} AS {query}").fetchall()


def _take(column: str, table: pa.Table, rows: Any) -> Any:
    return table[column].take(rows)


def _once(fill: Fill) -> Fill:
    lock, cached = threading.Lock(), cache(lambda: fill().combine_chunks())

    def filled() -> pa.Table:
        with lock:
            return cached()

    return filled


def _define(
    connection: Any, name: str, type: str, filled: Fill, part: Callable[[pa.Table, Any], Any]
) -> None:
    options = {"type": "arrow", "null_handling": "special"}
    connection.create_function(name, lambda ids: part(filled(), ids), ["BIGINT"], type, **options)
