"""Ask a catalog the questions that models answer."""

# Notebooks evaluate public signatures, and some of their types are not imported at run time.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from netrule.arguments import PathLike, Paths, texts
from netrule.catalog.connection import Connection, execute, open_catalog
from netrule.catalog.layout import STORE
from netrule.catalog.shown import CatalogTables
from netrule.errors import error
from netrule.graph.tables import tables as model_tables
from netrule.querying.sql import Tables, answer
from netrule.system.interrupts import interruptible
from netrule.text.sql import identifier, words

if TYPE_CHECKING:
    from netrule.querying.found import Found


class Catalog:
    """The file that `audit(db=...)` keeps. It is open, to read, only while a query runs."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def __repr__(self) -> str:
        return f"<netrule.Catalog {str(self.path)!r}>"

    def model_count(self) -> int:
        with closing(open_catalog(self.path, writes=False)) as connection:
            count: int = execute(connection, f"SELECT count(*) FROM {STORE}.models")[0][0]
        return count

    def sql(
        self,
        query: str,
        *,
        rules: Paths = (),
        parameters: Mapping[str, object] | None = None,
        tables: Tables = None,
    ) -> duckdb.DuckDBPyRelation:
        """Return the result of a query over all its models, and the data frames `tables`."""
        rules = texts(rules)
        connection = open_catalog(self.path, writes=False, locked=bool(rules))
        try:
            shown = CatalogTables(connection)
            shown.provide(words(query) & model_tables().keys())
            result = answer(shown, query, rules, parameters or {}, tables)
            # A notebook keeps every result and traceback, which must not lock out the next audit.
            return result if result is None else _copied(result, connection)
        finally:
            execute(connection, f"SET search_path = 'memory.main'; DETACH {STORE}")

    def find(
        self,
        pattern: str,
        *,
        rules: Paths = (),
        parameters: Mapping[str, object] | None = None,
    ) -> Sequence[Found]:
        """Return the matches of a pattern in the rule language, in all its models."""
        from netrule.catalog.names import resolver
        from netrule.querying.choosing import compiler_for
        from netrule.querying.finding import pattern_rows
        from netrule.querying.found import Matches

        with closing(open_catalog(self.path, writes=False)) as connection:
            shown = CatalogTables(connection)
            rows, types = pattern_rows(shown, compiler_for(rules), pattern, parameters or {})
            return Matches(rows, types, resolver(shown, rows, types)) if rows else []


def _copied(result: duckdb.DuckDBPyRelation, connection: Connection) -> duckdb.DuckDBPyRelation:
    try:
        with interruptible():
            result.to_table("memory.main._result")
    except duckdb.InterruptException:
        raise
    except duckdb.Error as problem:
        raise error("bad_query", str(problem)) from None
    # A table renames columns that share a name.
    names = (f"#{number} AS {identifier(name)}" for number, name in enumerate(result.columns, 1))
    return connection.sql(f"SELECT {', '.join(names)} FROM memory.main._result")
