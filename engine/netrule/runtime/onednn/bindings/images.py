"""oneDNN numbers an image's axes (batch, channels, *space), and is fastest with channels last."""

from netrule.graph.program import Op
from netrule.runtime.onednn.device import Declined, Handle
from netrule.runtime.onednn.layout import Layout, Order, Shape, channels_last, plain
from netrule.runtime.onednn.stage import Stage

_MAX_RANK = 5


def image_axes(op: Op, rank: int) -> Order:
    """Return the axes of the op's images, or filters, in oneDNN's numbering."""
    if rank > _MAX_RANK:
        raise Declined("oneDNN takes at most three spatial axes")
    return plain(rank) if op.args["layout"] == "NCHW" else (0, rank - 1, *range(1, rank - 1))


def image_order(op: Op, rank: int) -> Order:
    """Return the order that puts the channels of the op's images last in memory."""
    return channels_last(rank) if op.args["layout"] == "NCHW" else plain(rank)


def image_layout(op: Op, shape: Shape) -> Layout:
    """Return an image of the op, with its channels last in memory, as oneDNN sees it."""
    rank = len(shape)
    return Layout.dense(shape, image_order(op, rank)).transposed(image_axes(op, rank))


def describe_image(stage: Stage, op: Op, shape: Shape) -> Handle:
    return stage.device.describe(image_layout(op, shape))
