"""Matrix products."""

import math

from netrule.graph.program import Op
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.bindings.elementwise import activation, add
from netrule.runtime.onednn.device import Declined
from netrule.runtime.onednn.layout import Layout, Shape
from netrule.runtime.onednn.library import FORWARD_INFERENCE, Arg
from netrule.runtime.onednn.stage import Stage


def as_matrix(shape: Shape, axis: int, transposed: bool = False) -> Layout:
    """Return a plain tensor as a matrix whose columns are the axes from `axis` on."""
    matrix = Layout.dense((math.prod(shape[:axis]), math.prod(shape[axis:])))
    return matrix.transposed((1, 0)) if transposed else matrix


def _fully_connected(stage: Stage, op: Op, shape: Shape) -> View:
    x, w, _ = op.inputs
    rows = as_matrix(stage.shape(x), op.args["axis"])
    weights = as_matrix(stage.shape(w), op.args["axis_w"], "Transposed" in str(op.kind))
    return _inner_product(stage, op, rows, weights, shape)


def _inner_product(stage: Stage, op: Op, rows: Layout, weights: Layout, shape: Shape) -> View:
    device, (x, w, b) = stage.device, op.inputs
    design = device.design(
        "inner_product_forward",
        FORWARD_INFERENCE,
        device.describe(rows),
        device.any_layout(weights.shape) if w in stage.constants else device.describe(weights),
        device.describe(Layout.dense(shape[-1:])),
        device.describe(as_matrix(shape, -1)),
        then=activation(op),
    )
    operands: dict[int, View] = {
        Arg.SRC: stage.read(x),
        Arg.WEIGHTS: stage.arranged(w, weights, device.wanted(design, Arg.WEIGHTS)),
        Arg.BIAS: stage.read(b),
        Arg.DST: stage.new(shape),
    }
    stage.run(design, operands)
    return operands[Arg.DST]


def _multiply(stage: Stage, op: Op, left: Layout, right: Layout, shape: Shape) -> View:
    device, (a, b) = stage.device, op.inputs[:2]
    design = device.design(
        "matmul",
        device.describe(left),
        device.any_layout(right.shape) if b in stage.constants else device.describe(right),
        None,
        device.describe(Layout.dense(shape) if len(left.shape) > 2 else as_matrix(shape, -1)),
    )
    stage.require_fast(design)
    operands: dict[int, View] = {
        Arg.SRC: stage.read(a),
        Arg.WEIGHTS: stage.arranged(b, right, device.wanted(design, Arg.WEIGHTS)),
        Arg.DST: stage.new(shape),
    }
    stage.run(design, operands)
    return operands[Arg.DST]


def _matmul(stage: Stage, op: Op, shape: Shape) -> View:
    left, right = (
        as_matrix(stage.shape(blob), op.args[f"axis_{side}"], op.args[f"trans_{side}"])
        for blob, side in zip(op.inputs, "ab", strict=True)
    )
    return _multiply(stage, op, left, right, shape)


def _batch_matmul(stage: Stage, op: Op, shape: Shape) -> View:
    layouts, rank = [], len(shape)
    for blob, side in zip(op.inputs, "ab", strict=True):
        sizes = stage.shape(blob)
        if len(sizes) < 2:
            raise Declined("one operand is a vector")
        layout = Layout.dense((1,) * (rank - len(sizes)) + sizes)
        swapped = [*range(rank - 2), rank - 1, rank - 2]
        layouts.append(layout.transposed(swapped) if op.args.get(f"trans_{side}") else layout)
    return _multiply(stage, op, layouts[0], layouts[1], shape)


def _broadcast_matmul(stage: Stage, op: Op, shape: Shape) -> View:
    a, b = map(stage.shape, op.inputs)
    if len(b) == 2:
        return _multiply(stage, op, as_matrix(a, -1), Layout.dense(b), shape)
    return _batch_matmul(stage, op, shape)


def _gemm(stage: Stage, op: Op, shape: Shape) -> View:
    args, (a, b, *c) = op.args, op.inputs
    if args["alpha"] != 1 or (c and args["beta"] != 1):
        raise Declined("its alpha or beta is not 1")
    left = as_matrix(stage.shape(a), 1, args["trans_a"])
    right = as_matrix(stage.shape(b), 1, args["trans_b"])
    if c and not args["trans_a"] and stage.shape(c[0]) in (shape[1:], (1, shape[1])):
        return _inner_product(stage, op, left, right.transposed((1, 0)), shape)
    product = _multiply(stage, op, left, right, shape)
    return add(stage, stage.temporary(product), c[0], shape, None) if c else product


BINDINGS: dict[str, Binding] = {
    **dict.fromkeys(("FC", "FCTransposed", "FusedFC", "FusedFCTransposed"), _fully_connected),
    "MatMul": _matmul,
    "BatchMatMul": _batch_matmul,
    "BroadcastMatMul": _broadcast_matmul,
    "Gemm": _gemm,
}
