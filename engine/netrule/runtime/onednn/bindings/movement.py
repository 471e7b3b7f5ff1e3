"""Ops that copy elements to new places."""

import numpy as np

from netrule.graph.program import Op
from netrule.ops.families.joining import joined_axis
from netrule.ops.window import split_layout
from netrule.runtime.constants import Constant
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.bindings.images import describe_image, image_order
from netrule.runtime.onednn.device import Declined, handles
from netrule.runtime.onednn.layout import Shape
from netrule.runtime.onednn.library import FORWARD_INFERENCE, Algorithm, Arg
from netrule.runtime.onednn.stage import Stage


def _concat(stage: Stage, op: Op, shape: Shape) -> View:
    axis, stacks = joined_axis(op.args)
    held = [blob for blob in op.inputs if stage.holds(blob)]
    if stacks:
        raise Declined("it adds an axis")
    axis %= len(shape)
    order = stage.order((held or op.inputs)[-1])
    parts = [stage.read(blob, order) for blob in op.inputs]
    result = stage.new(shape, order)
    # With the axes numbered as they lie in memory, oneDNN sees only plain tensors.
    whole, *sources = (
        stage.device.describe(view.layout.transposed(order)) for view in (result, *parts)
    )
    design = stage.device.design("concat", whole, len(parts), order.index(axis), handles(sources))
    stage.run(design, {Arg.DST: result, **dict(enumerate(parts, Arg.MULTIPLE_SRC))})
    for blob in op.outputs[1:]:
        sizes = np.array([part.layout.shape[axis] for part in parts], np.int32)
        stage.constants[blob] = Constant.holding(sizes)
    return result


def _channel_shuffle(stage: Stage, op: Op, shape: Shape) -> View:
    image, order = describe_image(stage, op, shape), image_order(op, len(shape))
    group_size = split_layout(shape, op.args["layout"])[1] // op.args["group"]
    design = stage.device.design("shuffle_forward", FORWARD_INFERENCE, image, image, 1, group_size)
    source, result = stage.read(op.inputs[0], order), stage.new(shape, order)
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


def _resize_nearest(stage: Stage, op: Op, shape: Shape) -> View:
    scales = [value for name, value in op.args.items() if name.endswith("_scale")]
    if len(op.inputs) > 1 or any(scale != int(scale) for scale in scales):
        raise Declined("oneDNN picks the same pixels only where the scales are whole numbers")
    x, order = op.inputs[0], image_order(op, len(shape))
    images = describe_image(stage, op, stage.shape(x)), describe_image(stage, op, shape)
    design = stage.device.design(
        "resampling_forward", FORWARD_INFERENCE, Algorithm.NEAREST, None, *images
    )
    source, result = stage.read(x, order), stage.new(shape, order)
    stage.run(design, {Arg.SRC: source, Arg.DST: result})
    return result


BINDINGS: dict[str, Binding] = {
    "Concat": _concat,
    "ChannelShuffle": _channel_shuffle,
    "ResizeNearest": _resize_nearest,
}
