"""Find the ops and blobs that a picture is about."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from netrule.arguments import Paths
from netrule.database.database import Database
from netrule.errors import error
from netrule.graph.columns import NONE
from netrule.graph.graph import Graph
from netrule.language.parser import parse_query
from netrule.matching.parameters import check_names
from netrule.matching.session import Session
from netrule.model import Model
from netrule.querying.choosing import compiler_for, declaring, graph_for, op_at

_MESSAGES_SHOWN = 3


class Subjects(NamedTuple):
    graph: Graph
    ops: set[int]
    blobs: set[int]
    notes: list[str]
    messages: Sequence[tuple[int, str]] = ()
    """Of the findings that are about an op."""


def select(
    model: Model,
    op: int | None,
    find: str | None,
    check: str | None,
    rules: Paths,
    parameters: Mapping[str, object],
) -> Subjects:
    if op is not None:
        return Subjects(model.graph, {op_at(model.graph, op)}, set(), [])
    compiler = compiler_for(rules)
    if check is not None:
        compiler = declaring(check, compiler, ["check"])
    check_names(parameters, [compiler.library])
    graph = graph_for(model, compiler)
    session = Session(Database([graph], locked=True), compiler, parameters)
    return (
        _matches(graph, session, find or "") if check is None else _findings(graph, session, check)
    )


def _matches(graph: Graph, session: Session, pattern: str) -> Subjects:
    body = parse_query(pattern)
    query, types = session.compiler.matches(body.clauses, body.place)
    rows = session.rows(query)
    if not rows:
        raise error("no_match", "nothing matches the pattern, so there is no picture", graph.path)
    note = f"{len(rows):,} {'match' if len(rows) == 1 else 'matches'} of {pattern}"
    subjects = Subjects(graph, set(), set(), [note])
    has_ops = any(type.removesuffix("[]") == "op" for type in types.values())
    for name, type in types.items():
        if type.removesuffix("[]") == "op" or not has_ops:
            _add(subjects, type, rows[name].to_pylist())
    return subjects


def _findings(graph: Graph, session: Session, name: str) -> Subjects:
    check = session.compiler.check(name)
    rows = session.rows(check.query)
    findings = [row for row in (rows.to_pylist() if rows else []) if row["subject"] is not None]
    if not findings:
        raise error("no_match", f'"{name}" finds nothing, so there is no picture', graph.path)
    notes = [f"{name}: {finding['message']}" for finding in findings[:_MESSAGES_SHOWN]]
    if len(findings) > _MESSAGES_SHOWN:
        notes.append(f"and {len(findings) - _MESSAGES_SHOWN:,} more")
    messages = [(f["subject"], f["message"] or "") for f in findings if check.subject_type == "op"]
    subjects = Subjects(graph, set(), set(), notes, messages)
    _add(subjects, check.subject_type, [finding["subject"] for finding in findings])
    return subjects


def _add(subjects: Subjects, type: str, values: Iterable[Any]) -> None:
    """A blob brings its writer, or else its first reader. A nested net brings its owner."""
    graph = subjects.graph
    if type.endswith("[]"):
        _add(subjects, type[:-2], (item for value in values for item in value or ()))
        return
    ids = [value for value in values if value is not None]
    if type == "op":
        subjects.ops.update(ids)
    elif type == "net":
        subjects.ops.update(graph.nets[net].owner for net in ids)
    elif type in ("blob", "port"):
        blobs = ids if type == "blob" else graph.ports.blob[ids].tolist()
        reads, writes = graph.flow.reads, graph.flow.writes
        users = dict(zip(reads.blob[::-1].tolist(), reads.op[::-1].tolist(), strict=True))
        users |= zip(writes.blob.tolist(), writes.op.tolist(), strict=True)
        subjects.blobs.update(blobs)
        subjects.ops.update(users.get(blob, NONE) for blob in blobs)
    subjects.ops.discard(NONE)
