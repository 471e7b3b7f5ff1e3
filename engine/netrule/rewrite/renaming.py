"""The actions `rename y like x` and `rename y to "name"`."""

from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, distinct_rows, ids, is_first, mask, roots
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.rewrite.matches import Matches, Pairs
from netrule.rewrite.names import find_losers, settle, without_broken_links


def rename_like(matches: Matches, action: syntax.RenameLike) -> tuple[Graph, Array]:
    """Link blobs into paths in time, and give each path one name.

    That is the name of the output that the path ends in, if it does, and else the name that the
    rule points to. Runs of in-place writes are renamed whole.
    """
    graph = without_broken_links(matches.graph)
    blobs, flow, everyone = graph.blobs, graph.flow, np.arange(matches.count)
    subject, model = matches.ids(action.target.name), matches.ids(action.source_blob.name)
    matches.refuse_matches(
        (subject == NONE) | (model == NONE) | (subject == model), "it needs two blobs"
    )
    if not graph.dialect.reuses_names:
        matches.refuse_matches(everyone, "this format writes each name once")
    is_forward = flow.written_at[model] < flow.written_at[subject]
    early, late = np.where(is_forward, model, subject), np.where(is_forward, subject, model)

    def refuse(which: Array, wrong: Array, text: str) -> None:
        matches.refuse(
            Pairs(everyone, which), wrong, lambda b: text.format(f'"{graph.blob_name(b)}"')
        )

    head = roots(np.where(blobs.overwrites == NONE, np.arange(len(blobs)), blobs.overwrites))
    early_head, late_head = head[early], head[late]
    pinned = np.flatnonzero(flow.is_pinned)
    is_only_pinned_version = (
        np.bincount(blobs.name[pinned], minlength=len(graph.names))[blobs.name] == 1
    )
    can_lend = ~flow.is_held & (blobs.role == Role.ACTIVATION) & is_only_pinned_version
    in_place = flow.last_read_at[early] == flow.written_at[late]
    is_done = (blobs.overwrites[late] == early) | (
        ~in_place & (blobs.name[early] == blobs.name[late])
    )

    refuse(
        early,
        ~is_done & mask(len(blobs), head[pinned])[early_head],
        "{} must keep its name and its value",
    )
    unyielding = pinned[~can_lend[pinned]]
    refuse(
        late,
        ~is_done & mask(len(blobs), head[unyielding])[late_head],
        "{} neither gives nor takes a name",
    )
    overlaps = (flow.last_read_at[early] > flow.written_at[late]) | (
        flow.written_at[early] == flow.written_at[late]
    )
    refuse(early, overlaps, "{} is still needed by then")
    refuse(
        early,
        ~is_done & mask(len(blobs), blobs.overwrites[blobs.overwrites != NONE])[early],
        "{} is overwritten already",
    )
    refuse(late, ~is_done & (blobs.overwrites[late] != NONE), "{} overwrites another blob already")
    refuse(
        late,
        in_place & ~is_done & ~_may_overwrite(graph, early, late),
        "the op that writes {} cannot do so in place",
    )

    is_inner = np.isin(blobs.name[late], blobs.name[blobs.net != MAIN_NET])
    refuse(late, ~is_done & ~is_forward & is_inner, "a nested net uses the name of {}")

    # Links that hold already are part of the paths, so that a path is renamed whole.
    rows = np.flatnonzero(matches.allowed & (blobs.overwrites[late] != early))
    is_free = ~mask(len(blobs), head[pinned])
    can_join = is_free[early_head] & is_free[late_head] & (early_head != late_head)
    rows = rows[(~is_done | can_join)[rows]]
    rows = rows[is_first(late_head[rows])]
    rows = rows[is_first(early_head[rows])]
    parent = np.arange(len(blobs))
    parent[late_head[rows]] = early_head[rows]
    path = roots(parent)[head]

    named_after = np.arange(len(blobs))
    backward = rows[~is_forward[rows]]
    lenders = late[backward]
    order = np.argsort(flow.written_at[lenders], kind="stable")
    lenders = lenders[order]
    named_after[path[lenders]] = lenders
    named_after[path[pinned]] = pinned
    links = rows[in_place[rows]]
    renamed = replace(blobs, name=blobs.name[named_after[path]]).update(
        late[links], overwrites=early[links]
    )
    applied = mask(matches.count, rows[~is_done[rows]])
    return (
        settle(replace(graph, blobs=renamed), path) if applied.any() else matches.graph
    ), applied


