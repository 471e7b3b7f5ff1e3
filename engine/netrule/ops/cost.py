"""How much arithmetic an op does.

The convention: a multiply-add is two operations. Products and convolutions count their
multiply-adds and their bias; pooling counts one operation per element of each window, and a
reduction one per input element. Any other arithmetic op counts one per element of its first result,
for each input beyond the first if it combines many. Ops that only move or make data count 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from netrule.graph.program import Op
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import TensorType
from netrule.ops.dims import concrete


def flops(
    op: Op, input_types: Sequence[TensorType], output_types: Sequence[TensorType]
) -> int | None:
    """Return the operations of one run of the op, or None if its kind or a size is unknown."""
    signature = builtin_signatures().get(op.kind or "")
    if signature is None or signature.cost is None:
        return None
    if signature.cost == "free" or (op.kind == "Dropout" and not op.args["training"]):
        return 0
    types = (*input_types, output_types[0])
    shapes = [shape for type in types if (shape := concrete(type.shape)) is not None]
    return (
        _count(op, signature.cost, shapes[:-1], shapes[-1]) if len(shapes) == len(types) else None
    )


def _count(op: Op, cost: str, inputs: Sequence[tuple[int, ...]], y: tuple[int, ...]) -> int:
    taken, made = math.prod(inputs[0]), math.prod(y)
    bias = made * (len(inputs) > 2 and op.kind != "MatMul")
    match cost:
        case "convolution":
            positions = taken if "output_pads" in op.args else made
            return 2 * positions * math.prod(inputs[1][1:]) + bias
        case "product":
            return 2 * made * _inner_size(op, inputs[0]) + bias
        case "window" if not op.args["global_pooling"]:
            return made * math.prod(op.args["kernel"])
        case "window" | "input":
            return taken
        case "combination":
            return made * (len(inputs) - 1)
    return made


def _inner_size(op: Op, a: tuple[int, ...]) -> int:
    axis = op.args.get("axis", op.args.get("axis_a"))
    if axis is None:
        return a[-2:][0 if op.args.get("trans_a") else -1]
    return math.prod(a[:axis] if op.args.get("trans_a") else a[axis:])
