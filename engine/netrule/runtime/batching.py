"""Run the first ops of a net on a few samples at a time, and the rest on the whole batch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.runtime.constants import Constant
from netrule.runtime.executor import SHAPES_KEPT, Executor
from netrule.runtime.onednn.arena import Arena, aligned_bytes
from netrule.runtime.onednn.device import Device
from netrule.runtime.report import Choice
from netrule.runtime.samples import Division, divide
from netrule.runtime.schedule import Schedule
from netrule.runtime.steps import Values

_LEAST_IMAGE_BYTES = 64 << 10
_DIVISIONS_KEPT = 3
_Parts = tuple[Executor, Executor]


class BatchingExecutor(Executor):
    """The rest is run in the same way, so samples may be taken in larger groups as they shrink."""

    def __init__(
        self,
        schedule: Schedule,
        constants: dict[int, Constant],
        device: Device,
        arena: Arena | None = None,
    ) -> None:
        arena = arena or Arena(device)
        super().__init__(schedule, constants, device, arena)
        self._constants, self._onednn, self._arena = constants, device, arena
        self._divisions: dict[tuple[tuple[int, TensorType], ...], Division | None] = {}
        self._parts: dict[int, _Parts] = {}
        self._last_parts: _Parts | None = None
        self._handed: dict[int, Array] = {}

    def run(self, sources: Values, profile: bool = False) -> Values:
        self._last_parts = None
        division = self._division(sources)
        if division is None:
            return super().run(sources, profile)
        head, rest = self._last_parts = self._parts_for(division.head)
        fed = [blob for blob in head.schedule.sources if blob not in self._constants]
        seconds: list[dict[int, float]] = []
        for start in range(0, division.batch, division.samples):
            some = slice(start, start + division.samples)
            for blob, value in head.run({b: sources[b][some] for b in fed}, profile).items():
                self._room_for(blob, value, division.batch)[some] = value
            seconds.append(head.seconds or {})
        results = rest.run(sources | {b: self._handed[b] for b in head.schedule.results}, profile)
        self.seconds = None
        if profile:
            total: Counter[int] = Counter()
            for each in seconds:
                total.update(each)
            count = len(head.schedule.ops)
            self.seconds = {**total, **{count + i: t for i, t in (rest.seconds or {}).items()}}
        return results

    def choices(self) -> Iterator[tuple[Op, Choice]]:
        if self._last_parts is None:
            return super().choices()
        return (choice for part in self._last_parts for choice in part.choices())

    def unshared_results(self) -> set[int]:
        if self._last_parts is None:
            return super().unshared_results()
        return self._last_parts[1].unshared_results()

    def _division(self, sources: Values) -> Division | None:
        arrays = [(blob, a) for blob, a in sources.items() if isinstance(a, np.ndarray)]
        batch = next((len(a) for _, a in arrays if a.ndim > 2 and a.nbytes > _LEAST_IMAGE_BYTES), 1)
        if batch == 1:
            return None
        fed = tuple((blob, TensorType(array.dtype.name, array.shape)) for blob, array in arrays)
        if fed not in self._divisions:
            if len(self._divisions) == SHAPES_KEPT:
                self._divisions.clear()
            self._divisions[fed] = divide(self.schedule, self._constants, dict(fed), batch)
        return self._divisions[fed]

    def _parts_for(self, head: list[Op]) -> _Parts:
        if len(head) not in self._parts:
            if len(self._parts) == _DIVISIONS_KEPT:
                self._parts.clear()
                self._handed.clear()
            whole, made = self.schedule, {blob for op in head for blob in op.outputs}
            others = [op for op in whole.ops if made.isdisjoint(op.outputs)]
            rest = Schedule(replace(whole.program, ops=others), whole.results)
            first = Schedule(whole.program, made.intersection(rest.sources), effects=False)
            shared = self._constants, self._onednn, self._arena
            self._parts[len(head)] = (
                Executor(first, *shared, lends_results=True),
                BatchingExecutor(rest, *shared),
            )
        return self._parts[len(head)]

    def _room_for(self, blob: int, some: Array, batch: int) -> Array:
        """Return an array for the whole batch, with its axes in the order of those of `some`."""
        shape, room = (batch, *some.shape[1:]), self._handed.get(blob)
        if room is None or room.shape != shape:
            order = [0, *sorted(range(1, some.ndim), key=lambda axis: -some.strides[axis])]
            memory = aligned_bytes(batch * some[0].nbytes).view(some.dtype)
            room = memory.reshape([shape[axis] for axis in order]).transpose(*np.argsort(order))
            self._handed[blob] = room
        return room
