"""Convert a model: run the rules, respell what is left, write it, and verify the result."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from netrule.convert import obstacles
from netrule.convert.dialect import ConversionDialect
from netrule.convert.input_types import input_types
from netrule.convert.respelling import NO_SPELLING, respelt, with_own_names
from netrule.convert.writing import written
from netrule.database.database import Database
from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.formats.caffe2.storage import RANKING_KINDS
from netrule.formats.files import Files
from netrule.graph.columns import NONE, is_first
from netrule.graph.graph import MAIN_NET, Form, Graph, Ports
from netrule.graph.interface import interface
from netrule.graph.operands import with_operand_arguments
from netrule.graph.settings import Placement
from netrule.graph.tensors import TensorType
from netrule.graph.to_program import to_program
from netrule.language.compiled import CompiledRewrite
from netrule.matching.rule_sets import RuleSet
from netrule.matching.session import Session
from netrule.ops.inference import infer
from netrule.optimize import Job, Report
from netrule.rewrite.rounds import Rewriter, attempt, scratch_copy
from netrule.verify.dataflow import check_dataflow


class Plan(NamedTuple):
    """How far the rules take a model, and what stands in the way."""

    start: Graph
    run: Run
    respelt: Graph
    dialect: ConversionDialect
    reasons: dict[int, str]
    """Why each op of the original that cannot be converted cannot."""
    problems: list[Diagnostic]
    notes: list[Diagnostic]


def plan(graph: Graph, job: Job, inputs: Mapping[str, Any] | None) -> Plan:
    dialect = ConversionDialect(graph)
    start = _stateless(graph, dialect)
    problems = list(obstacles.state_problems(graph))
    try:
        fed, notes = input_types(start, inputs or {})
    except NetruleError as problem:
        fed, notes = {}, []
        problems += problem.diagnostics

    run = Run(replace(start, known_types=fed), job)
    result, reasons = respelt(run.graph, dialect)
    if spare := _spare_outputs(graph, run.explained(reasons)):
        start = replace(start, ports=start.ports.take(~np.isin(start.ports.blob, spare)))
        run = Run(replace(start, known_types=fed), job)
        result, reasons = respelt(run.graph, dialect)
        message = f"ONNX has no such by-products as {obstacles.named(graph, spare)}: left out"
        notes.append(Diagnostic("dropped_output", message, Place(graph.path), severity="warning"))
    problems += obstacles.weight_problems(run.graph)
    # An op may lack a rule only for want of a rank that another obstacle hides.
    certain = {op: why for op, why in reasons.items() if not run.lacks_ranks(op, why)}
    reasons = run.explained(certain if problems or certain else reasons)
    problems += obstacles.op_problems(graph, reasons)
    problems = problems or list(obstacles.type_problems(result))
    return Plan(start, run, result, dialect, reasons, problems, notes)


def convert(
    files: Files, graph: Graph, job: Job, verify: bool, inputs: Mapping[str, Any] | None
) -> tuple[Files, Graph, Report]:
    """Return the ONNX model's files and graph, and what was done."""
    if graph.format != "caffe2":
        raise error("bad_option", "this is an ONNX model already", graph.path)
    start, run, result, dialect, _, problems, notes = plan(graph, job, inputs)
    if problems:
        raise NetruleError(*problems)

    result, renamed = with_own_names(result)
    new_files = written(result, dialect, _types(run.graph), files.sources)
    loaded = new_files.graph()
    ops, loaded_ops = check_dataflow(result, loaded)
    notes += [*run.notes, *renamed]
    verification = "off"
    if verify:
        # What runs is each op as the file reads back, under the ids of the original's blobs.
        as_read = result.ops.update(
            ops, settings=loaded.ops.settings[loaded_ops] + len(result.settings)
        )
        settings = [*result.settings, *loaded.settings]
        result = with_operand_arguments(replace(result, ops=as_read, settings=settings))
        notes += (doubts := _verify(start, result, inputs))
        verification = "partly" if doubts else "values"
    counts = len(graph.ops_in_order()), len(ops)
    return new_files, loaded, Report(dict(run.applied), run.rounds, *counts, verification, notes)


def _stateless(graph: Graph, dialect: ConversionDialect) -> Graph:
    """Return the graph as ONNX sees one: no devices, placeholders, writes in place or state."""
    graph, ports = scratch_copy(graph), graph.ports
    blobs = graph.blobs.update(slice(None), carries=NONE, overwrites=NONE)
    blobs = blobs.update(blobs.placement != NONE, placement=0)
    fed = to_program(graph).inputs
    sources = [fed[name] for name in interface(graph)[0] if name in fed]
    results = ports.blob[ports.is_output & (ports.net == MAIN_NET)]
    results = results[is_first(results)]
    listed = [
        Ports.of(len(sources), blob=sources, form=Form.LIST),
        Ports.of(len(results), blob=results, form=Form.LIST, is_output=True),
    ]
    return replace(
        graph,
        dialect=dialect,
        blobs=blobs,
        ports=Ports.concat([*listed, ports.take(ports.net != MAIN_NET)]),
        placements=[Placement()],
        nets=[net._replace(placement=0) for net in graph.nets],
        ops=graph.ops.update(slice(None), placement=0, rule=None),
    )


