"""What a catalog holds. Any change to its tables needs a new version, and a migration."""

from functools import cache

from netrule.database.statements import comment_statements, view_statement
from netrule.graph.tables import Table, read_tables, tables
from netrule.text.sql import identifier

FORMAT_VERSION = 1
STORE = "stored"
"""The name under which a catalog is attached. Relations and views of parts go beside it."""


@cache
def own_tables() -> dict[str, Table]:
    return read_tables("catalog.toml")


def model_tables() -> list[str]:
    """Return the tables that hold rows of models and are no views."""
    return [name for name, table in tables().items() if table.sql is None]


def creation(with_comments: bool) -> str:
    """Return the statements that make an empty catalog in the current database."""
    statements = []
    for name, table in (own_tables() | tables()).items():
        if table.sql is None:
            columns = (f"{identifier(n)} {column.sql_type}" for n, column in table.columns.items())
            statements.append(f"CREATE TABLE {name} ({', '.join(columns)})")
        else:
            statements.append(view_statement(table))
        if with_comments:
            statements += comment_statements(table, "VIEW" if table.sql else "TABLE")
    return ";".join([*statements, f"INSERT INTO catalog VALUES ({FORMAT_VERSION})"])
