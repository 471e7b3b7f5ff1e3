"""Bind a stretch of ops to kernels, for given input types.

A segment ends after an op whose result has a shape that only running it reveals. So within one,
every shape is known and checked before anything runs. Most nets are a single segment.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import UNKNOWN, TensorType, type_of
from netrule.ops.fallback import Chosen, choose_kernel, has_reference
from netrule.ops.inference import infer_op
from netrule.ops.registry import Known, OpError, find_kernel, is_onnx
from netrule.ops.small_values import measures
from netrule.runtime.constants import Constant, is_concrete
from netrule.runtime.joins import Slot, slots_of
from netrule.runtime.kernels import Kernel, OpFailure, kernel_for
from netrule.runtime.native.copying import copy
from netrule.runtime.native.jobs import chained
from netrule.runtime.onednn.arena import Arena
from netrule.runtime.onednn.bind import bind
from netrule.runtime.onednn.stage import Stage
from netrule.runtime.report import Choice
from netrule.runtime.schedule import Schedule, purity, reads, writes
from netrule.runtime.steps import (
    RunNet,
    Step,
    Values,
    call_kernel,
    control_step,
    drop_step,
    kernel_step,
)

COMPUTED_ONCE = Choice("numpy", reason="its result is constant, and is computed once")


@dataclass(eq=False)
class Segment:
    end: int
    """The index of the first op after it."""
    steps: list[Step] = field(default_factory=list)
    chained: list[Step] = field(default_factory=list)
    """The same work in fewer steps, for a run that is not profiled."""
    owners: list[int] = field(default_factory=list)
    """For each step, the index of the op that it serves."""
    choices: list[Choice] = field(default_factory=list)
    given: Values = field(default_factory=dict)
    """The constants that NumPy kernels or later segments read."""
    copied_out: set[int] = field(default_factory=set)
    """The results that get new arrays, which no op reads."""
    memory: object = None
    """Keeps alive what oneDNN's steps point at."""


@dataclass(frozen=True, eq=False)
class Context:
    """What the segments of one schedule share."""

    schedule: Schedule
    constants: dict[int, Constant]
    """The blobs whose values do not depend on the inputs. Planning adds those that it computes."""
    arena: Arena | str
    """oneDNN's memory, or the reason that oneDNN is not in use."""
    run_net: RunNet
    lends_results: bool = False
    """Whether results stay where they are made, which is good until the arena's next use."""
    values: Values = field(default_factory=dict)


