"""Say what becomes of a rule at one op: it fires, the engine refuses it, or a clause fails."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netrule.arguments import Paths
from netrule.authoring.dialects import as_seen_by
from netrule.authoring.near_misses import Known, Miss, Prober, named_clauses
from netrule.database.database import Database
from netrule.errors import Diagnostic
from netrule.graph.graph import Graph
from netrule.graph.tables import ENTITY_TABLES
from netrule.graph.tensors import Array
from netrule.language import syntax as s
from netrule.matching.parameters import check_names
from netrule.matching.rule_sets import RuleSet
from netrule.matching.session import Session
from netrule.model import Model
from netrule.querying.choosing import compiler_for, declaring, graph_for, op_at
from netrule.querying.names import resolved, shown_match
from netrule.rewrite.rounds import Round, attempt, scratch_copy


def why_not(
    name: str,
    model: Model,
    op: int | None = None,
    *,
    rules: Paths = (),
    parameters: Mapping[str, object] | None = None,
) -> list[Diagnostic]:
    """Return notes on why a rewrite or a check does not fire at the op at position `op`.

    The op may stand for any op of the rule. Without one, the notes are on the attempt that gets
    furthest. A note's id is `no_match`, `not_applied` or `fires`.
    """
    compiler = declaring(name, compiler_for(rules), ("rewrite", "check"))
    check_names(parameters or {}, [compiler.library])
    rule = compiler.library.find(name)
    assert isinstance(rule, s.Rewrite | s.Check)
    graph = as_seen_by(graph_for(model, compiler), [RuleSet(compiler, compiler.phases(name))])
    session = Session(Database([scratch_copy(graph)], locked=True), compiler, parameters or {})
    prober, clauses = Prober(session), named_clauses(rule.body, compiler)
    _, types = compiler.matches(clauses, rule.place)
    roles: list[Known] = [{}] if op is None else _roles(types, graph, op_at(graph, op))
    if rows := [row for known in roles for row in prober.rows(clauses, known)]:
        return _matched(session, rule, rows, types)
    misses = [prober.first_miss(clauses, known) for known in roles]
    furthest = max(miss.progress for miss in misses)
    notes = (note for miss in misses if miss.progress == furthest for note in _notes(miss))
    return list(dict.fromkeys(notes))


def verdicts(done: Round, chosen: Array) -> list[tuple[str, str]]:
    """Return the `chosen` matches of a round, each with what became of it."""
    refusals = dict(done.matches.refusals())
    numbers = np.flatnonzero(chosen).tolist()
    result = []
    for number, row in zip(numbers, done.matches.rows.filter(chosen).to_pylist(), strict=True):
        if number in refusals:
            verdict = f"refused: {refusals[number]}"
        elif done.applied[number]:
            verdict = "applied"
        else:
            verdict = "left: another match goes first, or this one would change nothing"
        result.append((_ids(row, done.rule.columns, done.matches.graph), verdict))
    return result


def _roles(types: Mapping[str, str], graph: Graph, op: int) -> list[Known]:
    """Return each way for an op to take part in a rule: itself, or else by its blobs."""
    roles: list[Known] = [{name: (op, "op")} for name, type in types.items() if type == "op"]
    blobs = [name for name, type in types.items() if type == "blob"]
    own = graph.flow.outputs[op] or graph.flow.inputs[op]
    roles = roles or [{name: (blob, "blob")} for name in blobs for blob in own]
    return roles or [{}]


def _matched(
    session: Session,
    rule: s.Rewrite | s.Check,
    rows: Sequence[Mapping[str, Any]],
    types: Mapping[str, str],
) -> list[Diagnostic]:
    (graph,) = session.database.graphs
    if isinstance(rule, s.Check):
        results = [(_ids(row, types, graph), "applied") for row in rows]
    else:
        done = attempt(session, rule.name)
        assert done is not None
        shared = [n for n in done.rule.columns if types.get(n) in ENTITY_TABLES]
        wanted = {tuple(row[name] for name in shared) for row in rows}
        keys = (tuple(row[name] for name in shared) for row in done.matches.rows.to_pylist())
        results = verdicts(done, np.array([key in wanted for key in keys]))
    return [
        Diagnostic("fires", f"{rule.name} does fire, with {match}", rule.place, severity="note")
        if verdict == "applied"
        else Diagnostic(
            "not_applied",
            f"{rule.name} matches, but is {verdict}",
            _place_of(rule, verdict),
            f"the match is {match}",
            "note",
        )
        for match, verdict in dict.fromkeys(results)
    ]


def _place_of(rule: s.Rewrite | s.Check, verdict: str) -> Any:
    """Return the place of the `require` that a refusal quotes, or else that of the rule."""
    quoted = (n for n in rule.walk() if isinstance(n, s.Require))
    return next((n.place for n in quoted if f'"require {n.source}"' in verdict), rule.place)


def _ids(row: Mapping[str, Any], types: Mapping[str, str], graph: Graph) -> str:
    names = [name for name, type in types.items() if type.removesuffix("[]") in ENTITY_TABLES]
    names.sort(key=lambda name: types[name] != "op")
    return shown_match({name: resolved(row[name], types[name], [graph]) for name in names})


def _notes(miss: Miss) -> list[Diagnostic]:
    own = Diagnostic("no_match", miss.message, miss.place, miss.help, "note")
    return [own, *(note for cause in miss.causes for note in _notes(cause))]
