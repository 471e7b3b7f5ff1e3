"""SQL over models: their tables, and the relations of rule files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from netrule.database.database import Database, Shown
from netrule.database.sql_text import words
from netrule.errors import error
from netrule.graph.graph import Graph
from netrule.language.outline import outline, read_text
from netrule.resources import RULES

Rules = Sequence[str | os.PathLike[str]]


def query(
    graphs: Sequence[Graph], sql: str, rules: Rules, parameters: Mapping[str, object]
) -> duckdb.DuckDBPyRelation:
    """Return the result of SQL that may also name built-in relations, and those of `rules`."""
    # A rule file never reaches files or the network, so a query that uses one cannot either.
    database = Database(graphs, locked=bool(rules))
    database.provide_all()
    return answer(database, sql, rules, parameters)


def answer(
    database: Shown, sql: str, rules: Rules, parameters: Mapping[str, object]
) -> duckdb.DuckDBPyRelation:
    if rules or parameters or not words(sql).isdisjoint(_builtin_relations()):
        from netrule.matching.exporting import export_relations

        export_relations(database, sql, [Path(path) for path in rules], parameters)
    try:
        return database.connection.sql(sql)
    except duckdb.Error as problem:
        raise error("bad_query", str(problem)) from None


def _builtin_relations() -> set[str]:
    chunks = (chunk for path in RULES.glob("*.rules") for chunk in outline(read_text(path), ""))
    return {chunk.name for chunk in chunks if chunk.keyword == "relation"}
