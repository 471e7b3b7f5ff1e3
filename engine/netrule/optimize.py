"""Rewrite a model by rules, write it back, and verify the result."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from netrule.arguments import PathLike
from netrule.errors import Diagnostic, error, suggest
from netrule.formats.files import Files
from netrule.graph.graph import Graph
from netrule.graph.signatures import Signatures
from netrule.matching.parameters import check_names
from netrule.matching.rule_sets import RuleSet, load_rules, with_declared
from netrule.rewrite.cutting import with_interface, with_state
from netrule.rewrite.names import settle
from netrule.rewrite.rounds import Rewriter
from netrule.system.collector import collector_paused
from netrule.verify.dataflow import check_dataflow


class Report(NamedTuple):
    """What `optimize` did."""

    applied: Mapping[str, int]
    """How many matches of each rule it applied."""
    rounds: int
    ops_before: int
    ops_after: int
    verification: str
    """`values`; `partly` if some had nothing to compare; `structure` for inexact rules; `off`."""
    notes: Sequence[Diagnostic]
    """What the packs' `report` phases found."""


class _Stretch(NamedTuple):
    """Rounds in a row that claim to keep the results, and the graphs at their ends."""

    rounds: range
    before: Graph
    after: Graph


@dataclass(frozen=True)
class Job:
    """Rules to apply, in order, with their parameters and those among them to skip."""

    rule_sets: Sequence[RuleSet]
    parameters: Mapping[str, object] = field(default_factory=dict)
    skip: Collection[str] = ()

    @classmethod
    def of(
        cls,
        rules: Sequence[PathLike],
        parameters: Mapping[str, object],
        skip: Collection[str],
    ) -> Job:
        rule_sets = [load_rules(name) for name in rules]
        libraries = [rule_set.compiler.library for rule_set in rule_sets]
        check_names(parameters, libraries)
        known = [name for library in libraries for name in library.names("rewrite", "check")]
        for name in skip:
            if name not in known:
                raise error(
                    "unknown_rules", f'there is no rule "{name}" to skip', help=suggest(name, known)
                )
        return cls(rule_sets, parameters, skip)

    def signatures(self, known: Signatures) -> Signatures:
        """Return `known`, with any signatures that the rule files add."""
        return with_declared(known, (rule_set.compiler for rule_set in self.rule_sets))


def optimize(
    files: Files, graph: Graph, job: Job, verify: bool, inputs: Mapping[str, Any] | None
) -> tuple[Files, Graph, Report]:
    """Return the rewritten model's files and graph, and what was done."""
    rewriter = Rewriter(graph, job.parameters, job.skip)
    applied: Counter[str] = Counter()
    rounds = 0
    stretches = [_Stretch(range(0), rewriter.start, rewriter.start)]
    with collector_paused():
        for done in rewriter.run(job.rule_sets):
            rounds += 1
            applied[done.rule.name] += int(done.applied.sum())
            if done.rule.declaration.inexact:
                stretches.append(_Stretch(range(rounds, rounds), done.graph, done.graph))
            else:
                span = range(stretches[-1].rounds.start, rounds)
                stretches[-1] = _Stretch(span, stretches[-1].before, done.graph)
        new_files, new_graph = _reloaded(files, graph, rewriter.graph) if rounds else (files, graph)

    changes_results = any(map(_changes_results, job.rule_sets))
    doubts = []
    for stretch in stretches:
        if verify and (stretch.rounds or not changes_results):
            doubts += _verify(graph, job, stretch, inputs)
    if not verify:
        verification = "off"
    elif changes_results:
        verification = "structure"
    else:
        verification = "partly" if doubts else "values"
    ops = len(graph.ops_in_order()), len(new_graph.ops_in_order())
    return (
        new_files,
        new_graph,
        Report(dict(applied), rounds, *ops, verification, [*rewriter.reports, *doubts]),
    )


def cut(
    files: Files, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[Files, Graph]:
    """Return the part of a model between blobs that ops write, `inputs`, and `outputs`."""
    rewriter = Rewriter(with_interface(graph, inputs, outputs), {})
    for _ in rewriter.run([load_rules("cut")]):
        pass
    return _reloaded(files, graph, settle(with_state(rewriter.graph)))


def _changes_results(rule_set: RuleSet) -> bool:
    names = (
        name for verb, names in rule_set.phases if verb in ("repeat", "once") for name in names
    )
    return any(getattr(rule_set.compiler.library.find(name), "inexact", False) for name in names)


def _reloaded(files: Files, original: Graph, intended: Graph) -> tuple[Files, Graph]:
    new_files = files.written_back(original, intended)
    loaded = new_files.graph(intended.signatures)
    ops, loaded_ops = check_dataflow(intended, loaded)
    history = {"rule": intended.ops.rule[ops], "sources": intended.ops.sources[ops]}
    return new_files, replace(loaded, ops=loaded.ops.update(loaded_ops, **history))


def _verify(
    original: Graph, job: Job, stretch: _Stretch, inputs: Mapping[str, Any] | None
) -> list[Diagnostic]:
    """Raise if the results differ. Return a warning for what the runs could not compare."""
    from netrule.verify.runs import verify_values

    span, before, after = stretch
    difference, doubts = verify_values(before, after, inputs, "rewriting")
    if difference is None:
        return list(doubts)

    def difference_in(graph: Graph) -> str | None:
        return verify_values(before, graph, inputs, "rewriting").difference

    # Keeping every round's weights would cost memory, so the rounds are made again to find the one.
    replayed = Rewriter(original, job.parameters, job.skip).run(job.rule_sets)
    rounds = [(done.rule, done.graph) for done in islice(replayed, span.start, span.stop)]
    rule, graph = rounds[bisect_left(rounds[:-1], True, key=lambda r: bool(difference_in(r[1])))]
    difference = difference_in(graph)
    message = f"{rule.name} changes the results of {before.path}: {difference}"
    help = f"nothing was written; fix the rule, or use --skip {rule.name}"
    raise error("wrong_result", message, rule.declaration.place, help)
