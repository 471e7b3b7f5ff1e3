"""Tables and columns that are worked out only when a query reads them.

Each is a view that calls functions, and DuckDB drops the calls that a query does not need. So no
later query on the connection, however it names a table, can find it unfilled.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from netrule.database.sql_text import identifier
from netrule.graph.tables import tables

Fill = Callable[[], pa.Table]


def lazy_table(connection: duckdb.DuckDBPyConnection, name: str, fill: Fill) -> None:
    """Show the rows that `fill` gives as table `name`."""

    def as_one_list(table: pa.Table, _: Any) -> Any:
        columns = [column.combine_chunks() for column in table.columns]
        rows = pa.StructArray.from_arrays(columns, table.column_names)
        return pa.ListArray.from_arrays([0, len(rows)], rows)

    fields = (f"{identifier(n)} {column.sql_type}" for n, column in tables()[name].columns.items())
    _define(connection, f"_{name}", f"STRUCT({', '.join(fields)})[]", _once(fill), as_one_list)
    query = f"SELECT unnest(_{name}(range), max_depth := 2) FROM range(1)"
    connection.execute(f"CREATE VIEW {name} AS {query}").fetchall()


def lazy_columns(
    connection: duckdb.DuckDBPyConnection, name: str, ready: pa.Table, fill: Fill
) -> None:
    """Show table `name`. `ready` has some of its columns, and `fill` gives the same rows whole."""
    connection.register("new_rows", ready.append_column("id", pa.array(np.arange(len(ready)))))
    connection.execute("CREATE SCHEMA IF NOT EXISTS netrule").fetchall()
    connection.execute(f"CREATE TABLE netrule.{name}_rows AS FROM new_rows").fetchall()
    connection.unregister("new_rows")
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
