"""Several graphs side by side as one, so that work on columns is done once for them all."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from netrule.graph.columns import NONE, Columns, coded, ids
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array


def union(graphs: Sequence[Graph]) -> Graph:
    """Return a graph with the rows of each in turn. Only its columns, nets and pools mean anything.

    Each model's own net has no owner, and two models may each have a name.
    """
    if len(graphs) == 1:
        return graphs[0]
    op, blob, net, name = (
        _starts(len(getattr(graph, part)) for graph in graphs)
        for part in ("ops", "blobs", "nets", "names")
    )
    settings, settings_start, settings_id = _pooled([graph.settings for graph in graphs])
    placements, placed, placement_id = _pooled([graph.placements for graph in graphs])
    ops = _joined([g.ops for g in graphs], settings=settings_start, placement=placed, net=net)
    linked = dict.fromkeys(("overwrites", "carries", "became"), blob)
    blobs = _joined([g.blobs for g in graphs], name=name, net=net, placement=placed, **linked)
    nets = [
        own._replace(
            placement=int(placement_id[own.placement + placed[index]]),
            owner=NONE if own.owner == NONE else int(own.owner + op[index]),
        )
        for index, graph in enumerate(graphs)
        for own in graph.nets
    ]
    return replace(
        graphs[0],
        nets=nets,
        ops=replace(ops, settings=settings_id[ops.settings], placement=placement_id[ops.placement]),
        blobs=replace(blobs, placement=placement_id[blobs.placement]),
        edges=_joined([graph.edges for graph in graphs], op=op, blob=blob),
        ports=_joined([graph.ports for graph in graphs], op=op, blob=blob, net=net),
        names=list(chain.from_iterable(graph.names for graph in graphs)),
        settings=settings,
        placements=placements,
    )


def _starts(counts: Iterable[int]) -> Array:
    return np.cumsum([0, *counts])[:-1]


def _pooled[Item: Hashable](pools: Sequence[Sequence[Item]]) -> tuple[list[Item], Array, Array]:
    """Return the distinct items, where each pool starts among all, and the new id of each."""
    distinct, codes = coded(list(chain.from_iterable(pools)))
    return distinct, _starts(map(len, pools)), np.append(codes, NONE)


def _joined[Table: Columns](parts: Sequence[Table], **starts: Array) -> Table:
    whole, counts = type(parts[0]).concat(parts), ids(map(len, parts))
    for name, start in starts.items():
        column = getattr(whole, name)
        column += np.repeat(start, counts) * (column != NONE)
    return whole
