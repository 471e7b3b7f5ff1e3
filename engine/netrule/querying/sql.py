"""SQL over models: their tables, and the relations of rule files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from netrule.arguments import PathLike, Paths, listed
from netrule.database.database import Shown
from netrule.database.on_demand import WholeDatabase
from netrule.errors import error
from netrule.language.outline import outline, read_text
from netrule.resources import RULES
from netrule.text.sql import words

if TYPE_CHECKING:
    from netrule.model import Model

Tables = Mapping[str, object] | None
"""The user's own data frames or Arrow tables, by the names that a query gives them."""

_SEES_COMMENTS = re.compile(r"duckdb_|information_schema|pg_|_description|database", re.IGNORECASE)
"""Commenting on the tables takes as long as making them, and only such queries can tell."""


def query_models(
    models: Sequence[Model], sql: str, rules: Paths, parameters: Mapping[str, object], own: Tables
) -> duckdb.DuckDBPyRelation:
    """Return the result of SQL that may also name built-in relations, and those of `rules`."""
    rules, graphs = listed(rules), [model.graph for model in models]
    # A rule file never reaches files or the network, so a query that uses one cannot either.
    database = WholeDatabase(graphs, locked=bool(rules), comments=bool(_SEES_COMMENTS.search(sql)))
    return answer(database, sql, rules, parameters, own)


def answer(
    database: Shown,
    sql: str,
    rules: Sequence[PathLike],
    parameters: Mapping[str, object],
    own: Tables,
) -> duckdb.DuckDBPyRelation:
    if rules or parameters or not words(sql).isdisjoint(_builtin_relations()):
        from netrule.matching.exporting import export_relations

        export_relations(database, sql, [Path(path) for path in rules], parameters)
    for name, rows in (own or {}).items():
        _add_table(database.connection, name, rows)
    try:
        return database.connection.sql(sql)
    except duckdb.Error as problem:
        help = 'in Python, a data frame of your own joins as in tables={"mine": frame}'
        is_unknown = "Table with name" in str(problem)
        raise error("bad_query", str(problem), help=help if is_unknown else None) from None


def _add_table(connection: duckdb.DuckDBPyConnection, name: str, rows: object) -> None:
    taken = "FROM information_schema.tables WHERE table_schema = 'main' AND lower(table_name) = ?"
    if connection.execute(taken, [name.lower()]).fetchall():
        raise error("bad_option", f'there is a table "{name}" already', help="choose another name")
    try:
        connection.register(name, rows)
    except duckdb.Error as problem:
        message = f'"{name}", of type {type(rows).__name__}, cannot be a table'
        raise error("bad_option", message, help=str(problem)) from None


def _builtin_relations() -> set[str]:
    chunks = (chunk for path in RULES.glob("*.rules") for chunk in outline(read_text(path), ""))
    return {chunk.name for chunk in chunks if chunk.keyword == "relation"}
