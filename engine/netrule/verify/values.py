"""Run a net before and after rewriting, and compare every rewritten value that survives.

After a rewritten op, the run goes on from the original net's value. So rounding does not pile up or
flip a later ArgMax, the tolerance can be tight, and the first difference is at the op that made it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np

from netrule.errors import NetruleError
from netrule.graph.columns import NONE, mask, roots
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.program import Op, Program
from netrule.graph.spill import loaded
from netrule.graph.tensors import Array, Tensor, type_of
from netrule.graph.to_program import to_program
from netrule.runtime import Runner, unrunnable_ops
from netrule.verify.differences import difference, is_void

MOST_BYTES_LOADED = 128 << 20
"""A net with more weights than this runs a few ops at a time."""


class Comparison:
    """Two nets whose blob ids mean the same."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self._before, self._after = before, after
        self._rewritten, replaced = _changes(before, after)
        self.old = old = _seeded(to_program(before))
        ends = [*old.outputs.values(), *old.carried.values()]
        pairs = [(b, b) for b in (*self._rewritten, *ends) if after.blobs.alive[b]] + replaced
        self._pairs = sorted(dict.fromkeys(pairs), key=lambda pair: before.flow.written_at[pair[0]])
        self.unproven = dict.fromkeys([*self._rewritten, *(blob for blob, _ in replaced)])
        """The rewritten blobs that have had no finite element yet, so agreeing proves nothing."""
        self._second: tuple[Program, dict[int, int], Runner] | None = None

    @cached_property
    def _reference(self) -> Runner:
        return numpy_runner(self.old)

    def _second_net(self, expected: Mapping[int, Any]) -> tuple[Program, dict[int, int], Runner]:
        new, producer = _seeded(to_program(self._after)), self._after.flow.producer
        if refused := unrunnable_ops(new):
            raise NetruleError(*refused)
        plain = (b for b in self._rewritten if isinstance(expected[b], np.ndarray | Tensor))
        new, forced = _restarted(new, [b for b in plain if producer[b] != NONE], expected)
        return new, forced, numpy_runner(new)

    def difference(self, feed: Mapping[str, Any]) -> str | None:
        """Run both, and say where the new net first departs. An error in the old one is raised."""
        before, pairs = self._before, self._pairs
        expected = self._reference.run_blobs(feed, [blob for blob, _ in pairs])
        new, forced, runner = self._second = self._second or self._second_net(expected)
        fed = {n: value for n, value in feed.items() if n in new.inputs or n in new.weights}
        fed |= {new.names[blob]: expected[blob] for blob in forced}
        try:
            actual = runner.run_blobs(fed, [forced.get(blob, blob) for _, blob in pairs])
        except NetruleError as problem:
            return f"the rewritten net does not run: {problem.diagnostics[0].message}"
        for old_blob, new_blob in pairs:
            was, now = map(loaded, (expected[old_blob], actual[forced.get(new_blob, new_blob)]))
            if how := difference(was, now):
                writer = before.flow.producer[old_blob]
                origin = "" if writer == NONE else f", from {before.describe_op(writer)},"
                return f'"{before.blob_name(old_blob)}"{origin} {how}'
            if old_blob in self.unproven and not is_void(was):
                del self.unproven[old_blob]
        return None


def numpy_runner(program: Program) -> Runner:
    held = (value for op in program.ops for value in op.args.values() if isinstance(value, Tensor))
    size = sum(tensor.type.bytes or 0 for tensor in (*program.tensors.values(), *held))
    return Runner(program, backend="numpy", piecewise=size > MOST_BYTES_LOADED)


def _changes(before: Graph, after: Graph) -> tuple[list[int], list[tuple[int, int]]]:
    """Return the old blobs that are now computed otherwise, and those that others replace."""
    count, old_ops = len(before.blobs), len(before.ops)
    kept = before.edges.take(after.ops.alive[before.edges.op])
    rewired = mask(
        len(after.ops) + 1, kept.op[kept.blob != after.edges.blob[after.edges.op < old_ops]]
    )
    rewired[old_ops:] = True
    was_computed = before.blobs.alive & (before.blobs.role == Role.ACTIVATION)
    was_computed &= (before.blobs.net == MAIN_NET) & ~_is_unused(before)
    changed = was_computed & after.blobs.alive[:count] & rewired[after.flow.producer[:count]]
    became = roots(
        np.where(after.blobs.became == NONE, np.arange(len(after.blobs)), after.blobs.became)
    )[:count]
    gone = np.flatnonzero(was_computed & ~after.blobs.alive[:count] & after.blobs.alive[became])
    return np.flatnonzero(changed).tolist(), list(
        zip(gone.tolist(), became[gone].tolist(), strict=True)
    )


def _is_unused(graph: Graph) -> Array:
    result: Array = (graph.flow.read_count == 0) & ~graph.flow.is_output
    return result


def _restarted(
    program: Program, blobs: Iterable[int], values: Mapping[int, Array]
) -> tuple[Program, dict[int, int]]:
    """Make `blobs` fed inputs. Return the program, and the blob that each one's op now writes."""
    moved = dict(zip(blobs, count(len(program.names))))
    names = [*program.names, *(program.names[blob] for blob in moved)]
    for blob in moved:
        names[blob] = f"\0{blob}"
    ops = [
        op._replace(outputs=tuple(moved.get(blob, blob) for blob in op.outputs))
        for op in program.ops
    ]
    return replace(
        program,
        ops=ops,
        names=names,
        inputs={**program.inputs, **{names[blob]: blob for blob in moved}},
        declared={
            **program.declared,
            **{blob: type_of(loaded(values[blob]))._replace(shape=None) for blob in moved},
        },
    ), moved


def _seeded(program: Program) -> Program:
    """Give every op a seed, so that random ones agree between the two nets."""

    def seeded(op: Op) -> Op:
        nets = {name: _seeded(net) for name, net in op.nets.items()}
        return op._replace(seed=op.outputs[0] if op.outputs else 0, nets=nets)

    init = program.init
    return replace(
        program, ops=[*map(seeded, program.ops)], init=init and cache(lambda: _seeded(init()))
    )
