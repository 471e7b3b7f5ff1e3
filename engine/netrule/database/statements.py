"""Statements that move rows to and from DuckDB, and that declare the tables of `schema/`."""

import warnings
from typing import TYPE_CHECKING

from netrule.graph.tables import Table
from netrule.text.sql import identifier, literal

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa


def rows_of(connection: duckdb.DuckDBPyConnection, query: str) -> pa.Table:
    # `connection.sql` would spare a copy of the rows, but binds the query twice, which costs more.
    # The filter is only for this module, and is set anew because callers may reset the filters.
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result", UserWarning, __name__)
    return connection.execute(query).to_arrow_table()


def copy_table(connection: duckdb.DuckDBPyConnection, target: str, rows: pa.Table) -> None:
    connection.register("new_rows", rows)
    connection.execute(f"CREATE OR REPLACE {target} AS FROM new_rows").fetchall()
    connection.unregister("new_rows")


def view_statement(table: Table, temporary: str = "") -> str:
    columns = ", ".join(map(identifier, table.columns))
    return f"CREATE OR REPLACE {temporary} VIEW {table.name} ({columns}) AS {table.sql}"


def comment_statements(table: Table, noun: str) -> list[str]:
    return [
        f"COMMENT ON {noun} {table.name} IS {literal(table.doc)}",
        *(
            f"COMMENT ON COLUMN {table.name}.{identifier(name)} IS {literal(column.doc)}"
            for name, column in table.columns.items()
        ),
    ]
