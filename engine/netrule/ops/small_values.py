"""Follow the values of small tensors through a net, since shapes may be computed from them."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from netrule.errors import NetruleError
from netrule.graph.program import Op
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import Array, TensorType
from netrule.ops.dims import INDICES, NUMBERS, concrete
from netrule.ops.registry import Known, OpError, as_results, find_kernel

SOURCE_KINDS = frozenset({"Shape", "ShapeSlice"})
"""The measuring kinds whose values may hold symbols."""

_MAX_ELEMENTS = 64
# These only move the elements of some inputs, so their kernels can move symbols too.
_MOVED_INPUTS = dict.fromkeys(
    {"Copy", "ExpandDims", "FlattenToVec", "Gather", "Reshape", "Slice", "Squeeze"}
    | {"LiteralReshape", "StridedSlice", "Take"},
    slice(1),
) | {"Concat": slice(None)}


@lru_cache(1 << 12)
def is_small(type: TensorType) -> bool:
    shape = concrete(type.shape)
    return type.dtype in NUMBERS and shape is not None and math.prod(shape) <= _MAX_ELEMENTS


def measures(op: Op) -> bool:
    """Whether an op's result follows from the shape of its input."""
    signature = builtin_signatures().get(op.kind or "")
    return bool(signature and signature.measures)


def propagate(
    op: Op, inputs: Sequence[Known], results: Sequence[TensorType]
) -> Iterator[tuple[int, Known]]:
    """Yield the outputs whose values follow, in whole or in part, from those of the inputs."""
    if results and is_small(results[0]):
        try:
            values = _evaluate(op, inputs)
        except OpError, NetruleError, ValueError, IndexError:
            return
        for blob, type, value in zip(op.outputs, results, values, strict=False):
            if is_small(type):
                yield blob, _holding(type, value)


def _evaluate(op: Op, inputs: Sequence[Known]) -> tuple[Array, ...]:
    if op.kind in SOURCE_KINDS:
        shape = inputs[0].shape
        if shape is None:
            return ()
        if op.kind == "ShapeSlice":
            return (np.array(shape[op.args["start"] : op.args["end"]], object),)
        return (np.array([shape[axis] for axis in op.args["axes"]] or shape, object),)
    kernel, signature = find_kernel(op.kind), builtin_signatures().get(op.kind or "")
    if not kernel or not signature or signature.purity != "pure" or signature.random_if:
        return ()
    moved = range(len(inputs))[_MOVED_INPUTS.get(signature.kind, slice(0))]
    if any(x.value is None and index not in moved for index, x in enumerate(inputs)):
        return ()
    with np.errstate(all="ignore"):
        return as_results(kernel(op, *(x.value() if x.value else x.sizes for x in inputs)))


def _holding(type: TensorType, value: Array) -> Known:
    if value.dtype == object and concrete(value.ravel().tolist()) is None:
        assert type.dtype in INDICES
        return Known(*type, sizes=value)
    exact = value.astype(type.dtype)
    return Known(*type, lambda: exact)
