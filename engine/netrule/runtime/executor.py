"""Run a schedule, segment by segment, keeping the segments of recent shapes."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from netrule.graph.program import Op, Program
from netrule.graph.tensors import Quantized
from netrule.runtime.constants import Constant
from netrule.runtime.kernels import OpFailure
from netrule.runtime.onednn.arena import Arena
from netrule.runtime.onednn.device import Device
from netrule.runtime.report import Choice
from netrule.runtime.schedule import Schedule
from netrule.runtime.segment import Context, Segment, SegmentBuilder
from netrule.runtime.steps import Values

SHAPES_KEPT = 8
"""How many sets of shapes each stretch of the net stays planned for."""


class Executor:
    """Runs one schedule. It serves one call at a time."""

    def __init__(
        self,
        schedule: Schedule,
        constants: dict[int, Constant],
        device: Device | str,
        arena: Arena | None = None,
        lends_results: bool = False,
    ) -> None:
        self.schedule, self._device = schedule, device
        memory = arena or (device if isinstance(device, str) else Arena(device))
        run_net = _NestedNets(constants, device).run
        self._context = Context(schedule, constants, memory, run_net, lends_results)
        self._segments: dict[int, tuple[list[int], OrderedDict[Hashable, Segment]]] = {}
        self._ran: list[Segment] = []
        self.seconds: dict[int, float] | None = None
        """The time of each op in the last run, by index, if it was profiled."""

    def run(self, sources: Values, profile: bool = False) -> Values:
        """Return the results. They may share memory with anything, until the next run."""
        values, count = self._context.values, len(self.schedule.ops)
        values.update(sources)
        self._ran = []
        self.seconds = defaultdict(float) if profile else None
        start = 0
        try:
            while start < count or not self._ran:
                segment = self._segment(start)
                self._ran.append(segment)
                values.update(segment.given)
                self._run_steps(segment)
                start = segment.end
            return {blob: values.get(blob) for blob in self.schedule.results}
        finally:
            values.clear()

    def choices(self) -> Iterator[tuple[Op, Choice]]:
        """Return how each op of the last run was executed."""
        choices = (choice for segment in self._ran for choice in segment.choices)
        return zip(self.schedule.ops, choices, strict=False)

    def unshared_results(self) -> set[int]:
        """Return the results of the last run whose arrays the caller may keep."""
        return {blob for segment in self._ran for blob in segment.copied_out}

    def _segment(self, start: int) -> Segment:
        context, read = self._context, self._context.values.get
        if start not in self._segments:
            live = [b for b in self.schedule.live_before(start) if b not in context.constants]
            self._segments[start] = live, OrderedDict()
        live, planned = self._segments[start]
        key = tuple([_type_key(read(blob)) for blob in live])
        segment = planned.get(key)
        if segment is None:
            segment = SegmentBuilder(context, start, {blob: read(blob) for blob in live}).build()
            planned[key] = segment
            if len(planned) > SHAPES_KEPT:
                if not isinstance(self._device, str):
                    self._device.shapes_vary = True
                planned.popitem(last=False)
        planned.move_to_end(key)
        return segment

    def _run_steps(self, segment: Segment) -> None:
        if self.seconds is None:
            for step in segment.chained:
                if status := step():
                    raise self._failure(segment.owners[segment.steps.index(step)], status)
            return
        for step, owner in zip(segment.steps, segment.owners, strict=True):
            began = perf_counter()
            if status := step():
                raise self._failure(owner, status)
            self.seconds[owner] += perf_counter() - began

    def _failure(self, index: int, status: int) -> OpFailure:
        return OpFailure(self.schedule.ops[index], f"oneDNN failed with status {status}")


class _NestedNets:
    """Runs the nets inside ops. The outer net's constants are constants there too."""

    def __init__(self, constants: Mapping[int, Constant], device: Device | str) -> None:
        self._outer, self._device = constants, device
        self._schedules: dict[Program, Schedule] = {}
        self._executors: dict[tuple[Program, tuple[Constant | None, ...]], Executor] = {}
        self._constant_of: dict[int, Constant] = {}

    def run(
        self, program: Program, scope: Mapping[str, Any], wanted: set[str] | None
    ) -> dict[str, Any]:
        if program not in self._schedules:
            results = (b for name, b in program.final.items() if wanted is None or name in wanted)
            self._schedules[program] = Schedule(program, results)
            self._constant_of = {id(c.value): c for c in self._outer.values() if c.is_loaded}
        schedule = self._schedules[program]
        sources = {blob: scope.get(program.names[blob]) for blob in schedule.sources}
        constants = tuple([self._constant_of.get(id(value)) for value in sources.values()])
        if (program, constants) not in self._executors:
            by_blob = {blob: c for blob, c in zip(sources, constants, strict=True) if c}
            self._executors[program, constants] = Executor(schedule, by_blob, self._device)
        final = self._executors[program, constants].run(sources)
        return {program.names[blob]: value for blob, value in final.items() if value is not None}


def _type_key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, Quantized):
        return Quantized, value.data.dtype, value.data.shape
    return value is None
