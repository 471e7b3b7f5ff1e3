"""Which ops run on our own kernels. A binding returns None to leave its op to oneDNN."""

from netrule.graph.program import Op
from netrule.runtime.native.bindings import between, products, resampling
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.layout import Shape
from netrule.runtime.onednn.stage import Stage

_AFTER_PRODUCTS = between.BINDINGS | resampling.BINDINGS


def bind_native(stage: Stage, op: Op, shape: Shape) -> View | None:
    if not stage.device.has_avx2 or stage.device.is_hasty:
        return None
    if op.kind in products.BINDINGS:
        return products.BINDINGS[op.kind](stage, op, shape)
    binding = _AFTER_PRODUCTS.get(op.kind or "")
    if binding and stage.has_jobs and (len(shape) == 4 or op.kind == "ReduceMean"):
        return binding(stage, op, shape)
    return None
