"""The runner: names and arrays in, names and arrays out."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.graph.program import Program
from netrule.graph.tensors import Array, Tensor, type_of
from netrule.runtime.batching import BatchingExecutor
from netrule.runtime.constants import Constant
from netrule.runtime.executor import Executor
from netrule.runtime.feeds import Feeds
from netrule.runtime.int8_steps import on_float_steps
from netrule.runtime.kernels import OpFailure, unrunnable_ops
from netrule.runtime.onednn.device import Device
from netrule.runtime.onednn.library import Absent
from netrule.runtime.onnx_feeds import OnnxFeeds
from netrule.runtime.piecewise import PiecewiseExecutor
from netrule.runtime.report import PlanRow, plan_rows
from netrule.runtime.schedule import Schedule, reads
from netrule.runtime.steps import NotFinite, Values
from netrule.runtime.weights import Weights

Lower = Callable[[frozenset[int], frozenset[int]], Program]
"""`lower(keep, fed)` fuses ops. Blob ids stay, `keep` survives, and `fed` is not constant."""

_JOBS_KEPT = 4
_NAMES_LISTED = 20
_BRIEF_RUN_ELEMENTS = 2**22
"""A run on more input than this repays the time that a better plan takes to make."""
_NOT_FINITE = "oneDNN would hide the NaN or infinity among its inputs"


class _Job(NamedTuple):
    """How to get some blobs when some others are fed."""

    executor: Executor
    initial: Mapping[int, Constant]
    """The first value of each carried blob that is not fed."""
    notes: list[str]


class Runner:
    """Runs a program. Several threads may call it; their runs take turns."""

    def __init__(
        self,
        program: Program,
        *,
        backend: str = "auto",
        precision: str = "f32",
        threads: int | None = None,
        lower: Lower | None = None,
        piecewise: bool = False,
        once: bool = False,
    ) -> None:
        """A `piecewise` runner keeps no weights, and takes and gives large values as Tensors."""
        _check_options(backend, precision, threads)
        self.program = program
        self.notes: list[str] = []
        """What the user should know about the last run."""
        self._device: Device | str = "the NumPy backend was chosen"
        self._device_notes: list[str] = []
        if backend == "auto":
            try:
                self._device = Device(threads, precision == "bf16")
            except Absent as reason:
                self._device = str(reason)
                self._device_notes.append(f"{reason}, so every op runs on NumPy")
        if precision == "bf16":
            _check_bf16(self._device)
        self._hasty_device = None
        if once and precision == "f32" and isinstance(self._device, Device):
            self._hasty_device = Device(threads, is_hasty=True)
        self._lower, self._piecewise = lower, piecewise
        self._sources = {**program.weights, **program.inputs}
        self._blobs = {**self._sources, **program.final, **program.outputs}
        self._is_onnx = program.format == "onnx"
        self._feeds = (OnnxFeeds if self._is_onnx else Feeds)(program)
        self._weights = Weights(program)
        self._jobs: OrderedDict[Hashable, _Job] = OrderedDict()
        self._state: Values = {}
        self._last: Executor | None = None
        self._lock = threading.Lock()

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        outputs: Sequence[str] | None = None,
        *,
        profile: bool = False,
    ) -> dict[str, Array]:
        """Return the net's outputs, or the last values of the blobs that `outputs` names."""
        wanted = self.program.outputs
        if outputs is not None:
            names = [outputs] if isinstance(outputs, str) else outputs
            wanted = self._find(names, self._blobs, "unknown_output", "blob")
        results = self.run_blobs(inputs, [*wanted.values()], profile=profile)
        for name, blob in wanted.items():
            if results[blob] is None and not self._is_onnx:
                raise error("unset_output", f'the run left "{name}" unset', self.program.path)
        return {name: results[blob] for name, blob in wanted.items()}

    def run_blobs(
        self, inputs: Mapping[str, ArrayLike], blobs: Sequence[int], *, profile: bool = False
    ) -> dict[int, Any]:
        """Return the values of blobs by id. One that the run left unset is None."""
        if not isinstance(inputs, Mapping):
            help = f"the inputs are {_listed(self.program.inputs)}"
            raise error("bad_input", "inputs are given as {name: array}", self.program.path, help)
        names = [name for name in inputs if name in self._sources or not self._is_unread(name)]
        fed = self._find(names, self._sources, "unknown_input", "input or weight")
        with self._lock, np.errstate(all="ignore"), self._threads():
            given = {blob: inputs[name] for name, blob in fed.items()}
            spilled: Values = {b: value for b, value in given.items() if isinstance(value, Tensor)}
            values = self._feeds.convert_all({b: given[b] for b in given if b not in spilled})
            values |= spilled
            results = self._run_somehow(frozenset(blobs), values, profile)
            if self._piecewise:
                return results
            unshared = self._last.unshared_results() if self._last else set()
            return {b: results[b] if b in unshared else _private_copy(results[b]) for b in blobs}

    def plan(self) -> list[PlanRow]:
        """Return how each op ran in the last run, with times if that run was profiled."""
        with self._lock:
            if self._last is None:
                return []
            return plan_rows(self.program, self._last.choices(), self._last.seconds)

    def _threads(self) -> AbstractContextManager[None]:
        return nullcontext() if isinstance(self._device, str) else self._device

    def _is_unread(self, name: str) -> bool:
        """Return whether `name` is, but for a name scope, an input that the net never reads."""
        blob = self.program.inputs.get(str(name).rpartition("/")[2])
        return blob is not None and not any(blob in reads(op) for op in self.program.ops)

    def _find(
        self, names: Iterable[str], known: Mapping[str, int], id: str, what: str
    ) -> dict[str, int]:
        try:
            return {name: known[name] for name in names}
        except KeyError:
            unknown = [str(name) for name in names if name not in known]
        diagnostics = []
        for name in unknown:
            cause = "; optimize may have folded it away"
            if name in self._blobs:
                cause = ": the net computes that blob"
            elif name.startswith("arr_"):
                cause = "; name each array, as in numpy.savez(file, data=array)"
            help = suggest(name, known) or f"the inputs are {_listed(self.program.inputs)}"
            message = f'the model has no {what} named "{name}"{cause}'
            diagnostics.append(Diagnostic(id, message, Place(self.program.path), help))
        raise NetruleError(*diagnostics)

    def _run_somehow(self, wanted: frozenset[int], fed: Values, profile: bool) -> Values:
        if self._hasty_device and _elements(fed) <= _BRIEF_RUN_ELEMENTS:
            # Only a fused softmax takes a mask with infinity, so that is tried before NumPy is.
            with suppress(NotFinite):
                return self._run(wanted, fed, self._hasty_device, profile)
        with suppress(NotFinite):
            return self._run(wanted, fed, self._device, profile)
        results = self._run(wanted, fed, _NOT_FINITE, profile)
        self.notes.append(f"{_NOT_FINITE}, so this run was on NumPy")
        return results

    def _run(
        self, wanted: frozenset[int], fed: Values, device: Device | str, profile: bool
    ) -> Values:
        job = self._job(wanted, frozenset(fed), device)
        self._last, self.notes = job.executor, list(job.notes)
        sources = self._state | fed
        for blob, constant in job.initial.items():
            sources.setdefault(blob, constant.value)
        try:
            results = job.executor.run(sources, profile)
        except OpFailure as failure:
            if self._is_onnx and job.executor.schedule.program is not self.program:
                # A fused op has no fallback to onnx.reference, and its parts have.
                key = wanted, frozenset(fed), device
                fused, self._jobs[key] = self._jobs[key], self._new_job(*key, fuses=False)
                try:
                    return self._run(wanted, fed, device, profile)
                except NetruleError:
                    self._jobs[key] = fused
                    raise
            raise self._explain(failure, job, sources, fed) from failure.__cause__
        except MemoryError as cause:
            raise error(
                "out_of_memory", f"the run does not fit: {cause}", self.program.path
            ) from None
        for blob, last in self.program.carried.items():
            self._state[blob] = _private_copy(results[last])
        return results

    def _job(self, wanted: frozenset[int], fed: frozenset[int], device: Device | str) -> _Job:
        key = wanted, fed, device
        if key not in self._jobs:
            self._jobs[key] = self._new_job(wanted, fed, device)
            if len(self._jobs) > _JOBS_KEPT:
                self._jobs.popitem(last=False)
        self._jobs.move_to_end(key)
        return self._jobs[key]

    def _new_job(
        self, wanted: frozenset[int], fed: frozenset[int], device: Device | str, fuses: bool = True
    ) -> _Job:
        program = self.program
        results = wanted.union(program.carried.values())
        schedule = Schedule(program, results)
        unfed = [blob for blob in schedule.required() if blob not in fed]
        if refused := [*unrunnable_ops(program, schedule.ops), *self._missing(unfed)]:
            raise NetruleError(*refused)
        if fuses and isinstance(device, Device):
            fused = program
            if self._lower and len(program.ops) > 1 and not device.is_hasty:
                fused = self._lower(results, fed)
            schedule = Schedule(on_float_steps(fused, fed), results)
        lowered = schedule.program
        stored = [blob for blob in schedule.sources if blob not in fed and blob in lowered.tensors]
        constants = self._weights.constants(lowered, stored)
        initial = {blob: constants.pop(blob) for blob in program.carried if blob in constants}
        return _Job(self._executor(schedule, constants, device), initial, self._notes(unfed))

    def _executor(
        self, schedule: Schedule, constants: dict[int, Constant], device: Device | str
    ) -> Executor:
        if self._piecewise:
            return PiecewiseExecutor(schedule, constants, device)
        if isinstance(device, Device):
            return BatchingExecutor(schedule, constants, device)
        return Executor(schedule, constants, device)

    def _missing(self, unfed: list[int]) -> list[Diagnostic]:
        program, place = self.program, Place(self.program.path)
        absent = [b for b in unfed if b not in program.tensors and b not in self._state]
        weights = [program.names[b] for b in absent if program.names[b] in program.weights]
        diagnostics = []
        for blob in absent:
            name = program.names[blob]
            if name in program.inputs:
                expected = (
                    f", of type {program.declared[blob]}," if blob in program.declared else ""
                )
                message = f'input "{name}"{expected} was not given'
                diagnostics.append(Diagnostic("missing_input", message, place))
        if weights:
            message = f"these weights have no value: {_listed(weights, limit=None)}"
            help = "give an init net that fills them, or feed them"
            diagnostics.append(Diagnostic("missing_weights", message, place, help))
        return diagnostics

    def _notes(self, unfed: list[int]) -> list[str]:
        program, notes = self.program, list(self._device_notes)
        for blob in unfed:
            tensor, name = program.tensors.get(blob), program.names[blob]
            holds = ["the init net's placeholder"] if tensor and tensor.fill else []
            holds += ["what an earlier run left in it"] if blob in program.carried else []
            if holds and name in program.inputs and not self._is_onnx:
                notes.append(f'input "{name}" was not given, so it holds {", or ".join(holds)}')
        if untrained := [program.names[b] for b in unfed if b in self._weights.untrained]:
            notes.append(
                f"untrained weights, which the init net fills at random: {_listed(untrained)}"
            )
        return notes

    def _explain(self, failure: OpFailure, job: _Job, sources: Values, fed: Values) -> NetruleError:
        """Name the model's own op that fails, and the inputs that reach it."""
        program, schedule = self.program, job.executor.schedule
        if schedule.program is not program:
            schedule = Schedule(program, schedule.results)
            stored = [b for b in schedule.sources if b not in sources and b in program.tensors]
            try:
                Executor(schedule, self._weights.constants(program, stored), "").run(sources)
            except OpFailure as unfused:
                failure = unfused
        hints = []
        for blob in sorted(schedule.sources_of(failure.op)):
            name = program.names[blob]
            if blob in fed:
                hints.append(f'input "{name}" is {type_of(fed[blob])}')
                if blob in program.declared:
                    hints[-1] += f", and the model declares {program.declared[blob]}"
            elif name in program.inputs and not self._is_onnx:
                hints.append(f'input "{name}" was not given')
        return error("op_failed", str(failure), program.path, "; ".join(hints[:_NAMES_LISTED]))


def _check_options(backend: str, precision: str, threads: int | None) -> None:
    if backend not in ("auto", "numpy"):
        raise error("bad_option", f'the backend must be "auto" or "numpy", not "{backend}"')
    if precision not in ("f32", "bf16"):
        raise error("bad_option", f'the precision must be "f32" or "bf16", not "{precision}"')
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise error("bad_option", f"threads must be a whole number from 1 to 1024, not {threads!r}")


def _check_bf16(device: Device | str) -> None:
    if isinstance(device, str) or not device.has_bf16:
        cause = device if isinstance(device, str) else "this processor lacks AVX-512 BF16"
        raise error("bad_option", f'the precision "bf16" is not available: {cause}')


def _elements(values: Values) -> int:
    return sum(value.size for value in values.values() if isinstance(value, np.ndarray))


def _private_copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value
    return value.copy() if isinstance(value, np.ndarray) else deepcopy(value)


def _listed(names: Iterable[str], limit: int | None = _NAMES_LISTED) -> str:
    quoted = [f'"{name}"' for name in names]
    rest = len(quoted) - len(quoted[:limit])
    return (", ".join(quoted[:limit]) or "none") + (f" and {rest} more" if rest else "")
