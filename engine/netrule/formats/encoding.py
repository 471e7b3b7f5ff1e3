"""Encode the repeated fields of many ops at once."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from netrule.formats import wire
from netrule.formats.protobuf import to_bytes
from netrule.graph.columns import NONE
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array

_INPUT_FIELD, _OUTPUT_FIELD = 1, 2
"""In both formats."""


def framed(number: int, items: Iterable[bytes]) -> bytes:
    """Return a repeated field."""
    payloads = list(items)
    pieces = payloads * 2
    pieces[::2] = map(cache(partial(wire.header, number)), map(len, payloads))
    pieces[1::2] = payloads
    return b"".join(pieces)


def encoded_names(graph: Graph, blobs: Array) -> list[bytes]:
    names = graph.names
    return [to_bytes(names[name]) for name in graph.blobs.name[blobs].tolist()]


def name_fields(graph: Graph, rows: Array) -> Sequence[bytes]:
    """Return the encoded inputs and outputs of each of some ops."""
    index = np.full(len(graph.ops), NONE)
    index[rows] = np.arange(len(rows))
    edges = graph.edges.take((index[graph.edges.op] != NONE) & (graph.edges.slot != NONE))
    edges = edges.take(np.lexsort((edges.slot, edges.writes, index[edges.op])))
    names = encoded_names(graph, edges.blob)
    numbers = np.where(edges.writes, _OUTPUT_FIELD, _INPUT_FIELD).tolist()
    pieces = names * 2
    pieces[::2] = map(cache(wire.header), numbers, map(len, names), strict=True)
    pieces[1::2] = names
    ends = (2 * np.bincount(index[edges.op], minlength=len(rows)).cumsum()).tolist()
    return [b"".join(pieces[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
