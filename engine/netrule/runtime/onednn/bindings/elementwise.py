"""Functions of one or more tensors, element by element."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import TensorType
from netrule.ops.broadcast import aligned_shape
from netrule.runtime.constants import Constant
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.device import Declined, Eltwise
from netrule.runtime.onednn.layout import Layout, Shape
from netrule.runtime.onednn.library import FORWARD_INFERENCE, Algorithm, Arg
from netrule.runtime.onednn.stage import Stage

LEAVE_THE_REALS = frozenset({"Exp", "Log", "Sqrt", "Rsqrt", "Reciprocal", "Pow"})
_SCALAR = TensorType("float32", ())
RELU = Eltwise(Algorithm.RELU)
# oneDNN's Gelu is off by up to about 1e-6, which is much of a value in its negative tail.
_WORTH_APPROXIMATING = 256


def _clip(low: float | None, high: float | None) -> Eltwise:
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not low <= high:
        raise Declined("its lower limit is above its upper one")
    return Eltwise(Algorithm.CLIP, low, high)


_FUNCTIONS: dict[str, Callable[[Mapping[str, Any]], Eltwise]] = {
    "Abs": lambda args: Eltwise(Algorithm.ABS),
    "Clip": lambda args: _clip(args["min"], args["max"]),
    "Elu": lambda args: Eltwise(Algorithm.ELU, args["alpha"]),
    "Gelu": lambda args: Eltwise(Algorithm.GELU_TANH if args["fast_gelu"] else Algorithm.GELU_ERF),
    "HardGated": lambda args: Eltwise(Algorithm.HARD_SWISH, args["alpha"], args["beta"]),
    "HardSigmoid": lambda args: Eltwise(Algorithm.HARD_SIGMOID, args["alpha"], args["beta"]),
    "LeakyRelu": lambda args: Eltwise(Algorithm.RELU, args["alpha"]),
    "Negative": lambda args: Eltwise(Algorithm.LINEAR, -1),
    "Relu": lambda args: RELU,
    "ReluN": lambda args: _clip(0, args["n"]),
    "Scale": lambda args: Eltwise(Algorithm.LINEAR, args["scale"]),
    "Sigmoid": lambda args: Eltwise(Algorithm.LOGISTIC),
    "SoftGated": lambda args: Eltwise(Algorithm.MISH),
    "Sqr": lambda args: Eltwise(Algorithm.SQUARE),
    "Swish": lambda args: Eltwise(Algorithm.SWISH, 1),
    "Tanh": lambda args: Eltwise(Algorithm.TANH),
}
_OPERATORS = {
    "Add": Algorithm.ADD,
    "Sub": Algorithm.SUB,
    "Mul": Algorithm.MUL,
    "Div": Algorithm.DIV,
}
_FOLDS = {
    "Sum": Algorithm.ADD,
    "SumRelu": Algorithm.ADD,
    "Max": Algorithm.MAX,
    "Min": Algorithm.MIN,
}


def with_plain_operands(stage: Stage, op: Op) -> Op:
    """Return the op with its constant scalars as arguments, or as vectors, which oneDNN takes."""
    if op.kind == "ReduceMean" and len(op.inputs) == 2 and op.inputs[1] in stage.constants:
        axes = stage.constants[op.inputs[1]].value
        args = {**op.args, "axes": None if axes is None else axes.tolist()}
        return op._replace(inputs=op.inputs[:1], args=args)
    if op.kind not in ("Clip", "Power", *_OPERATORS):
        return op
    scalars = {
        blob: stage.constants[blob].value
        for blob in op.inputs
        if blob in stage.constants
        and (stage.type(blob) == _SCALAR or _is_omitted(stage.constants[blob]))
    }
    if op.kind in _OPERATORS:
        finite = {b: v for b, v in scalars.items() if v is not None and np.isfinite(v)}
        vectors = {blob: stage.temporary(value.reshape(1)) for blob, value in finite.items()}
        return op._replace(inputs=tuple(vectors.get(blob, blob) for blob in op.inputs))
    x, *others = op.inputs
    if not scalars.keys() >= set(others):
        raise Declined("its other inputs are not constant float32 scalars")
    values = [None if scalars[blob] is None else scalars[blob].item() for blob in others]
    if op.kind == "Clip":
        return op._replace(
            inputs=(x,), args={**op.args, **dict(zip(("min", "max"), values, strict=False))}
        )
    if values != [2]:
        raise Declined("it can give NaN or infinity, which oneDNN would hide")
    return op._replace(kind="Sqr", inputs=(x,))


def _is_omitted(constant: Constant) -> bool:
    return constant.type.dtype is None and constant.value is None


def function_of(op: Op) -> Eltwise:
    return _FUNCTIONS[op.kind or ""](op.args)


def activation(op: Op) -> Eltwise | None:
    """Return the function that a fused op applies last."""
    if op.kind in ("ConvRelu", "SumRelu"):
        return RELU
    kind = op.args.get("activation")
    if kind and kind not in _FUNCTIONS:
        raise Declined(f"oneDNN has no primitive for {kind}")
    return _FUNCTIONS[kind](op.args) if kind else None


def apply(stage: Stage, function: Eltwise, x: int) -> View:
    source = stage.read(x, stage.order(x))
    result = stage.result_for(x, source)
    flat = stage.device.describe(Layout.dense([source.layout.size]))
    algorithm, alpha, beta = function
    design = stage.device.design(
        "eltwise_forward", FORWARD_INFERENCE, algorithm, flat, flat, alpha, beta
    )
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


def combine(
    stage: Stage,
    operator: Algorithm,
    a: int,
    b: int,
    b_shape: Shape | None = None,
    then: Eltwise | None = None,
) -> View:
    """Return `a operator b`, where b, seen as `b_shape`, may be stretched to a's shape."""
    shape, b_shape = stage.shape(a), b_shape or stage.shape(b)
    b_shape = (1,) * (len(shape) - len(b_shape)) + b_shape
    if np.broadcast_shapes(shape, b_shape) != shape:
        raise Declined("oneDNN stretches only the second operand")
    if stage.shape(b) == shape:
        order = stage.order(a if stage.holds(a) or not stage.holds(b) else b)
        left, right = stage.read(a, order), stage.read(b, order)
        layouts = [Layout.dense([left.layout.size])] * 2
    else:
        left, right = stage.read(a, stage.order(a)), stage.read(b)
        layouts = [left.layout, Layout.dense(b_shape)]
    whole, part = map(stage.device.describe, layouts)
    design = stage.device.design("binary", operator, whole, part, whole, then=then)
    stage.require_fast(design)
    result = stage.result_for(a, left)
    stage.run(design, {Arg.SRC: left, Arg.SRC_1: right, Arg.DST: result})
    return result


