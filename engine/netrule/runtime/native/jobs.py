"""Kernels with their arguments, and the steps that run them."""

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import c_uint, c_void_p
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from netrule.runtime.native.compiler import Kernel, compiled
from netrule.runtime.native.kernels import team
from netrule.runtime.onednn.arena import View, aligned_bytes
from netrule.runtime.onednn.device import Device
from netrule.runtime.steps import Chore, Step

_CALL = ctypes.CFUNCTYPE(None, c_void_p)
_CALL_ON_TEAM = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)


class Record:
    """A kernel's address and fields, in memory. It keeps alive what they point at."""

    def __init__(self, kernel: Kernel, **fields: Any) -> None:
        """A field is a number, or an array, a Record or a View, which stand for their addresses."""
        self.words = np.zeros(1 + len(kernel.fields), np.int64)
        self.words[0] = kernel.address
        self.address: int = self.words.ctypes.data
        self._fields = fields
        for index, name in enumerate(kernel.fields, 1):
            value = fields[name]
            if isinstance(value, View) and value.buffer.own is not None:
                self.words[index] = value.buffer.own.ctypes.data + value.offset
            elif isinstance(value, View):
                value.buffer.pointers.append((self.words[index : index + 1], value.offset))
            elif isinstance(value, np.ndarray):
                assert value.flags.c_contiguous
                self.words[index] = value.ctypes.data
            elif isinstance(value, float):
                self.words[index] = np.float32(value).view(np.int32)
            else:
                self.words[index] = value.address if isinstance(value, Record) else value


class Job:
    """A step that calls a kernel with each item's number, and that of the thread."""

    def __init__(self, device: Device, record: Record, items: int, threads: int) -> None:
        self.device, self.record, self.items = device, record, items
        self.threads = min(threads, items)

    @cached_property
    def _alone(self) -> Step:
        return _chain_step([self])

    def __call__(self) -> None:
        self._alone()


def chained(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the steps, with each run of jobs as one, so that threads start once for them all."""
    for can_join, group in groupby(steps, lambda step: isinstance(step, Job | Chore)):
        run = list(group)
        if can_join and (jobs := [step for step in run if isinstance(step, Job)]):
            yield _chain_step(jobs)
        yield from (step for step in run if not isinstance(step, Job))


def _chain_step(jobs: Sequence[Job]) -> Step:
    device = jobs[0].device
    # OpenMP ends the threads that a smaller team leaves over, so a team is all of them or one.
    threads = device.threads if any(job.threads > 1 for job in jobs) else 1
    starts = np.cumsum([0, *(job.threads + 1 for job in jobs)]) * team.COUNTER_BYTES
    counters = aligned_bytes(starts[-1])
    rows = [
        (job.record.address, job.items, job.threads, counters.ctypes.data + start)
        for job, start in zip(jobs, starts, strict=False)
    ]
    kernel = compiled(team.work)
    record = Record(
        kernel,
        jobs=np.array(rows, np.int64),
        job_count=len(jobs),
        threads=threads,
        thread_number=_address(device.library.omp_get_thread_num),
        yield_processor=_address(device.library.sched_yield),
        owners=[job.record for job in jobs],
    )
    alone, on_team = _CALL(kernel.address), _CALL_ON_TEAM(_address(device.library.GOMP_parallel))

    def step() -> None:
        counters.fill(0)
        if threads == 1:
            alone(record.address)
        else:
            on_team(kernel.address, record.address, threads, 0)

    return step


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
