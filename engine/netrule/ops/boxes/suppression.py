"""Non-maximum suppression: drop or weaken each box that overlaps a better one."""

from collections.abc import Callable

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.boxes.geometry import overlaps

_BLOCK = 128
_MAX_CACHED_BOXES = 1024


def suppress(boxes: Array, threshold: float, limit: int, extra: int) -> Array:
    """Return the indices of the boxes, given best first, that no kept box overlaps too much.

    At most `limit` are kept, if it is positive.
    """
    limit = limit if limit > 0 else len(boxes)
    kept = np.empty(0, np.intp)
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        if start:
            block = block[(overlaps(boxes[block], boxes[kept], extra) <= threshold).all(1)]
        if not len(block):
            continue
        is_apart = overlaps(boxes[block], boxes[block], extra) <= threshold
        apart = np.packbits(is_apart, axis=1, bitorder="little")
        chosen, left = [], (1 << len(block)) - 1
        while left:
            best = (left & -left).bit_length() - 1
            chosen.append(best)
            left &= int.from_bytes(apart[best].tobytes(), "little") & ~(1 << best)
        kept = np.concatenate([kept, block[chosen]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def suppress_softly(
    boxes: Array, scores: Array, decay: Callable[[Array], Array], floor: float, extra: int
) -> tuple[Array, Array]:
    """Return the indices of the kept boxes, best first, and their final scores.

    Each kept box scales the other scores by `decay(overlap)`. A box whose score falls below
    `floor` is dropped.
    """
    factors = decay(overlaps(boxes, boxes, extra)) if len(boxes) <= _MAX_CACHED_BOXES else None
    pending, scores = np.arange(len(boxes)), scores.copy()
    kept, final = [], []
    while len(pending):
        at = scores.argmax()
        best = pending[at]
        kept.append(best)
        final.append(scores[at])
        # The first takes the place of the best, which settles later ties as Caffe2 does.
        pending[at], scores[at] = pending[0], scores[0]
        pending, scores = pending[1:], scores[1:]
        if factors is None:
            scores *= decay(overlaps(boxes[best, None], boxes[pending], extra))[0]
        else:
            scores *= factors[best][pending]
        stays = scores >= floor
        pending, scores = pending[stays], scores[stays]
    return np.array(kept, np.intp), np.array(final, np.float32)
