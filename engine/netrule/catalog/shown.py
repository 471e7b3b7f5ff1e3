"""Show rules a catalog's tables, or the part of them that is about some models."""

from collections.abc import Iterable, Sequence, Set
from functools import cached_property

from netrule.catalog.connection import Connection, execute
from netrule.catalog.layout import STORE
from netrule.database.contents import Contents
from netrule.database.statements import view_statement
from netrule.errors import error
from netrule.graph.tables import tables
from netrule.text.sql import literal, words


class CatalogTables:
    """Makes views that hide the stored tables. They last until the next such object makes its."""

    def __init__(self, connection: Connection, models: Sequence[int] | None = None) -> None:
        self.connection = connection
        self._chosen = "true" if models is None else among(models)
        self._provided: set[str] = set()

    @cached_property
    def contents(self) -> Contents:
        def distinct(value: str, table: str) -> frozenset[str]:
            query = f"SELECT DISTINCT {value} FROM {STORE}.{table} WHERE {self._chosen}"
            return frozenset(row[0] for row in execute(self.connection, query))

        return Contents(distinct("format", "models"), distinct("coalesce(kind, type)", "ops"))

    def execute(self, statement: str) -> None:
        execute(self.connection, statement)

    def provide(
        self,
        names: Iterable[str],
        shapes: bool = True,
        named: Set[str] | None = None,
        loops: bool = False,
    ) -> None:
        for name in names:
            if name in self._provided:
                continue
            self._provided.add(name)
            table = tables()[name]
            if table.on_request:
                check_filled(self.connection, name, self._chosen)
            if table.sql is None:
                table = table._replace(sql=f"FROM {STORE}.{name} WHERE {self._chosen}")
            else:
                self.provide(words(table.sql) & tables().keys())
            self.execute(view_statement(table))


def among(models: Sequence[int]) -> str:
    """Return the condition that `model` is one of some distinct numbers."""
    if not models:
        return "false"
    first, last = min(models), max(models)
    condition = f"model BETWEEN {first} AND {last}"
    if last - first < len(models):
        return condition
    return f"{condition} AND model IN ({', '.join(map(str, models))})"


def check_filled(connection: Connection, table: str, chosen: str = "true") -> None:
    """Refuse a table that lacks some models' rows, since its answers would be silently short."""
    lacking = f"status = 'model' AND NOT list_contains(extras, {literal(table)}) AND {chosen}"
    ((count,),) = execute(connection, f"SELECT count(*) FROM {STORE}.files WHERE {lacking}")
    if count:
        message = f"table {table} is filled on request, and lacks {count:,} of the catalog's models"
        raise error("not_in_catalog", message, help=f"audit them with --fill {table}")
