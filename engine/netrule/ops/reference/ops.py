"""Replacements for those ops of `onnx.reference` that depart from ONNX's specification.

The evaluator finds each one by the name of its class.
"""

from typing import Any

import numpy as np
from onnx import helper
from onnx.reference.op_run import OpRun

from netrule.graph.tensors import Array
from netrule.ops.families.control import MAX_ITERATIONS


class StandardOp(OpRun):  # type: ignore[misc]
    op_domain = ""


class _WithCaptures(StandardOp):
    def need_context(self) -> bool:
        return True

    def call(self, body: Any, values: list[Any], outer: dict[str, Any], linked: Any) -> list[Any]:
        feeds = outer | dict(zip(body.input_names, values, strict=True))
        return list(body.run(None, feeds, attributes=linked))


class Loop(_WithCaptures):
    """The original runs no iteration without a condition, and stacks only vectors rightly."""

    def _run(self, limit: Any = None, condition: Any = None, *state: Any, **given: Any) -> Any:
        body, carried, count = given["body"], list(state), 0
        goes_on = np.array(True) if condition is None else condition
        scans: list[list[Array]] = [[] for _ in body.output_names[1 + len(state) :]]
        while goes_on and (limit is None or count < limit):
            if limit is None and count == MAX_ITERATIONS:
                raise ValueError(f"the loop has not ended after {MAX_ITERATIONS:,} iterations")
            values = [np.array(count, np.int64), goes_on, *carried]
            goes_on, *results = self.call(body, values, given["context"], given.get("attributes"))
            carried, count = results[: len(state)], count + 1
            for scan, value in zip(scans, results[len(state) :], strict=True):
                scan.append(value)
        types = body.output_types[1 + len(state) :]
        return *carried, *map(_stacked, scans, types, strict=False)


def _stacked(values: list[Array], type: Any) -> Array:
    if values:
        return np.stack(values)
    shape = [dim.dim_value for dim in type.tensor_type.shape.dim]
    return np.empty((0, *shape), helper.tensor_dtype_to_np_dtype(type.tensor_type.elem_type or 1))


class SequenceMap(_WithCaptures):
    """The original sees no outer names, and takes at most two sequences."""

    def _run(self, *inputs: Any, **given: Any) -> Any:
        body, count = given["body"], len(inputs[0])
        rows = zip(*(x if isinstance(x, list) else [x] * count for x in inputs), strict=True)
        results = [self.call(body, [*r], given["context"], given.get("attributes")) for r in rows]
        return tuple([row[i] for row in results] for i in range(len(body.output_names)))


class Optional(StandardOp):
    """The original wraps its input in a list, which the ops that read optionals do not expect."""

    def run(self, x: Any = None, *rest: Any, **given: Any) -> Any:
        return (x,)

    _run = run


class LRN(StandardOp):
    """Takes any rank, and a window of any size."""

    def _run(self, x: Array, alpha: float, beta: float, bias: float, size: int) -> Any:
        squares = np.square(x.astype(np.float64))
        sums = np.empty_like(squares)
        for channel in range(x.shape[1]):
            first = max(channel - (size - 1) // 2, 0)
            sums[:, channel] = squares[:, first : channel + size // 2 + 1].sum(1)
        return ((x / (bias + alpha / size * sums) ** beta).astype(x.dtype),)
