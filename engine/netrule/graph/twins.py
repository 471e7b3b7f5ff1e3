"""Find the constants of a model that are copies of each other."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tensors import Tensor

_START_BYTES = 256
_digests: WeakKeyDictionary[object, bytes] = WeakKeyDictionary()
"""By `Tensor.load`, so that each round of rewriting reads only the weights that are new."""


def twins(graph: Graph) -> dict[int, int]:
    """Return the first constant with the same type and bytes, for each later one."""
    tensors = graph.blobs.tensor
    rows = np.flatnonzero(graph.flow.is_constant & (graph.blobs.net == MAIN_NET)).tolist()
    groups = [[row for row in rows if _is_plain(tensors[row])]]
    # Each test costs more than the one before, and sees only what that could not tell apart.
    groups = _split(groups, lambda row: tensors[row].type)
    groups = _split(groups, lambda row: _start(tensors[row]))
    groups = _split(groups, lambda row: _digest(tensors[row]))
    return {row: first for first, *others in groups for row in others}


def _is_plain(tensor: Tensor) -> bool:
    return tensor.type.bytes is not None and not str(tensor.type.dtype).startswith("q")


def _split(groups: Iterable[list[int]], key: Callable[[int], object]) -> list[list[int]]:
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for row in group:
            parts[number, key(row)].append(row)
    return [part for part in parts.values() if len(part) > 1]


def _bytes(tensor: Tensor) -> memoryview:
    assert tensor.load
    return np.ascontiguousarray(tensor.load()).reshape(-1).view(np.uint8).data


def _start(tensor: Tensor) -> bytes:
    start = tensor.peek and tensor.peek(_START_BYTES)
    return start or bytes(_bytes(tensor)[:_START_BYTES])


def _digest(tensor: Tensor) -> bytes:
    if tensor.load not in _digests:
        _digests[tensor.load] = hashlib.sha256(_bytes(tensor)).digest()
    return _digests[tensor.load]


def twin_columns(graph: Graph) -> dict[str, list[int]]:
    pairs = twins(graph)
    return {"blob": list(pairs), "original": list(pairs.values())}
