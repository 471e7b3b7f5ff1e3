"""The table `twins`: the constants of a model that are copies of each other."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tensors import Array, Tensor, telling_bytes

_START_BYTES = 256
_starts: WeakKeyDictionary[object, bytes] = WeakKeyDictionary()
_digests: WeakKeyDictionary[object, bytes] = WeakKeyDictionary()
"""Both by `Tensor.load`, so that each round of rewriting reads only the weights that are new."""


def twins(graph: Graph) -> dict[str, list[int]]:
    """Return the first constant with the same type and bytes, for each later one that is read."""
    flow, tensors = graph.flow, graph.blobs.tensor.tolist()
    is_candidate = flow.is_constant & (flow.read_count > 0) & (graph.blobs.net == MAIN_NET)
    # Each test costs more than the one before, and sees only what that could not tell apart.
    groups = _split([np.flatnonzero(is_candidate).tolist()], lambda row: tensors[row].type)
    groups = [group for group in groups if _is_plain(tensors[group[0]])]
    groups = _split(groups, lambda row: _start(tensors[row]))
    short = [group for group in groups if tensors[group[0]].type.bytes <= _START_BYTES]
    long = (group for group in groups if tensors[group[0]].type.bytes > _START_BYTES)
    groups = short + _split(long, lambda row: _digest(tensors[row]))
    pairs = {row: first for first, *others in groups for row in others}
    return {"blob": list(pairs), "original": list(pairs.values())}


def _is_plain(tensor: Tensor) -> bool:
    return tensor.type.bytes is not None and not str(tensor.type.dtype).startswith("q")


def _split(groups: Iterable[list[int]], key: Callable[[int], object]) -> list[list[int]]:
    found = []
    for group in groups:
        parts = defaultdict(list)
        for row in group:
            parts[key(row)].append(row)
        found += [part for part in parts.values() if len(part) > 1]
    return found


def _value(tensor: Tensor) -> Array:
    assert tensor.load
    return np.asarray(tensor.load())


def _start(tensor: Tensor) -> bytes:
    if (start := _starts.get(tensor.load)) is None:
        peeked = tensor.peek and tensor.peek(_START_BYTES)
        start = peeked or _value(tensor).flat[:_START_BYTES].tobytes()[:_START_BYTES]
        _starts[tensor.load] = start
    return start


def _digest(tensor: Tensor) -> bytes:
    if (digest := _digests.get(tensor.load)) is None:
        digest = _digests[tensor.load] = hashlib.sha256(telling_bytes(_value(tensor))).digest()
    return digest
