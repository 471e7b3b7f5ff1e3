"""The steps that call NumPy kernels. A step reads and writes a shared table of values by blob."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from netrule.errors import NetruleError
from netrule.graph.program import Op
from netrule.ops.registry import OpError
from netrule.runtime.kernels import Kernel, OpFailure
from netrule.runtime.schedule import reads

Values = dict[int, Any]
"""A blob that an op left unset is None or absent."""

Step = Callable[[], int | None]
"""Returns oneDNN's status, if it called oneDNN: anything but 0 is a failure."""

RunNet = Callable[..., dict[str, Any]]
"""`run_net(net, scope, wanted)` gives the final values of the names `wanted`, or of all."""


class Chore(partial[None]):
    """A step that moves no data, and so may wait until the jobs around it are done."""


class NotFinite(Exception):
    """NaN or infinity was about to enter oneDNN, whose Relu and MaxPool would hide it."""


def call_kernel(kernel: Kernel, op: Op, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Return the kernel's results, with NumPy's scalars as 0-d arrays."""
    try:
        results = kernel(op, *inputs)
    except NetruleError, NotFinite:
        raise
    except (OpError, OpFailure) as problem:
        raise OpFailure(op, problem) from None
    except Exception as problem:
        raise OpFailure(op, f"{type(problem).__name__}: {problem}") from problem
    if type(results) is np.ndarray:
        return (results,)
    several = results if isinstance(results, tuple | list) else (results,)
    return tuple(np.asarray(r) if isinstance(r, np.generic) else r for r in several)


def kernel_step(kernel: Kernel, op: Op, values: Values, dead: Sequence[int]) -> Step:
    """Return a step that runs `op`, then drops the values that are `dead`."""
    inputs, outputs, read = reads(op), op.outputs, values.get

    def step() -> None:
        values.update(zip(outputs, call_kernel(kernel, op, [*map(read, inputs)]), strict=False))
        for blob in dead:
            values.pop(blob, None)

    return step


def control_step(kernel: Kernel, op: Op, values: Values, run_net: RunNet, lent: set[int]) -> Step:
    """Return a step that runs an op with nested nets. The buffers of `lent` will be reused."""

    def step() -> None:
        scope = {
            name: deepcopy(value) if blob in lent else value
            for name, blob in op.captured.items()
            if (value := values.get(blob)) is not None
        }
        (results,) = call_kernel(kernel, op, (scope, run_net))
        values.update({blob: results.get(name) for name, blob in op.exported.items()})

    return step


def drop_step(values: Values, dead: Sequence[int]) -> Step:
    def step() -> None:
        for blob in dead:
            values.pop(blob, None)

    return Chore(step)
