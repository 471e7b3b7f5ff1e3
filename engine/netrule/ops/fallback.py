"""Choose between our own kernel for an op and, for an ONNX op, `onnx.reference`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.program import Op
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import UNKNOWN, TensorType, type_of
from netrule.ops.exact_ops import is_exact_on_reference
from netrule.ops.inference import infer_op
from netrule.ops.registry import Invalid, Known, OpError, as_results, find_kernel, is_onnx

# Our kernels expect tensors, and ONNX's values may be anything.
_REFUSALS = (OpError, ValueError, TypeError, IndexError, AttributeError, OverflowError)


class Chosen(NamedTuple):
    kernel: Callable[..., Any]
    """It takes the op's inputs, then the values of `op.captured`."""
    types: tuple[TensorType, ...]
    why_reference: str | None = None
    """None if the kernel is our own."""


def has_reference(op: Op) -> bool:
    """Return whether the op is a standard ONNX op, or calls one of its model's functions."""
    if not is_onnx(op):
        return False
    node = op.args["node"]
    return bool((op.kind is not None and node.is_standard) or node.is_call)


def choose_kernel(op: Op, inputs: Sequence[Known], exact_only: bool = False) -> Chosen:
    """Return what runs an op without Caffe2's nested nets, or raise OpError if nothing can.

    With `exact_only`, the kernel raises OpError rather than trust the reference with a subtle op.
    """
    reference = _on_reference_if_exact if exact_only else _on_reference
    own, unknown = find_kernel(op.kind), (UNKNOWN,) * len(op.outputs)
    if own is None:
        if not has_reference(op):
            raise OpError("it has no kernel")
        why = "netrule has no kernel for it" if op.kind else "it calls a function of the model"
        return Chosen(reference, unknown, "it has subgraphs" if op.nets else why)
    if not is_onnx(op):
        return Chosen(own, infer_op(op, inputs))
    try:
        types = infer_op(op, inputs)
    except Invalid:
        raise
    except _REFUSALS as refusal:
        why = f"netrule's kernel refuses it: {refusal}"
        return Chosen(partial(_after_refusal, reference, str(refusal)), unknown, why)
    if types and types[0].dtype == "float16" and _may_overflow(op):
        own = partial(_in_float32, own, types)
    return Chosen(partial(_own_first, own, reference), types)


def _may_overflow(op: Op) -> bool:
    # A softmax's terms are at most 1, and ONNX defines it by steps in the input's own type.
    kind = op.kind or ""
    return builtin_signatures()[kind].cost != "free" and not kind.endswith("Softmax")


def _in_float32(own: Callable[..., Any], types: Sequence[TensorType], op: Op, *values: Any) -> Any:
    """Sums and squares soon overflow float16, so round only the results."""
    wide = (v.astype(np.float32) if type_of(v).dtype == "float16" else v for v in values)
    pairs = zip(as_results(own(op, *wide)), types, strict=False)
    return tuple(result.astype(type.dtype) for result, type in pairs)


def _own_first(own: Callable[..., Any], reference: Callable[..., Any], op: Op, *values: Any) -> Any:
    try:
        return as_results(own(op, *values))
    except Invalid:
        raise
    except _REFUSALS as refusal:
        return _after_refusal(reference, str(refusal), op, *values)


def _after_refusal(reference: Callable[..., Any], refusal: str, op: Op, *values: Any) -> Any:
    try:
        return reference(op, *values)
    except OpError as failure:
        raise OpError(f"{refusal}; and {failure}") from None


def _on_reference_if_exact(op: Op, *values: Any) -> Any:
    if not is_exact_on_reference(op):
        raise OpError("only onnx.reference can run it, and is not known to be exact for it")
    return _on_reference(op, *values)


def _on_reference(op: Op, *values: Any) -> Any:
    from netrule.ops.reference.running import run

    return run(op, values)
