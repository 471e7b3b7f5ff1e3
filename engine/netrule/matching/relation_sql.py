"""The SQL that makes a compiled relation a table, or a macro if it has given columns."""

import duckdb

from netrule.graph.tables import ENTITY_TABLES
from netrule.language.compiled import SQL_TYPES, CompiledRelation, given_name
from netrule.language.value_types import describe
from netrule.text.sql import identifier, literal, words


def table_statement(relation: CompiledRelation) -> str:
    """Return the statement for a relation that is not recursive, or is linearly so."""
    return f"CREATE OR REPLACE TEMP TABLE {identifier(relation.name)} AS {_query(relation)}"


def empty_table_statement(relation: CompiledRelation) -> str:
    """Return the statement for a relation that has no `untyped_columns`."""
    types = relation.columns.types
    columns = ", ".join(f"{identifier(name)} {SQL_TYPES[type]}" for name, type in types.items())
    return f"CREATE OR REPLACE TEMP TABLE {identifier(relation.name)} ({columns})"


def untyped_columns(relation: CompiledRelation) -> list[str]:
    return [name for name, type in relation.columns.types.items() if type not in SQL_TYPES]


def macro_statement(relation: CompiledRelation) -> str:
    # DuckDB pastes arguments in as text. In a row of their own, no name of the body's can capture
    # one of the caller's.
    given, sql = relation.columns.given, _query(relation)
    parameters = ", ".join(f"argument_{column}" for column in given)
    row = f'(SELECT {parameters}) AS "@given"({", ".join(map(given_name, given))})'
    body = f'SELECT "@rows".* FROM {row}, LATERAL ({sql}) AS "@rows"'
    if relation.is_sql and "order" in words(sql):
        numbered = f'SELECT *, row_number() OVER () AS "@order" FROM ({sql})'
        body = f'SELECT "@rows".* EXCLUDE ("@order") FROM {row}, LATERAL ({numbered})'
        body += ' AS "@rows" ORDER BY "@order"'
    return f"CREATE OR REPLACE TEMP MACRO {identifier(relation.name)}({parameters}) AS TABLE {body}"


def _query(relation: CompiledRelation) -> str:
    if relation.is_sql:
        return _typed(relation)
    name = identifier(relation.name)
    columns = ", ".join(map(identifier, relation.columns.types))
    recursive = [c.sql for c in relation.clauses if relation.name in c.needs.relations]
    base = "\nUNION ALL\n".join(c.sql for c in relation.clauses if c.sql not in recursive)
    if not recursive:
        return f"SELECT DISTINCT * FROM (\n{base}\n)"
    step = "\nUNION ALL\n".join(recursive)
    return f"WITH RECURSIVE {name}({columns}) AS (\n({base})\nUNION\n({step})\n)\nFROM {name}"


def _typed(relation: CompiledRelation) -> str:
    """Return the relation's query, with the columns named as declared."""
    body = without_semicolons(relation.clauses[0].sql)
    computed = [name for name in relation.columns.types if name not in relation.columns.given]
    columns = (f"{_column(relation, n)} AS {identifier(n)}" for n in relation.columns.types)
    names = ", ".join(map(identifier, computed))
    return f"SELECT {', '.join(columns)} FROM (\n{body}\n) AS body" + (
        f"({names})" if names else ""
    )


def without_semicolons(sql: str) -> str:
    """Return one statement without the semicolons that may stand around it."""
    encoded = bytearray(sql.encode())
    for offset, _ in duckdb.tokenize(sql):
        if encoded[offset : offset + 1] == b";":
            encoded[offset] = ord(" ")
    return encoded.decode()


def _column(relation: CompiledRelation, name: str) -> str:
    if name in relation.columns.given:
        return given_name(name)
    type, value = relation.columns.types[name], f"body.{identifier(name)}"
    value = f"{value}::{SQL_TYPES[type]}" if type in SQL_TYPES else value
    if type not in relation.clauses[0].needs.verified_ids:
        return value
    complaint = literal(f'"{name}" of {relation.name} must be the id of {describe(type)}, not ')
    ids = f"SELECT {type} FROM {ENTITY_TABLES[type]}"
    is_made_up = f"{value} IS NOT NULL AND {value} NOT IN ({ids})"
    return f"CASE WHEN {is_made_up} THEN error({complaint} || {value}) ELSE {value} END"
