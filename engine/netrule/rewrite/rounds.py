"""Run rules in rounds. A round finds all matches of one rule, and applies them in one batch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from netrule.database.database import Database
from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.graph.columns import is_first
from netrule.graph.graph import Graph, Role
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.language.compiled import CompiledRewrite
from netrule.matching.findings import run_check
from netrule.matching.rule_sets import RuleSet
from netrule.matching.session import Session
from netrule.rewrite.arithmetic import compute
from netrule.rewrite.editing import remove_blobs, set_columns
from netrule.rewrite.loops import LoopWatch
from netrule.rewrite.matches import Matches
from netrule.rewrite.merging import merge_weights, merges_weights
from netrule.rewrite.names import settle, without_broken_links
from netrule.rewrite.renaming import rename_like, rename_to
from netrule.rewrite.replacing import replace_ops


class Round(NamedTuple):
    """`matches.graph` is the snapshot that the rule saw, and `graph` the result."""

    matches: Matches
    applied: Array
    graph: Graph

    @property
    def rule(self) -> CompiledRewrite:
        return self.matches.rule


class Rewriter:
    """Edits a scratch copy of a graph. Op and blob ids keep their meaning throughout."""

    def __init__(
        self, graph: Graph, parameters: Mapping[str, object], skip: Collection[str] = ()
    ) -> None:
        _refuse_shadowed_results(graph)
        self.graph = self.start = scratch_copy(graph)
        self.reports: list[Diagnostic] = []
        self._parameters, self._skip = parameters, skip
        self._database = Database([self.graph], locked=True)

    def run(self, rule_sets: Sequence[RuleSet]) -> Iterator[Round]:
        """Apply the rules, and yield each round that changes the graph."""
        for compiler, phases in rule_sets:
            session = Session(self._database, compiler, self._parameters)
            for verb, names in phases:
                rules = [name for name in names if name not in self._skip]
                if verb == "repeat":
                    yield from self._repeat(session, rules)
                elif verb == "refuse":
                    _refuse([finding for name in rules for finding in run_check(session, name)])
                for name in rules:
                    if verb == "once" and (done := self._apply(session, name)):
                        yield done
                    elif verb == "report":
                        self.reports += self._report(session, name)
                if self.graph is not self.start and self.graph.dialect.has_names:
                    self._show(settle(self.graph), same_types=True)

    def _repeat(self, session: Session, names: Sequence[str]) -> Iterator[Round]:
        watch, untried, turn = LoopWatch(self.graph, len(names)), set(names), 0
        while untried:
            name, turn = names[turn % len(names)], turn + 1
            if name not in untried or not (done := self._apply(session, name)):
                untried.discard(name)
                continue
            yield done
            untried = set(names)
            if watch.progresses(done.rule, done.matches.graph, done.graph):
                # It goes again at once, since what it has made possible could cost a whole pass.
                turn -= 1

    def _apply(self, session: Session, name: str) -> Round | None:
        done = attempt(session, name)
        if done is None or not done.applied.any():
            return None
        before, after = done.matches.graph, done.graph
        keeps_types = bool((after.blobs.role[len(before.blobs) :] == Role.WEIGHT).all())
        learns_values = not np.array_equal(after.blobs.role[: len(before.blobs)], before.blobs.role)
        self._show(after, keeps_types and not learns_values and not done.rule.declaration.inexact)
        return done

    def _show(self, graph: Graph, same_types: bool) -> None:
        if graph is not self.graph:
            self.graph = graph
            self._database.show(graph, same_types)

    def _report(self, session: Session, name: str) -> list[Diagnostic]:
        if session.compiler.keyword(name) == "check":
            return run_check(session, name)
        done = attempt(session, name)
        graph, notes = self.graph, []
        for match, reason in sorted(done.matches.refusals()) if done else []:
            assert done
            subject = ", ".join(map(graph.describe_op, done.matches.ops_of(match))) or "a match"
            notes.append(
                Diagnostic(
                    name, f"{subject} had to stay: {reason}", Place(graph.path), severity="note"
                )
            )
        return notes


def scratch_copy(graph: Graph) -> Graph:
    """Return the graph as rules edit it. Declare and Export ops are left to the writer."""
    ops = graph.ops.update(slice(None), sources=None)
    stands_in = graph.ops_where(lambda settings: settings.interface) & (ops.net == 0)
    ops = ops.update(stands_in, alive=False)
    return replace(graph, ops=ops, edges=graph.edges.take(ops.alive[graph.edges.op]))


def _refuse_shadowed_results(graph: Graph) -> None:
    """The graph binds a name to an op's last output of that name, but Caffe2 may not write it."""
    has_scratch = graph.ops_where(lambda s: s.signature and s.signature.scratch)
    writes = graph.edges.take(graph.edges.writes & has_scratch[graph.edges.op])
    repeats = writes.take(~is_first(writes.op * len(graph.names) + graph.blobs.name[writes.blob]))
    if len(repeats):
        op, name = graph.describe_op(repeats.op[0]), graph.blob_name(repeats.blob[0])
        message = f'{op} has two outputs named "{name}"'
        raise error("ambiguous_output", message, graph.path, "give each a name of its own")


def attempt(session: Session, name: str) -> Round | None:
    """Return a rewrite's round on the session's graph, or None if nothing matches."""
    if not session.may_apply(name):
        return None
    rule, (graph,) = session.compiler.rewrite(name), session.database.graphs
    rows = session.rows(rule.query)
    if not rows:
        return None
    matches = Matches(rule, graph, rows)
    actions: Sequence[Any] = rule.declaration.actions
    first = actions[0]
    removes_blobs = isinstance(first, syntax.Remove) and rule.columns[first.target.name] == "blob"
    if merges_weights(matches):
        result, applied = merge_weights(matches)
        return Round(matches, applied, result)
    if not removes_blobs and not isinstance(
        first, syntax.SetColumn | syntax.RenameLike | syntax.RenameTo
    ):
        result, applied = replace_ops(matches)
        if applied.any():
            result = without_broken_links(result)
            _check_order(result, rule)
        return Round(matches, applied, result)
    if rule.declaration.steps:
        compute(matches)
    if isinstance(first, syntax.RenameLike):
        result, applied = rename_like(matches, first)
    elif isinstance(first, syntax.RenameTo):
        result, applied = rename_to(matches, first)
    else:
        result, applied = (remove_blobs if removes_blobs else set_columns)(matches, actions)
    return Round(matches, applied, result)


def _check_order(graph: Graph, rule: CompiledRewrite) -> None:
    reads = graph.flow.reads
    early = graph.flow.written_at[reads.blob] >= graph.ops.position[reads.op]
    wrong = np.flatnonzero(early | ~graph.blobs.alive[reads.blob])
    if len(wrong):
        op, name = graph.describe_op(reads.op[wrong[0]]), graph.blob_name(reads.blob[wrong[0]])
        message = f'after {rule.name}, {op} would read "{name}" before anything writes it'
        raise error("bad_rewrite", message, rule.declaration.place)


def _refuse(findings: Sequence[Diagnostic]) -> None:
    if findings:
        raise NetruleError(*(replace(finding, severity="error") for finding in findings))
