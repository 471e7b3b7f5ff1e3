"""Ops that only rearrange a value that oneDNN holds. Most cost nothing at run time.

The op's own NumPy kernel, run on a stand-in, shows which view of its input each result is.
"""

from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array
from netrule.runtime.constants import Constant
from netrule.runtime.kernels import kernel_for
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.device import Declined
from netrule.runtime.onednn.layout import Layout, Shape, channels_last
from netrule.runtime.onednn.stage import Stage
from netrule.runtime.steps import call_kernel

RESHAPES = frozenset(
    {"Reshape", "LiteralReshape", "Flatten", "FlattenToVec", "Squeeze", "ExpandDims"}
)
VIEWS = RESHAPES | {
    *("Alias", "Copy", "DeviceCopy", "StopGradient", "Dropout"),
    *("Transpose", "ChannelsFirst", "ChannelsLast", "Split", "Slice"),
    *("Cast", "Chunk", "StridedSlice"),
}


def bind_view(stage: Stage, op: Op, dead: set[int]) -> None:
    x, *others = op.inputs
    if not stage.holds(x):
        raise Declined("its input is a NumPy array, which it only rearranges")
    if not all(blob in stage.constants for blob in others):
        raise Declined("its arguments are known only at run time")
    source, kernel = stage.held(x), kernel_for(op)
    assert kernel is not None
    stand_in = _stand_in(source.layout)
    results = call_kernel(kernel, op, [stand_in, *(stage.constants[b].value for b in others)])
    views: dict[int, View] = {}
    for blob, result in zip(op.outputs, results, strict=False):
        if _is_view(result, stand_in):
            offset = source.offset + result.ctypes.data - stand_in.ctypes.data
            views[blob] = View(source.buffer, Layout.of(result), offset)
        elif op.kind in RESHAPES and blob != op.outputs[0]:
            # Reshape's second result is its input's shape.
            stage.constants[blob] = Constant.holding(result)
        elif op.kind in RESHAPES and result.ndim:
            views[blob] = _copy_as(stage, source, result.shape)
        elif blob not in dead:
            raise Declined("its result is no view of its input")
    stage.implementation = stage.implementation or "view"
    for blob, view in views.items():
        stage.hold(blob, view)


def _copy_as(stage: Stage, source: View, shape: Shape) -> View:
    """Return `source` reshaped, channels-last if a strided copy can put it so."""
    order = channels_last(len(shape))
    result = _stand_in(Layout.dense(shape, order))
    as_source = result.reshape(source.layout.shape)
    if _is_view(as_source, result):
        target, layout = stage.new(shape, order), Layout.of(as_source)
    else:
        target, layout = stage.new(shape), Layout.dense(source.layout.shape)
    stage.copy(source, target.seen_as(layout))
    stage.implementation = stage.implementation or "reorder"
    return target


def _stand_in(layout: Layout) -> Array:
    return layout.over(np.empty(layout.nbytes, np.uint8))


def _is_view(result: Any, of: Array) -> bool:
    if not (isinstance(result, np.ndarray) and result.ndim and np.may_share_memory(result, of)):
        return False
    return min(Layout.of(result).squeezed().strides) > 0
