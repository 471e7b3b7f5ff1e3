"""Search models for a pattern."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netrule.authoring.subjects import Files, compiler_for, graph_for, resolved, shown_match
from netrule.database.database import Database
from netrule.language.compiled import MODEL_COLUMN
from netrule.language.compiler import Compiler
from netrule.language.parser import parse_query
from netrule.matching.parameters import check_names
from netrule.matching.session import Session
from netrule.model import Model


class Found(NamedTuple):
    """One match: its model's file, and the value of each label and variable.

    An op is an OpRef, and a blob is its name. The op of clause N, if it has no label, is `op N`.
    """

    path: str | None
    values: Mapping[str, Any]

    def __str__(self) -> str:
        return shown_match(self.values)


def find(
    pattern: str, *models: Model, rules: Files = (), parameters: Mapping[str, object] | None = None
) -> list[Found]:
    """Return every match of a pattern, written as after `match`, by one query over all models."""
    return find_with(compiler_for(rules), pattern, models, parameters or {})


def find_with(
    compiler: Compiler, pattern: str, models: Sequence[Model], parameters: Mapping[str, object]
) -> list[Found]:
    check_names(parameters, [compiler.library])
    body = parse_query(pattern)
    query, types = compiler.matches(body.clauses, body.place)
    graphs = [graph_for(model, compiler) for model in models]
    rows = Session(Database(graphs, locked=True), compiler, parameters).rows(query)
    found = []
    for row in rows.to_pylist() if rows else []:
        model = row.get(MODEL_COLUMN)
        values = {name: resolved(row[name], type, graphs) for name, type in types.items()}
        found.append(Found(None if model is None else graphs[model].path, values))
    return found
