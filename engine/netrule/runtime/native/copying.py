"""Copy a tensor to another layout as a job, where the inner axes allow that."""

from typing import Any

import numpy as np

from netrule.runtime.native.compiler import compiled
from netrule.runtime.native.images import MOST_STREAMS, add_job, ranges, shares, table
from netrule.runtime.native.kernels import pixels
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.layout import ITEM_BYTES
from netrule.runtime.onednn.stage import Stage

_Axis = tuple[int, int, int]
"""A size, and its strides in bytes in the source and in the target."""
_LEAST_RUN = 8
_MOST_SPAN_ELEMENTS = 2**13


def copy(stage: Stage, source: View, target: View) -> bool:
    """Return whether a job was added."""
    *outer, (size, taken, made) = _axes(source, target)
    fields: dict[str, Any] = {"source": source, "result": target}
    if (taken, made) == (ITEM_BYTES, ITEM_BYTES) and size >= _LEAST_RUN and outer:
        kernel = compiled(pixels.map_channels, None, False)
        fields |= {"channels": size, "source_stride": outer[-1][1], "result_stride": outer[-1][2]}
    elif (
        size <= MOST_STREAMS
        and outer
        and (made, *outer[-1][1:]) == (ITEM_BYTES, ITEM_BYTES, size * ITEM_BYTES)
        and outer[-1][0] >= _LEAST_RUN
    ):
        kernel, fields["stream_stride"] = compiled(pixels.interleave, size), taken
    else:
        return False
    *outer, (count, taken, made) = outer
    starts, ends = ranges(count, max(_MOST_SPAN_ELEMENTS // size, 1)).T
    *indices, piece = np.ix_(*(range(axis[0]) for axis in outer), range(len(starts)))
    offsets = (
        sum(index * axis[side] for index, axis in zip(indices, outer, strict=True))
        + starts[piece] * step
        for side, step in ((1, taken), (2, made))
    )
    spans = table(*offsets, (ends - starts)[piece])
    items = shares(stage, len(spans), int(ends[0]) * size)
    add_job(stage, kernel, items, spans=spans, **fields)
    return True


def _axes(source: View, target: View) -> list[_Axis]:
    """Return the axes in the target's order, with those that follow on in both made one."""
    every = zip(source.layout.shape, source.layout.strides, target.layout.strides, strict=True)
    axes: list[_Axis] = []
    for size, taken, made in sorted(every, key=lambda axis: -axis[2]):
        taken, made = taken * ITEM_BYTES, made * ITEM_BYTES
        if size > 1:
            follows_on = axes and axes[-1][1:] == (size * taken, size * made)
            axes.append((size * axes.pop()[0] if follows_on else size, taken, made))
    return axes or [(1, ITEM_BYTES, ITEM_BYTES)]
