"""Settle the names that rules propose, as a register allocator does.

Time has two steps per op: the op at position p reads at 2p, and writes at 2p + 1.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, ids, mask, roots
from netrule.graph.flow import FOREVER
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.tensors import Array


def with_fresh_names(graph: Graph, wanted: Iterable[str]) -> tuple[Graph, Array]:
    """Add a name for each wanted one that no net of the model uses. Return their ids too."""
    names = [*graph.names, *wanted]
    if len(set(names)) < len(names):
        taken, counts = set(graph.names), Counter[str]()
        for index in range(len(graph.names), len(names)):
            name = base = names[index]
            while name in taken:
                counts[base] += 1
                name = f"{base}_{counts[base]}"
            taken.add(name)
            names[index] = name
    return replace(graph, names=names), np.arange(len(graph.names), len(names))


def settle(graph: Graph, groups: Array | None = None) -> Graph:
    """Give a fresh name to each blob whose own would change the dataflow.

    Blobs with one value of `groups` are renamed together; by default, runs of in-place writes are.
    Those that lead up to a pinned blob keep their name before others do.
    """
    while True:
        graph = without_broken_links(graph)
        groups = _chains(graph) if groups is None else groups
        leads_to_pinned = mask(len(groups), groups[graph.flow.is_pinned])[groups]
        losers = np.flatnonzero(find_losers(graph, groups, ~leads_to_pinned))
        if not len(losers):
            return graph
        _, first, unit = np.unique(groups[losers], return_index=True, return_inverse=True)
        graph, fresh = with_fresh_names(graph, map(graph.blob_name, losers[first].tolist()))
        graph, groups = replace(graph, blobs=graph.blobs.update(losers, name=fresh[unit])), None


def without_broken_links(graph: Graph) -> Graph:
    """Forget each in-place write whose input has another name now, or is still needed."""
    blobs, flow = graph.blobs, graph.flow
    linked = np.flatnonzero(blobs.overwrites != NONE)
    old = blobs.overwrites[linked]
    holds = blobs.alive[linked] & blobs.alive[old] & (blobs.name[linked] == blobs.name[old])
    holds &= flow.last_read_at[old] == flow.written_at[linked]
    if holds.all():
        return graph
    return replace(graph, blobs=blobs.update(linked[~holds], overwrites=NONE))


def find_losers(graph: Graph, groups: Array, newcomers: Array) -> Array:
    """Return which blobs must give up their name. Pinned ones never do, and newcomers do first."""
    blobs, flow = graph.blobs, graph.flow
    # Unless it is meant to be in place, a result also claims its name while its op reads.
    start = 2 * flow.written_at + (blobs.overwrites != NONE)
    end = np.maximum(2 * flow.written_at + 1, 2 * flow.last_read_at)
    is_read_source = (blobs.role != Role.ACTIVATION) & (flow.read_count > 0)
    is_read_source[blobs.carries[blobs.carries != NONE]] = False
    end[flow.is_output | is_read_source | (not graph.dialect.reuses_names)] = FOREVER

    rows = np.flatnonzero(blobs.alive & (blobs.net == MAIN_NET) & ~blobs.omitted)
    rows = rows[np.lexsort((start[rows], blobs.name[rows]))]
    clashes = (blobs.name[rows[1:]] == blobs.name[rows[:-1]]) & (start[rows[1:]] <= end[rows[:-1]])
    rows = rows[np.isin(blobs.name[rows], blobs.name[rows[1:][clashes]])]
    if not len(rows):
        return mask(len(blobs), rows)

    # An op that a rule has just built relies on no name yet.
    pinned = flow.pinned_without(np.flatnonzero(graph.ops.sources != None))[rows]  # noqa: E711
    _, first, unit = np.unique(np.where(pinned, ~rows, groups[rows]), True, True)
    unit_end = np.full(len(first), NONE)
    np.maximum.at(unit_end, unit, end[rows])
    heads = rows[first]
    rank = np.where(pinned[first], 0, 1 + newcomers[heads])
    order = np.lexsort((start[heads], rank))
    claims: dict[int, tuple[list[int], list[int]]] = {}
    lost = []
    columns = (order, blobs.name[heads[order]], start[heads[order]], unit_end[order], rank[order])
    for index, name, since, until, priority in zip(*(c.tolist() for c in columns), strict=True):
        starts, ends = claims.setdefault(name, ([], []))
        at = bisect_left(starts, since)
        is_free = (at == 0 or ends[at - 1] < since) and (at == len(starts) or until < starts[at])
        if is_free or priority == 0:
            starts.insert(at, since)
            ends.insert(at, until)
        else:
            lost.append(index)
    return mask(len(blobs), rows[np.isin(unit, ids(lost))])


def _chains(graph: Graph) -> Array:
    overwrites, pinned = graph.blobs.overwrites, graph.flow.is_pinned
    linked = (overwrites != NONE) & ~pinned[overwrites]
    return roots(np.where(linked, overwrites, np.arange(len(overwrites))))


def pinned_windows(graph: Graph, pinned: Array, last_read_at: Array) -> tuple[Array, Array]:
    """Return the positions between which each pinned blob has its name to itself.

    They are the last use of the pinned version before it, and the write of the one after it.
    """
    blobs, written_at = graph.blobs, graph.flow.written_at
    since, until = np.full(len(blobs), -FOREVER), np.full(len(blobs), FOREVER)
    if graph.dialect.has_names:
        rows = np.flatnonzero(pinned & (blobs.net == MAIN_NET) & ~blobs.omitted)
        rows = rows[np.lexsort((written_at[rows], blobs.name[rows]))]
        same = blobs.name[rows[1:]] == blobs.name[rows[:-1]]
        earlier, later = rows[:-1][same], rows[1:][same]
        since[later] = np.maximum(written_at, last_read_at)[earlier]
        until[earlier] = written_at[later]
    return since, until
