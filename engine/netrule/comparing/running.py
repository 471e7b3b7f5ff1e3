"""Run two models on the same inputs, and compare their outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from netrule.comparing.result import Outputs
from netrule.errors import NetruleError, error, suggest
from netrule.graph.graph import Graph
from netrule.graph.program import Program
from netrule.graph.spill import loaded
from netrule.graph.to_program import to_program
from netrule.text.plurals import counted
from netrule.verify.differences import difference, is_void
from netrule.verify.runs import Feed, sample_feeds
from netrule.verify.values import numpy_runner

_MOST_REASONS = 5


def compare_outputs(
    before: Graph,
    after: Graph,
    inputs: Mapping[str, str],
    outputs: Sequence[tuple[str, str]],
    given: Feed,
) -> Outputs:
    """`inputs` and `outputs` pair the old names with the new. `given` may use either."""
    old, new = _seeded(to_program(before)), _seeded(to_program(after))
    known = [*old.inputs, *old.weights, *new.inputs, *new.weights]
    for name in sorted(given.keys() - set(known)):
        message = f'neither model has an input or a weight named "{name}"'
        raise error("unknown_input", message, help=suggest(name, known))
    if not outputs:
        return Outputs("unknown", ["the models have no output in common"])
    try:
        return _compared(old, new, _feeds(old, new, inputs, given), outputs)
    except NetruleError as problem:
        reasons = [
            f"{f'{d.place}: ' if d.place else ''}{d.message}{f' ({d.help})' if d.help else ''}"
            for d in problem.diagnostics
        ]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS:,} more"]
        return Outputs("unknown", reasons)


def _feeds(
    old: Program, new: Program, inputs: Mapping[str, str], given: Feed
) -> Iterator[tuple[Feed, Feed]]:
    def accepted(program: Program, feed: Feed) -> dict[str, Any]:
        return {n: v for n, v in feed.items() if n in program.inputs or n in program.weights}

    given = {**given, **{name: given[other] for name, other in inputs.items() if other in given}}
    for run, feed in enumerate(sample_feeds(old, accepted(old, given))):
        shared = {other: feed[name] for name, other in inputs.items() if name in feed}
        yield feed, sample_feeds(new, accepted(new, given) | shared)[run]


def _compared(
    old: Program,
    new: Program,
    feeds: Iterator[tuple[Feed, Feed]],
    outputs: Sequence[tuple[str, str]],
) -> Outputs:
    runners = numpy_runner(old), numpy_runner(new)
    blobs = [old.outputs[name] for name, _ in outputs], [new.outputs[name] for _, name in outputs]
    void, runs = dict.fromkeys(name for name, _ in outputs), 0
    # Two runs, so that state shows. The third is on positive numbers, for outputs still void.
    while (runs < 2 or void) and (feed := next(feeds, None)):
        expected, actual = (r.run_blobs(f, b) for r, f, b in zip(runners, feed, blobs, strict=True))
        runs += 1
        found = []
        for (name, _), before, after in zip(outputs, *blobs, strict=True):
            was, now = loaded(expected[before]), loaded(actual[after])
            if how := difference(was, now):
                found.append(f'"{name}" {how}' + f" in run {runs}" * (runs > 1))
            elif not is_void(was):
                void.pop(name, None)
        if found:
            return Outputs("differ", found)
    if void:
        return Outputs(
            "unknown", [f'"{name}" is empty or not finite in every run' for name in void]
        )
    return Outputs("agree", [f"{counted(len(outputs), 'output')} in {runs} runs"])


def _seeded(program: Program) -> Program:
    """Give every op the same seed, so that random ones agree wherever they stand."""
    ops = [
        op._replace(seed=op.seed or 0, nets={name: _seeded(net) for name, net in op.nets.items()})
        for op in program.ops
    ]
    init = program.init
    return replace(program, ops=ops, init=init and cache(lambda: _seeded(init())))
