"""The `evaluate` action: run an op on its constant inputs while rewriting."""

from __future__ import annotations

from typing import Any

import numpy as np

from netrule.graph.graph import Graph
from netrule.graph.program import Op
from netrule.graph.tensors import type_of
from netrule.language.tensor_functions import MAX_ELEMENTS


class NoValue(Exception):
    """An op cannot be run ahead of time. The message says why."""


def evaluate(graph: Graph, row: int) -> dict[int, Any]:
    """Return the value of each output of an op that something needs."""
    from netrule.ops.exact_ops import why_runtimes_differ
    from netrule.ops.fallback import choose_kernel
    from netrule.ops.registry import Known, OpError

    flow, settings = graph.flow, graph.settings[graph.ops.settings[row]]
    inputs, outputs = flow.inputs[row], flow.outputs[row]
    if not flow.is_pure[row]:
        raise NoValue("is not pure")
    if not flow.is_constant[list(inputs)].all():
        raise NoValue("has an input that is no constant")
    tensors = graph.blobs.tensor[list(inputs)]
    op = Op(0, settings.type, settings.kind, settings.args, inputs, outputs)
    known = [Known(t.type.dtype, t.type.shape, t.load) for t in tensors]
    try:
        kernel, types, _ = choose_kernel(op, known, exact_only=True)
        sizes = (type.elements or 0 for type in (*types, *(tensor.type for tensor in tensors)))
        if sum(sizes) > MAX_ELEMENTS:
            raise NoValue(f"works on more than {MAX_ELEMENTS:,} elements")
        with np.errstate(all="ignore"):
            results = kernel(op, *(tensor.load() for tensor in tensors))
    except OpError as problem:
        raise NoValue(f"fails: {problem}") from None
    values = dict(zip(outputs, results if isinstance(results, tuple) else [results], strict=False))
    needed = [blob for blob in outputs if flow.read_count[blob] or flow.is_output[blob]]
    if any(type_of(values.get(blob)).dtype is None for blob in needed):
        raise NoValue("gives something that is no tensor")
    if why := why_runtimes_differ(op, known, [type_of(value).dtype for value in values.values()]):
        raise NoValue(why)
    return {blob: values[blob] for blob in needed}
