"""Run a schedule on NumPy a few ops at a time, so that its weights are never all in memory."""

from collections.abc import Iterator
from dataclasses import replace

from netrule.graph.spill import kept, loaded
from netrule.graph.tensors import Tensor
from netrule.runtime.constants import Constant
from netrule.runtime.executor import Executor
from netrule.runtime.onednn.device import Device
from netrule.runtime.schedule import Schedule, reads, writes
from netrule.runtime.steps import Values

PIECE_BYTES = 32 << 20
"""A piece ends once its ops read this much from files."""
_PIECE_OPS = 64


class PiecewiseExecutor(Executor):
    """Plans each piece anew in every run. A source or a result may be a spilled Tensor."""

    def __init__(
        self, schedule: Schedule, constants: dict[int, Constant], device: Device | str
    ) -> None:
        super().__init__(schedule, {}, device)
        self._stored, self._device = constants, device

    def run(self, sources: Values, profile: bool = False) -> Values:
        whole = self.schedule
        values = {b: Tensor(c.type, c.read) for b, c in self._stored.items()} | sources
        for start, end in self._pieces(values):
            ops = whole.ops[start:end]
            touched = {blob for op in ops for blob in (*reads(op), *writes(op))}
            dead = {b for b in touched if whole.last_read.get(b, 0) < end} - whole.results
            results = {blob for op in ops for blob in writes(op)} - dead
            piece = Schedule(replace(whole.program, ops=ops), results)
            given = {blob: loaded(values.get(blob)) for blob in piece.sources}
            constants = {b: Constant.holding(given.pop(b)) for b in [*given] if b in self._stored}
            made = Executor(piece, constants, self._device).run(given)
            values |= {blob: kept(value) for blob, value in made.items()}
            del given, constants, made
            for blob in dead:
                values.pop(blob, None)
        return {blob: values.get(blob) for blob in whole.results}

    def _pieces(self, values: Values) -> Iterator[tuple[int, int]]:
        start = size = 0
        for end, op in enumerate(self.schedule.ops, 1):
            used = (*map(values.get, reads(op)), *op.args.values())
            size += sum(value.type.bytes or 0 for value in used if isinstance(value, Tensor))
            if size >= PIECE_BYTES or end - start == _PIECE_OPS or end == len(self.schedule.ops):
                yield start, end
                start, size = end, 0
