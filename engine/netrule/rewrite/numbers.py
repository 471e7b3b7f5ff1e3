"""Give each number that a rule wrote as an op's input the element type that the op needs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netrule.errors import error
from netrule.graph.graph import Graph
from netrule.graph.program import Op
from netrule.graph.settings import Unspellable
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType
from netrule.language.compiled import CompiledRewrite
from netrule.ops.inference import infer_op
from netrule.ops.registry import Known, OpError
from netrule.ops.summary import blob_types
from netrule.rewrite.evaluation import op_at


def with_fitting_numbers(
    before: Graph, graph: Graph, numbers: Mapping[int, float], rule: CompiledRewrite
) -> Graph:
    """Return `graph`, to which `rule` has added ops, with some of the weights `numbers` retyped.

    Where an op cannot take them as written, they get the type of one of its other inputs.
    """
    tensors = graph.blobs.tensor.copy()
    # As in verification, a value that nothing gives a type is taken for a float.
    types = {b: TensorType(t.dtype or "float32", t.shape) for b, t in enumerate(blob_types(before))}
    for row in range(len(before.ops), len(graph.ops)):
        op = op_at(graph, row)
        inputs = {
            blob: Known(*tensors[blob].type)._replace(value=tensors[blob].load)
            if graph.flow.is_constant[blob]
            else Known(*types.get(blob, UNKNOWN))
            for blob in op.inputs
        }
        own = [blob for blob in inputs if blob in numbers]
        others = [x.dtype for blob, x in inputs.items() if blob not in own and x.dtype]
        results = _result_types(op, inputs)
        for dtype in others if own and results is None else ():
            retyped = {blob: Known(dtype, inputs[blob].shape) for blob in own}
            if results := _result_types(op, inputs | retyped):
                for blob in own:
                    tensors[blob] = _cast(numbers[blob], dtype, graph, rule)
                break
        for blob, type in zip(op.outputs, results or (), strict=False):
            types.setdefault(blob, type)
    return replace(graph, blobs=replace(graph.blobs, tensor=tensors))


def _result_types(op: Op, inputs: Mapping[int, Known]) -> tuple[TensorType, ...] | None:
    try:
        return infer_op(op, [inputs[blob] for blob in op.inputs])
    except OpError:
        return None


def _cast(number: float, dtype: str, graph: Graph, rule: CompiledRewrite) -> Tensor:
    value = np.asarray(number)
    try:
        with np.errstate(all="ignore"):
            cast = value.astype(dtype)
        if not (np.isfinite(cast) if cast.dtype.kind == "f" else cast == value):
            raise Unspellable("it would have another value")
        graph.dialect.check_storable(cast)
    except (Unspellable, TypeError) as reason:
        message = f"{rule.name} needs the number {value} as {dtype}, but {reason}"
        help = "limit the rule to the types that it suits, with a condition on dtype"
        raise error("bad_rewrite", message, rule.declaration.place, help) from None
    return Tensor.holding(cast)
