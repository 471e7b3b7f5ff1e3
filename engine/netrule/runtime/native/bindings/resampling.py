"""Ops whose every pixel is one of their input's, or a blend of four: resizing and padding."""

from collections.abc import Callable, Iterator

import numpy as np

from netrule.graph.program import Op
from netrule.ops.families.onnx_movement import pads_of
from netrule.ops.families.onnx_resize import Blend, blends
from netrule.ops.registry import Known
from netrule.runtime.native.compiler import compiled
from netrule.runtime.native.images import (
    add_job,
    channel_fields,
    read_image,
    result_image,
    shares,
    staged,
    table,
)
from netrule.runtime.native.kernels import pixels
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.bindings.images import image_order
from netrule.runtime.onednn.layout import Layout, Order, Shape, channels_last
from netrule.runtime.onednn.stage import Stage


def _resample(stage: Stage, op: Op, shape: Shape, order: Order, down: Blend, across: Blend) -> View:
    source, result = read_image(stage, op.inputs[0], order), result_image(stage, op, shape, order)
    tops = np.arange(source.batch)[:, None] * source.height
    starts = ((tops + row) * source.width * source.stride for row in down[:2])
    rows = table(*starts, down.share.view(np.int32))
    add_job(
        stage,
        compiled(pixels.resample, bool(down.share.any() or across.share.any())),
        shares(stage, len(rows), result.width * result.channels),
        "netrule:resample",
        rows=rows,
        columns=table(*(x * source.stride for x in across[:2]), across.share.view(np.int32)),
        result_width=result.width,
        **channel_fields(source, result),
    )
    return result.view


def _settings(stage: Stage, op: Op) -> Iterator[Known | None]:
    """Return the inputs after the first. Those that set the result's shape are constants."""
    for constant in map(stage.constants.get, op.inputs[1:]):
        yield constant.known if constant and constant.type.dtype else None


def _resize(stage: Stage, op: Op, shape: Shape) -> View | None:
    by_axis = blends(op, stage.shape(op.inputs[0]), *_settings(stage, op))
    if not by_axis.keys() <= {2, 3}:
        return None
    down, across = (by_axis.get(axis) or Blend.picking(np.arange(shape[axis])) for axis in (2, 3))
    return _resample(stage, op, shape, channels_last(4), down, across)


def _pad(stage: Stage, op: Op, shape: Shape) -> View | None:
    amounts, value, along, *_ = *_settings(stage, op), None, None, None
    pads = pads_of(op, 4, amounts, along)
    if not pads or pads[:2] != [(0, 0)] * 2:
        return None
    if op.args["mode"] == "constant" and len(op.inputs) > 2:
        if op.inputs[2] not in stage.constants:
            return None
        fill = value.value().item() if value and value.value else 0
        op = op._replace(args={**op.args, "value": fill})
    return _add_border(stage, op, shape, channels_last(4), pads[2:])


def _pad_image(stage: Stage, op: Op, shape: Shape) -> View | None:
    top, left, bottom, right = op.args["pads"]
    return _add_border(stage, op, shape, image_order(op, 4), [(top, bottom), (left, right)])


def _add_border(
    stage: Stage, op: Op, shape: Shape, order: Order, pads: list[tuple[int, int]]
) -> View | None:
    if np.min(pads) < 0 or not np.any(pads):
        return None
    if op.args["mode"] == "constant":
        (top, bottom), (left, right) = pads
        if op.args["value"]:
            return None
        framed = staged(stage, op.inputs[0], order, (top, left, bottom, right), as_bf16=False)
        stage.implementation = "netrule:pad"
        return framed.view.seen_as(Layout.dense(shape, order))
    sizes = (stage.shape(op.inputs[0])[axis] for axis in order[1:3])
    down, across = (
        Blend.picking(np.pad(np.arange(size), ends, op.args["mode"]))
        for size, ends in zip(sizes, pads, strict=True)
    )
    return _resample(stage, op, shape, order, down, across)


BINDINGS: dict[str, Callable[[Stage, Op, Shape], View | None]] = {
    "Resize": _resize,
    "Pad": _pad,
    "PadImage": _pad_image,
}
