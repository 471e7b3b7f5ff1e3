"""Decide whether oneDNN runs an op, and if so add its steps."""

import math
from collections import Counter

from netrule.graph.program import Op
from netrule.runtime.constants import is_concrete
from netrule.runtime.native.bindings import bind_native, resampling
from netrule.runtime.onednn.bindings import (
    elementwise,
    movement,
    norms,
    products,
    quantized,
    windows,
)
from netrule.runtime.onednn.device import Declined
from netrule.runtime.onednn.stage import Stage
from netrule.runtime.onednn.views import VIEWS, bind_view
from netrule.runtime.report import Choice
from netrule.runtime.schedule import purity

BINDINGS = {
    kind: binding
    for family in (elementwise, movement, norms, products, quantized, windows)
    for kind, binding in family.BINDINGS.items()
}
_MAX_RANK = 6
# An op on fewer elements, in and out, is done before other threads can join in.
_WORTH_THREADS = 2**14
# Some of oneDNN's kernels hold offsets in bytes in 32 bits.
_MAX_ELEMENTS = 2**29 - 1


def bind(stage: Stage, op: Op, dead: set[int]) -> Choice:
    """Plan `op`, whose shape rule has passed. Nothing needs the blobs `dead` after it."""
    stage.implementation = ""
    stage.overwritable = {b for b, reads in Counter(op.inputs).items() if reads == 1 and b in dead}
    try:
        if op.kind in VIEWS and purity(op) == "pure":
            _check_tensor(stage, op.inputs[0])
            _check_tensor(stage, op.outputs[0])
            bind_view(stage, op, dead)
        elif op.kind in resampling.BINDINGS:
            _check_tensor(stage, op.inputs[0])
            _check_tensor(stage, op.outputs[0])
            if not (resampled := bind_native(stage, op, stage.shape(op.outputs[0]))):
                raise Declined("oneDNN lacks it, and our own kernels do not take this case")
            stage.hold(op.outputs[0], resampled)
        elif op.kind in BINDINGS:
            op = elementwise.with_plain_operands(stage, op)
            for blob in (*op.inputs, op.outputs[0]):
                _check_tensor(stage, blob)
            if op.kind != "Concat" and not dead.issuperset(op.outputs[1:]):
                raise Declined("oneDNN gives only its first output, and another is needed")
            size = sum(math.prod(stage.shape(blob)) for blob in (*op.inputs, op.outputs[0]))
            stage.use_threads(1 if size < _WORTH_THREADS else stage.device.threads)
            shape = stage.shape(op.outputs[0])
            result = bind_native(stage, op, shape) or BINDINGS[op.kind](stage, op, shape)
            stage.hold(op.outputs[0], result)
        else:
            raise Declined(_why_unbound(op))
    except Declined as reason:
        return Choice("numpy", reason=str(reason))
    return Choice("onednn", stage.implementation)


def why_never_bound(op: Op) -> str | None:
    """Return why oneDNN takes the op in no shapes, or None if it takes some."""
    is_bound = op.kind in BINDINGS | resampling.BINDINGS or (
        op.kind in VIEWS and purity(op) == "pure"
    )
    return None if is_bound else _why_unbound(op)


def _check_tensor(stage: Stage, blob: int) -> None:
    type = stage.type(blob)
    if not is_concrete(type):
        raise Declined("its shapes are known only once it has run")
    if type.dtype != "float32":
        raise Declined(f"it works on {type.dtype}, and only float32 goes to oneDNN")
    shape = stage.shape(blob)
    if not shape or 0 in shape:
        raise Declined(f"it works on {'an empty' if shape else 'a 0-d'} tensor")
    if len(shape) > _MAX_RANK or math.prod(shape) > _MAX_ELEMENTS:
        raise Declined(f"a tensor of type {type} is beyond oneDNN's limits")


def _why_unbound(op: Op) -> str:
    if op.nets:
        return "it runs nested nets, whose ops are planned in their turn"
    if op.kind is None:
        return "it has a registered kernel"
    if op.kind.startswith("Int8") or op.kind.endswith(("Steps", "OfBytes")):
        return "oneDNN's int8 arithmetic rounds differently from Caffe2's"
    if op.kind in elementwise.LEAVE_THE_REALS:
        return "it can give NaN or infinity, which oneDNN would hide"
    return f"oneDNN has no primitive for {op.kind}"