def add(stage: Stage, a: int, b: int, shape: Shape, then: Eltwise | None) -> View:
    """Return a + b, which has `shape` by NumPy's rule."""
    if stage.shape(a) != shape:
        a, b = b, a
    return combine(stage, Algorithm.ADD, a, b, then=then)


def _function(stage: Stage, op: Op, shape: Shape) -> View:
    if op.kind == "Gelu" and math.prod(shape) < _WORTH_APPROXIMATING:
        raise Declined("it is tiny, and NumPy's result is more exact")
    return apply(stage, function_of(op), op.inputs[0])


def _binary(stage: Stage, op: Op, shape: Shape) -> View:
    a, b = op.inputs
    if op.kind == "Div" and not (b in stage.constants and stage.constants[b].read().all()):
        raise Declined("it can divide by zero, which oneDNN would hide")
    if op.kind in ("Add", "Mul") and stage.shape(a) != shape:
        a, b = b, a
    b_shape = aligned_shape(op.args, stage.shape(a), stage.shape(b))
    return combine(stage, _OPERATORS[op.kind or ""], a, b, b_shape)


def _fold(stage: Stage, op: Op, shape: Shape) -> View:
    if len(op.inputs) < 2:
        raise Declined("it has a single input")
    operator, (total, *middle, last) = _FOLDS[op.kind or ""], op.inputs
    for blob in middle:
        partial = combine(stage, operator, total, blob)
        total = stage.temporary(partial)
    return combine(stage, operator, total, last, then=activation(op))


def _fused_sum(stage: Stage, op: Op, shape: Shape) -> View:
    return add(stage, op.inputs[0], op.inputs[1], shape, activation(op))


BINDINGS: dict[str, Binding] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_OPERATORS, _binary),
    **dict.fromkeys(_FOLDS, _fold),
    "Power": _function,
    "FusedSum": _fused_sum,
}
