"""Admit a relation's SQL only if it is one query that reads the tables and nothing else.

The locked instance already has no files, extensions or network. This keeps a query from changing
the tables that other rules read.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import duckdb

from netrule.errors import error
from netrule.language.compiled import CompiledRelation, Query
from netrule.matching.relation_sql import without_semicolons

_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat"}
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}


def check_read_only(connection: duckdb.DuckDBPyConnection, query: Query) -> None:
    (serialized,) = connection.execute("SELECT json_serialize_sql(?)", [query.sql]).fetchall()[0]
    if problem := _problem(serialized, frozenset(name.lower() for name in query.needs.relations)):
        raise error("bad_query", problem, query.place)


def check_relation(connection: duckdb.DuckDBPyConnection, relation: CompiledRelation) -> None:
    (query,) = relation.clauses
    check_read_only(connection, query)
    if not relation.columns.given:
        declared = relation.columns.types
        found = len(connection.sql(without_semicolons(query.sql)).columns)
        if found != len(declared):
            message = f"{relation.name} declares ({', '.join(declared)}), and its SQL gives {found}"
            message += f" column{'s' * (found != 1)}"
            raise error("wrong_arity", message, query.place)


@lru_cache(256)
def _problem(serialized: str, relations: frozenset[str]) -> str | None:
    parsed = json.loads(serialized)
    if parsed["error"] and parsed["error_type"] == "parser":
        return f"the SQL does not parse: {parsed['error_message']}"
    if parsed["error"] or len(parsed["statements"]) != 1:
        return "the SQL of a relation is one SELECT"
    for node in _nodes(parsed):
        type = node.get("type")
        if isinstance(type, str) and type.endswith("_NODE") and type not in _QUERY_NODES:
            return "the SQL of a relation only reads"
        if type == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "").lower()
            if name not in _TABLE_FUNCTIONS | relations:
                return f"the SQL of a relation reads tables and relations, and cannot call {name}"
    return None


def _nodes(value: Any) -> Iterator[dict[str, Any]]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