def rename_to(matches: Matches, action: syntax.RenameTo) -> tuple[Graph, Array]:
    """Give blobs the names that the rule computes, where no other value is in the way."""
    graph = settle(matches.graph)
    flow, subject = graph.flow, matches.ids(action.target.name)
    wanted = matches.values(matches.rule.leaves[action.name])
    matches.refuse_matches(
        (subject == NONE) | np.array([not name for name in wanted]), "it needs a blob and a name"
    )
    known = {name: index for index, name in enumerate(graph.names)}
    names = ids(known.setdefault(name or "", len(known)) for name in wanted)
    pairs = Pairs(np.arange(matches.count), subject)
    changes = names != graph.blobs.name[subject]

    def refuse(wrong: Array, text: str) -> bool:
        return matches.refuse(
            pairs, wrong & changes, lambda b: text.format(f'"{graph.blob_name(b)}"')
        )

    refuse(flow.is_pinned[subject], "{} must keep its name")
    reserved = graph.blobs.alive & (
        flow.is_held | (graph.blobs.net != MAIN_NET) | (graph.blobs.role != Role.ACTIVATION)
    )
    refuse(
        np.isin(names, graph.blobs.name[reserved]),
        "{} cannot take a name that an input, a weight or a nested net has",
    )
    while True:
        rows = np.flatnonzero(matches.allowed)
        rows = rows[is_first(subject[rows])]
        rows = rows[changes[rows]]
        if not len(rows):
            return matches.graph, mask(matches.count, rows)
        newcomers = mask(len(graph.blobs), subject[rows])
        proposed = replace(
            graph, names=list(known), blobs=graph.blobs.update(subject[rows], name=names[rows])
        )
        proposed = _with_new_links(without_broken_links(proposed), newcomers)
        losers = find_losers(proposed, np.arange(len(newcomers)), newcomers)
        if not refuse(
            losers[subject], "the name that {} would take holds a value that is still needed"
        ):
            return settle(proposed), mask(matches.count, rows)


def _with_new_links(graph: Graph, renamed: Array) -> Graph:
    """Make an op in place, if it may be, where a rename gave its input and output one name."""
    blobs, flow = graph.blobs, graph.flow
    late, origin = Pairs(flow.reads.blob, flow.reads.op).join(flow.writes.op, flow.writes.blob)
    early, result = flow.reads.blob[origin], late.id
    links = (blobs.name[early] == blobs.name[result]) & (renamed[early] | renamed[result])
    links &= (flow.last_read_at[early] == flow.written_at[result]) & _may_overwrite(
        graph, early, result
    )
    return replace(graph, blobs=blobs.update(result[links], overwrites=early[links]))


def _may_overwrite(graph: Graph, early: Array, late: Array) -> Array:
    """Return whether the op that writes `late` reads `early` once, in the paired slot."""
    flow = graph.flow
    ops = flow.producer[late]
    keys = flow.reads.op << 32 | flow.reads.blob
    slots, origin = Pairs(ops, ops << 32 | early).join(keys, flow.reads.slot)
    read_slot, write_slot = np.full(len(ops), NONE), np.full(len(graph.blobs), NONE)
    read_slot[origin], write_slot[flow.writes.blob] = slots.id, flow.writes.slot
    columns = np.append(graph.ops.settings, NONE)[ops], read_slot, write_slot[late]
    first, index = distinct_rows(*columns)
    allowed = [
        (spelling := graph.settings[settings].spelling) is not None
        and (read, write) in spelling.in_place
        for settings, read, write in zip(
            *(column[first].tolist() for column in columns), strict=True
        )
    ]
    result: Array = np.array(allowed, bool)[index] & (np.bincount(origin, minlength=len(ops)) == 1)
    return result
