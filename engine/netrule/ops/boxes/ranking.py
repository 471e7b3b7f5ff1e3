"""Order scores from best to worst, with ties in the order that Caffe2 leaves them in.

Caffe2 ranks with the unstable sorts of the GNU C++ library. A quantized net has at most 256
distinct scores, so which boxes it keeps depends on how those sorts move equal ones.
"""

import heapq

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.registry import OpError

_SMALL_PART = 16


def best_first(scores: Array, count: int = 0) -> Array:
    """Return the indices of the `count` best scores, or of all if `count` is not positive."""
    if np.isnan(scores).any():
        raise OpError("it cannot rank its scores, since some are NaN")
    keys = -scores
    is_partial = 0 < count < len(keys)
    best = np.flatnonzero(keys <= np.partition(keys, count)[count]) if is_partial else None
    order = np.argsort(keys) if best is None else best[np.argsort(keys[best])]
    ranked = keys[order]
    if (ranked[1:] != ranked[:-1]).all():
        return order[:count] if is_partial else order
    if is_partial:
        return np.array(_heap_sorted(scores.tolist(), count), np.intp)
    order = np.array(_roughly_sorted(scores.tolist()), np.intp)
    return order[np.argsort(keys[order], kind="stable")]


def in_settled_order(scores: Array, count: int = 0, turns_long_lists: bool = False) -> Array:
    """Rank as `best_first` does, but with ties as a converted model has them: the earlier first.

    `turns_long_lists` puts the later first in a list too long for Caffe2 to sort stably.
    """
    places = np.arange(len(scores))
    is_turned = turns_long_lists and len(scores) > _SMALL_PART
    order = np.lexsort((-places if is_turned else places, -scores))
    return order[:count] if count > 0 else order


def _heap_sorted(scores: list[float], count: int) -> list[int]:
    """`std::partial_sort`, whose heap moves its items as `heapq` does."""
    # A tuple would break ties by its index, so each score is known by its identity.
    index = {id(score): position for position, score in enumerate(scores)}
    heap = scores[:count]
    heapq.heapify(heap)
    for score in scores[count:]:
        if score > heap[0]:
            heapq.heapreplace(heap, score)
    return [index[id(heapq.heappop(heap))] for _ in range(count)][::-1]


def _roughly_sorted(scores: list[float]) -> list[int]:
    """The unstable half of `std::sort`: quicksort on a median of three, down to small parts."""
    order = list(range(len(scores)))

    def swap(i: int, j: int) -> None:
        scores[i], scores[j], order[i], order[j] = scores[j], scores[i], order[j], order[i]

    parts = [(0, len(scores), 2 * (len(scores).bit_length() - 1))]
    while parts:
        start, end, depth = parts.pop()
        if end - start <= _SMALL_PART:
            continue
        if not depth:
            order[start:end] = [
                order[start + i] for i in _heap_sorted(scores[start:end], end - start)
            ]
            continue
        swap(start, _median(scores, start + 1, (start + end) // 2, end - 1))
        pivot, left, right = scores[start], start + 1, end - 1
        while True:
            while scores[left] > pivot:
                left += 1
            while pivot > scores[right]:
                right -= 1
            if left >= right:
                break
            swap(left, right)
            left, right = left + 1, right - 1
        parts += [(start, left, depth - 1), (left, end, depth - 1)]
    return order


def _median(scores: list[float], a: int, b: int, c: int) -> int:
    if scores[a] > scores[b]:
        return b if scores[b] > scores[c] else c if scores[a] > scores[c] else a
    return a if scores[a] > scores[c] else c if scores[b] > scores[c] else b
