"""The statements that declare the tables of `schema/`."""

from __future__ import annotations

from netrule.graph.tables import Table
from netrule.text.sql import identifier, literal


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
