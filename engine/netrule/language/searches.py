"""Compile the queries that only look: checks, and the patterns of `find` and `why-not`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from netrule.errors import Diagnostic, NetruleError, Place, suggest
from netrule.graph.tables import ENTITY_TABLES
from netrule.language import syntax as s
from netrule.language.compiled import (
    MODEL_COLUMN,
    CompiledCheck,
    Query,
)
from netrule.language.expressions import Names
from netrule.language.query import QueryBuilder
from netrule.language.scope import Value, named
from netrule.language.value_types import describe

SEVERITIES = ("error", "warning", "note")


def compile_matches(
    names: Names,
    clauses: Sequence[s.Node],
    place: Place,
    extra: Iterable[s.Node],
    known: Mapping[str, tuple[Any, str]] | None,
) -> tuple[Query, dict[str, str]]:
    builder = QueryBuilder(names, known)
    builder.add_clauses(clauses)
    values = {
        pattern.label.name if pattern.label else f"op {number}": builder.pattern_ops[pattern]
        for number, pattern in enumerate(clauses, 1)
        if isinstance(pattern, s.Op)
    }
    values |= builder.scope.variables
    values |= {node.source: builder.value(node) for node in extra}
    selected = [value.sql.label(named(name)) for name, value in values.items()]
    if (model := builder.scope.model()) is not None:
        selected.insert(0, model.label(named(MODEL_COLUMN)))
    types = {name: value.type for name, value in values.items()}
    return builder.query(selected or [sa.true()], place), types


def compile_check(names: Names, check: s.Check) -> CompiledCheck:
    builder = QueryBuilder(names)
    problems: list[Diagnostic] = []
    if check.severity.name not in SEVERITIES:
        help = suggest(check.severity.name, SEVERITIES)
        message = f"the severity is one of {', '.join(SEVERITIES)}"
        problems.append(Diagnostic("unknown_name", message, check.severity.place, help))
    nothing = s.Literal(check.place, None)
    parts = {"subject": check.subject, "message": check.message, "help": check.help or nothing}
    values: dict[str, Value] = {}
    try:
        builder.add_clauses(check.body.clauses)
    except NetruleError as problem:
        problems += problem.diagnostics
    for name, node in parts.items():
        try:
            values[name] = builder.value(node)
        except NetruleError as problem:
            problems += problem.diagnostics
    if not problems and values["subject"].type not in ENTITY_TABLES:
        message = "a finding is about an op, a blob, a port, a net or a model, not "
        message += describe(values["subject"].type)
        problems.append(Diagnostic("wrong_type", message, check.subject.place))
    if problems:
        raise NetruleError(*problems)
    selected = [value.sql.label(name) for name, value in values.items()]
    return CompiledCheck(check, builder.query(selected, check.place), values["subject"].type)