class SegmentBuilder:
    def __init__(self, context: Context, start: int, live: Mapping[int, Any]) -> None:
        self.context, self.schedule, self.values = context, context.schedule, context.values
        self.segment = Segment(start)
        self.types = {blob: type_of(value) for blob, value in live.items() if value is not None}
        self.constants = ChainMap[int, Constant]({}, context.constants)
        self.stage = None
        if isinstance(context.arena, Arena):
            tables = self.values, self.segment.steps, self.types, self.constants
            self.stage = Stage(context.arena, *tables, lambda blob: self._slots.get(blob), copy)
            self.stage.expect_orders_of(live)

    def build(self) -> Segment:
        segment, schedule = self.segment, self.schedule
        is_static = True
        while is_static and segment.end < len(schedule.ops):
            op = schedule.ops[segment.end]
            segment.choices.append(self._add(op, schedule.unread_after(segment.end)))
            segment.owners += [segment.end] * (len(segment.steps) - len(segment.owners))
            segment.end += 1
            is_static = all(
                blob in self.constants or is_concrete(self.types.get(blob, UNKNOWN))
                for blob in writes(op)
                if blob in schedule.last_read
            )
        self._hand_on()
        segment.owners += [segment.end - 1] * (len(segment.steps) - len(segment.owners))
        segment.chained = list(chained(segment.steps))
        return segment

    @cached_property
    def _slots(self) -> dict[int, Slot]:
        """The places of blobs in later Concats, as far ahead as shapes are known."""
        ops, slots = self.schedule.ops[self.segment.end :], dict[int, Slot]()
        while ops and ops[-1].kind != "Concat":
            ops.pop()
        types = defaultdict(lambda: UNKNOWN, self.types)
        for op in ops:
            known = [
                self._known(op, b) if b in self.constants else Known(*types[b]) for b in op.inputs
            ]
            try:
                types.update(zip(op.outputs, infer_op(op, known), strict=True))
            except OpError:
                break
            if op.kind == "Concat":
                slots |= {b: slot for b, slot in slots_of(op, types).items() if b not in slots}
        return slots

    def _add(self, op: Op, unread: set[int]) -> Choice:
        dead = unread - self.schedule.results
        kernel, results, why_reference = self._choose(op)
        self.types.update(dict.fromkeys(writes(op), UNKNOWN))
        self.types.update(zip(op.outputs, results, strict=False))
        if self._fold(kernel, op):
            choice = COMPUTED_ONCE
        elif why_reference:
            choice = Choice("numpy")
        elif self.stage:
            choice = bind(self.stage, op, dead)
        else:
            choice = Choice("numpy", reason=str(self.context.arena))
        # A constant is put in the table once per run, so it stays there.
        dropped = tuple(blob for blob in dead if blob not in self.constants)
        if choice.backend == "numpy" and choice is not COMPUTED_ONCE:
            self._add_numpy(kernel, op, dropped)
        elif in_table := [b for b in dropped if not (self.stage and self.stage.holds(b))]:
            self.segment.steps.append(drop_step(self.values, in_table))
        self._give(unread - dead)
        if self.stage and self.context.lends_results:
            self.stage.release(dead)
        elif self.stage:
            self.segment.copied_out.update(filter(self.stage.holds, unread - dead))
            self.stage.copy_out(unread - dead, as_plain=True)
            self.stage.release(unread)
        return Choice("onnx.reference", reason=why_reference) if why_reference else choice

    def _choose(self, op: Op) -> Chosen:
        known = [] if op.nets else [self._known(op, blob) for blob in op.inputs]
        if not has_reference(op) and (op.nets or find_kernel(op.kind) is None):
            kernel = kernel_for(op)
            assert kernel is not None
            return Chosen(kernel, ())
        try:
            return choose_kernel(op, known)
        except OpError as problem:
            raise OpFailure(op, problem) from None

    def _known(self, op: Op, blob: int) -> Known:
        constant = self.constants.get(blob)
        if constant:
            return constant.known
        if is_onnx(op):
            # An empty optional is None, as an unset blob is.
            self.types.setdefault(blob, UNKNOWN)
        if blob not in self.types:
            raise OpFailure(op, f'it reads "{self.schedule.program.names[blob]}", which is unset')
        return Known(*self.types[blob])

    def _fold(self, kernel: Kernel, op: Op) -> bool:
        """Compute `op` now, if it gives the same in every run of this segment."""
        shared = self.context.constants
        if op.nets or purity(op) != "pure":
            return False
        if any(blob in shared for blob in op.outputs):
            return True
        if all(blob in self.constants for blob in op.inputs):
            inputs = [self.constants[blob].read() for blob in op.inputs]
        elif measures(op) and is_concrete(self.types[op.inputs[0]]):
            inputs = [_stand_in(self.types[op.inputs[0]])]
        else:
            return False
        table = shared if all(blob in shared for blob in op.inputs) else self.constants
        for blob, value in zip(op.outputs, call_kernel(kernel, op, inputs), strict=False):
            if value is not None:
                table[blob] = Constant.holding(value)
        return True

    def _add_numpy(self, kernel: Kernel, op: Op, dropped: tuple[int, ...]) -> None:
        steps = self.segment.steps
        self._give(reads(op))
        lent = self.stage.lend(reads(op)) if self.stage else set()
        if op.nets and not is_onnx(op):
            run_net = partial(self.context.run_net, wanted=self._lasting_names(op, dropped))
            steps.append(control_step(kernel, op, self.values, run_net, lent))
            steps.append(drop_step(self.values, dropped))
            if self.stage:
                self.stage.restate_threads()
        else:
            steps.append(kernel_step(kernel, op, self.values, dropped))
            if self.stage and lent:
                self.stage.detach(op.outputs, min(lent))

    def _lasting_names(self, op: Op, dropped: tuple[int, ...]) -> set[str] | None:
        """Return the names that are read after one of the op's nets has run, if we can tell."""
        if builtin_signatures()[op.kind or ""].scope != "shared":
            return None
        names = {name for name, blob in op.exported.items() if blob not in dropped}
        names.update(self.schedule.program.names[blob] for blob in op.inputs)
        return names.union(*(net.inputs for net in op.nets.values()))

    def _give(self, blobs: Iterable[int]) -> None:
        constants = self.constants
        self.segment.given.update({b: constants[b].value for b in blobs if b in constants})

    def _hand_on(self) -> None:
        """Put what later segments read in the table of values."""
        live = self.schedule.live_before(self.segment.end)
        self._give(blob for blob in live if blob not in self.context.constants)
        if self.segment.end == len(self.schedule.ops):
            self._give(self.schedule.results)
        if self.stage:
            self.stage.copy_out(live)
            if self.context.lends_results and self.segment.end == len(self.schedule.ops):
                self.stage.lend(self.schedule.results)
            elif self.context.lends_results:
                self.stage.copy_out(self.schedule.results)
            self.segment.memory = self.stage.finish()


def _stand_in(type: TensorType) -> Any:
    shape: Any = type.shape
    return np.broadcast_to(np.float32(0), shape)
