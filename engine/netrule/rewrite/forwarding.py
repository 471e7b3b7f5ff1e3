"""The action `y = x`: the readers of y read x instead. A whole chain resolves in one round.

If y must keep its name, then x's producer and readers take y instead.
"""

from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, is_first, roots
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array
from netrule.rewrite.guards import Footprint
from netrule.rewrite.matches import Pairs
from netrule.rewrite.names import pinned_windows


def check_forwards(footprint: Footprint, targets: Pairs, sources: Array) -> None:
    flow, refuse = footprint.flow, footprint.matches.refuse
    late = flow.written_at[sources] >= flow.written_at[targets.id]
    refuse(
        targets,
        late,
        footprint.matches.about("{} is written before the value that would replace it"),
    )
    producers = flow.producer[sources]
    crosses = (producers != NONE) & (
        flow.device[producers] != flow.device[flow.producer[targets.id]]
    )
    if not footprint.matches.rule.declaration.inexact:
        refuse(
            targets,
            crosses,
            footprint.matches.about("{} is on another device than its replacement"),
        )


def resolve(footprint: Footprint, targets: Pairs, sources: Array, gone: Array) -> Array | None:
    """Return the blob that each blob becomes, or None after refusing matches that cannot apply.

    `gone` has the ops that the matches remove.
    """
    graph, flow = footprint.graph, footprint.flow
    refuse, about = footprint.matches.refuse, footprint.matches.about
    pinned = flow.pinned_without(gone)
    stays = pinned[targets.id]
    parent = np.arange(len(graph.blobs))
    parent[targets.id[~stays]] = sources[~stays]
    root = roots(parent)
    last_read_at = flow.last_read_at.copy()
    np.maximum.at(last_read_at, root, flow.last_read_at)
    since, until = pinned_windows(graph, pinned, last_read_at)

    free, kept, giver = targets.where(~stays), targets.where(stays), root[sources[stays]]
    overwritten = flow.last_read_at[free.id] >= until[root[free.id]]
    refused = refuse(free, overwritten, about("{} protects a value that is later overwritten"))
    cannot_give = pinned[giver] | ~is_first(giver)
    cannot_give |= (flow.written_at[giver] <= since[kept.id]) | (
        last_read_at[giver] >= until[kept.id]
    )
    refused |= refuse(
        kept, cannot_give, about("{} must keep its name, and its replacement cannot take it")
    )
    if refused:
        return None
    parent = np.arange(len(graph.blobs))
    parent[giver] = kept.id
    result: Array = parent[root]
    return result


def apply_forwards(graph: Graph, becomes: Array) -> Graph:
    """Return the graph with each blob replaced by the one that it becomes."""
    becomes = np.append(becomes, np.arange(len(becomes), len(graph.blobs)))
    gone = np.flatnonzero(becomes != np.arange(len(becomes)))
    blobs = graph.blobs.update(gone, alive=False, became=becomes[gone])
    edges = replace(graph.edges, blob=becomes[graph.edges.blob])
    overwrites = np.where(blobs.overwrites == NONE, NONE, becomes[blobs.overwrites])

    # An op that now reads a value twice may no longer overwrite it, nor may a new producer.
    written = edges.take(edges.writes)
    target = np.full(len(graph.ops), NONE)
    in_place = written.take(overwrites[written.blob] != NONE)
    target[in_place.op] = overwrites[in_place.blob]
    reads_target = ~edges.writes & (edges.blob == target[edges.op])
    rewired = np.bincount(edges.op[edges.blob != graph.edges.blob], minlength=len(target)) > 0
    twice = rewired & (np.bincount(edges.op[reads_target], minlength=len(target)) > 1)
    overwrites[written.blob[twice[written.op] & ~graph.flow.has_effect[written.op]]] = NONE
    overwrites[edges.blob[edges.writes & (edges.blob != graph.edges.blob)]] = NONE
    return replace(graph, blobs=replace(blobs, overwrites=overwrites), edges=edges)
