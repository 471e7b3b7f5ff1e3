"""The fused kinds that lowering builds, each defined by the ops that it stands for."""

from collections.abc import Callable
from functools import partial
from typing import Any

from netrule.graph.program import Op
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import TensorType
from netrule.ops.inference import infer_op
from netrule.ops.registry import Known, OpError, find_kernel, kernel, shape_rule

FIRST_PART = {
    "FusedConv": "Conv",
    "FusedConvSum": "Conv",
    "FusedFC": "FC",
    "FusedFCTransposed": "FCTransposed",
    "FusedAffineChannel": "AffineChannel",
    "FusedBatchNorm": "BatchNorm",
}


def part(op: Op, kind: str) -> Op:
    """Return the op of `kind` inside a fused one. Arguments that it lacks have their defaults."""
    if kind not in builtin_signatures() or kind.startswith("Fused"):
        raise OpError(f'"{kind}" is no kind of op that can be fused')
    given = {"training": False, **op.args}
    args = builtin_signatures()[kind].args
    return op._replace(kind=kind, args={n: given.get(n, a.default) for n, a in args.items()})


def _compose[Value](apply: Callable[[Op, list[Value]], Value], op: Op, *inputs: Value) -> Value:
    operands = list(inputs)
    addends = [operands.pop(1)] if op.kind == "FusedConvSum" else []
    if op.kind in FIRST_PART:
        operands = [apply(part(op, FIRST_PART[op.kind]), operands), *addends]
    for argument in ("combine", "activation"):
        if kind := op.args.get(argument):
            operands = [apply(part(op, kind), operands)]
    return operands[0]


def _infer(op: Op, inputs: list[Known]) -> Known:
    return Known(*infer_op(op, inputs)[0])


def _run(op: Op, inputs: list[Any]) -> Any:
    function = find_kernel(op.kind)
    assert function is not None
    return function(op, *inputs)


@shape_rule(*FIRST_PART, "FusedSum", "FusedMaskedSoftmax")
def _fused_type(op: Op, *inputs: Known) -> TensorType:
    result = _compose(_infer, op, *inputs)
    return TensorType(result.dtype, result.shape)


kernel(*FIRST_PART, "FusedSum", "FusedMaskedSoftmax")(partial(_compose, _run))

shape_rule("HardGated")(lambda op, x: infer_op(part(op, "HardSigmoid"), [x]))
kernel("HardGated")(lambda op, x: x * _run(part(op, "HardSigmoid"), [x]))
shape_rule("SoftGated")(lambda op, x: infer_op(part(op, "Softplus"), [x]))
kernel("SoftGated")(lambda op, x: x * _run(part(op, "Tanh"), [_run(part(op, "Softplus"), [x])]))
