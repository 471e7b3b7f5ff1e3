"""Verify by running: choose the inputs, compare the two nets on them, and say what that proved."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netrule.errors import Diagnostic, NetruleError, Place
from netrule.graph.graph import Graph
from netrule.graph.program import Program
from netrule.graph.tensors import type_of
from netrule.ops.sample_inputs import sample_inputs
from netrule.runtime import unrunnable_ops
from netrule.system.collector import collector_paused
from netrule.verify.values import Comparison

_WIDENING = 8
_NAMES_LISTED = 10

Feed = Mapping[str, Any]


class Verdict(NamedTuple):
    difference: str | None
    """Where the nets first differ."""
    doubts: Sequence[Diagnostic] = ()
    """A warning about any rewritten values that no run gave anything to compare."""


@collector_paused()
def verify_values(before: Graph, after: Graph, inputs: Feed | None, work: str) -> Verdict:
    """Run both nets on `inputs`, and on seeded values for the rest.

    Blob ids must mean the same in both. `work` names the change, for the error if `before` fails.
    """
    place = Place(before.path)
    try:
        comparison = Comparison(before, after)
        first, second, third = sample_feeds(comparison.old, inputs or {})
        if how := comparison.difference(first):
            return Verdict(how)
        if how := comparison.difference(second):
            return Verdict(f"{how} in the second run")
        if comparison.unproven and (how := comparison.difference(third)):
            return Verdict(f"{how} in the third run")
    except NetruleError as problem:
        message = f"the model cannot run, so its {work} cannot be verified"
        help = "give what is missing, or go on without the run with --no-verify"
        summary = Diagnostic("cannot_verify", message, place, help)
        raise NetruleError(*problem.diagnostics, summary) from None
    if not comparison.unproven:
        return Verdict(None)
    names = ", ".join(f'"{before.blob_name(b)}"' for b in [*comparison.unproven][:_NAMES_LISTED])
    message = f"these rewritten values were empty or not finite in every run: {names}"
    help = "give --inputs on which they have values"
    return Verdict(None, [Diagnostic("not_compared", message, place, help, "warning")])


def sample_feeds(program: Program, given: Feed) -> tuple[Feed, Feed, Feed]:
    """Return the inputs of each run: the given ones, and seeded values for the rest."""
    if refused := unrunnable_ops(program):
        raise NetruleError(*refused)
    read = {blob for op in program.ops for blob in (*op.inputs, *op.captured.values())}
    lacks_weights = any(
        blob in read and blob not in program.tensors and name not in given
        for name, blob in program.weights.items()
    )
    wanted = [n for n, b in program.inputs.items() if b in read or b in program.outputs.values()]
    if lacks_weights or set(wanted) <= given.keys():
        # The run itself names any weights that are missing.
        return given, given, given
    types = {b: type_of(np.asarray(given[n])) for n, b in program.inputs.items() if n in given}
    first, second = (sample_inputs(program, seed, types) for seed in range(2))
    noise = {name: value for name, value in first.items() if _is_noise(value)}
    # So that every element takes both signs, and clipping and saturation come into play.
    wider = {name: np.asarray(value * -_WIDENING) for name, value in noise.items()}
    # For nets that take a root or a logarithm.
    positive = {name: np.asarray(np.abs(value) + 0.5) for name, value in noise.items()}
    return {**first, **given}, {**second, **wider, **given}, {**first, **positive, **given}


def _is_noise(value: Any) -> bool:
    """Seeded floats are noise, unless they are whole numbers: those state a size."""
    return bool(type_of(value).dtype and value.dtype.kind == "f" and (value % 1).any())