def _spare_outputs(graph: Graph, ops: Collection[int]) -> list[int]:
    """Return the optional results of `ops` that are outputs only because nothing reads them."""
    ports = graph.ports
    implied = set(ports.blob[ports.is_output & (ports.form == Form.IMPLIED)].tolist())
    return [
        blob
        for op in sorted(ops)
        if (signature := graph.settings[graph.ops.settings[op]].signature)
        for slot, blob in zip(signature.outputs, graph.flow.outputs[op], strict=False)
        if slot.optional and blob in implied
    ]


def _types(graph: Graph) -> list[TensorType]:
    return infer(to_program(graph), graph.known_types)


def _with_known_types(graph: Graph) -> Graph:
    known = {blob: type for blob, type in enumerate(_types(graph)) if type.shape is not None}
    return replace(graph, known_types=known)


class Run:
    """The rules, a phase at a time. Types outlive a phase, though its ops may hide them."""

    def __init__(self, graph: Graph, job: Job) -> None:
        self.job, self.rounds = job, 0
        self.applied: Counter[str] = Counter()
        self.notes: list[Diagnostic] = []
        self.origins: list[Sequence[int]] = [(op,) for op in range(len(graph.ops))]
        for compiler, phases in job.rule_sets:
            for phase in phases:
                graph = self._after(graph, RuleSet(compiler, [phase]))
        self.graph = _with_known_types(graph)

    def _after(self, graph: Graph, rules: RuleSet) -> Graph:
        rewriter = Rewriter(_with_known_types(graph), self.job.parameters)
        for done in rewriter.run([rules]):
            self.rounds += 1
            self.applied[done.rule.name] += int(done.applied.sum())
        self.notes += rewriter.reports
        self.origins += [
            [op for source in sources for op in self.origins[source]]
            for sources in rewriter.graph.ops.sources[len(graph.ops) :]
        ]
        return rewriter.graph

    def lacks_ranks(self, op: int, reason: str) -> bool:
        """Whether an op has rules, none of which matched, and an input of unknown rank."""
        graph = self.graph
        is_ranked = all(blob in graph.known_types for blob in graph.flow.inputs[op])
        kind = graph.settings[graph.ops.settings[op]].kind
        is_open = reason == NO_SPELLING and op not in self._refused
        return is_open and not is_ranked and kind in self._ruled_kinds

    def explained(self, reasons: Mapping[int, str]) -> dict[int, str]:
        """Return the reasons by original op. That of a rule which matched says the most."""
        result: dict[int, str] = {}
        for op, reason in reasons.items():
            use = reason == NO_SPELLING and obstacles.odd_use(self.graph, op, self._ruled_kinds)
            result |= dict.fromkeys(self.origins[op], self._refused.get(op) or use or reason)
        return result

    @cached_property
    def _refused(self) -> dict[int, str]:
        return dict(reversed([*self._refusals()]))

    def _refusals(self) -> Iterator[tuple[int, str]]:
        database = Database([self.graph], locked=True)
        for rules in self.job.rule_sets:
            session = Session(database, rules.compiler, self.job.parameters)
            for rule in _building(rules):
                if done := attempt(session, rule.name):
                    for match, reason in done.matches.refusals():
                        for op in done.matches.ops_of(match):
                            yield op, f"{rule.name} cannot convert it: {reason}"

    @cached_property
    def _ruled_kinds(self) -> set[str]:
        needs = (rule.query.needs for rules in self.job.rule_sets for rule in _building(rules))
        return {kind for need in needs for kinds in need.kinds for kind in kinds}


def _building(rules: RuleSet) -> list[CompiledRewrite]:
    """Return the rewrites that build ops."""
    return [rule for rule in rules.rewrites() if rule.builds]


def _verify(before: Graph, after: Graph, inputs: Mapping[str, Any] | None) -> Sequence[Diagnostic]:
    from netrule.verify.runs import verify_values

    settings = [
        replace(s, args={**s.args, "settles_ties": True}) if s.kind in RANKING_KINDS else s
        for s in before.settings
    ]
    before = replace(before, settings=settings)
    difference, doubts = verify_values(before, after, inputs, "conversion")
    if difference:
        message = f"converting changes the results: {difference}"
        raise error("wrong_result", message, before.path, "nothing was written; fix the op's rule")
    return doubts
