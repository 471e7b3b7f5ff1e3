"""Search models for a pattern."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from netrule.arguments import Paths
from netrule.database.database import Database, Shown
from netrule.language.compiled import MODEL_COLUMN
from netrule.language.compiler import Compiler
from netrule.matching.parameters import check_names
from netrule.matching.session import Session
from netrule.model import Model, Models, as_models
from netrule.querying.choosing import compiler_for, graph_for
from netrule.querying.found import Found, Matches
from netrule.querying.names import resolved


def find(
    pattern: str, *models: Models, rules: Paths = (), parameters: Mapping[str, object] | None = None
) -> Sequence[Found]:
    """Return every match of a pattern, written as after `match`, by one query over all models."""
    return find_with(compiler_for(rules), pattern, as_models(models), parameters or {})


def find_with(
    compiler: Compiler, pattern: str, models: Sequence[Model], parameters: Mapping[str, object]
) -> Sequence[Found]:
    graphs = [graph_for(model, compiler) for model in models]
    rows, types = pattern_rows(Database(graphs, locked=True), compiler, pattern, parameters)
    return Matches(rows, types, partial(resolved, graphs=graphs)) if rows else []


def pattern_rows(
    shown: Shown, compiler: Compiler, pattern: str, parameters: Mapping[str, object]
) -> tuple[pa.Table | None, Mapping[str, str]]:
    """Return a pattern's matches as ids, and the type of each column."""
    check_names(parameters, [compiler.library])
    query, types = compiler.pattern(pattern)
    rows = Session(shown, compiler, parameters).rows(query)
    has_model = rows and MODEL_COLUMN in rows.column_names
    return rows, {MODEL_COLUMN: "model", **types} if has_model else types
