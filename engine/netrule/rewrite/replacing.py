"""One round of a rule that replaces, inserts or removes ops."""

from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, ids, mask, objects
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.operands import with_operand_arguments
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.rewrite import forwarding
from netrule.rewrite.arithmetic import compute
from netrule.rewrite.building import Builder
from netrule.rewrite.evaluation import evaluate
from netrule.rewrite.guards import Footprint
from netrule.rewrite.matches import Matches, Pairs
from netrule.rewrite.names import with_fresh_names
from netrule.rewrite.operands import with_operand_inputs
from netrule.rewrite.weights import as_weights


def replace_ops(matches: Matches) -> tuple[Graph, Array]:
    """Return the graph after a conflict-free set of the matches, and which those were."""
    rule, graph, flow = matches.rule, matches.graph, matches.graph.flow
    built_names = [name for build in rule.builds for name in build.outputs]
    read_names = [
        i for b in rule.builds for i in b.inputs if isinstance(i, str) and i not in built_names
    ]
    built = Pairs.concat(matches.pairs(name) for name in built_names if name in rule.columns)
    inputs = Pairs.concat(map(matches.pairs, read_names))
    targets, sources = _forwards(matches)
    evaluated = Pairs.concat(
        matches.pairs(a.target.name)
        for a in rule.declaration.actions
        if isinstance(a, syntax.Evaluate)
    )
    results, _ = evaluated.join(flow.writes.op, flow.writes.blob)
    results = results.where((flow.read_count[results.id] > 0) | flow.is_output[results.id])
    constants = Pairs.concat([*map(matches.pairs, rule.constants), results])

    used = Pairs.concat([inputs, Pairs(targets.match, sources)])
    footprint = Footprint(matches, Pairs.concat([built, targets, constants]), used)
    footprint.check_ops()
    only_removes = all(isinstance(action, syntax.Remove) for action in rule.declaration.actions)
    if only_removes and np.bincount(footprint.consumed.match).max(initial=0) <= 1:
        compute(matches)
        footprint.check_surviving_readers()
    else:
        footprint.check_other_readers()
    matches.refuse(
        constants, flow.is_pinned[constants.id], matches.about("{} must stay the result of an op")
    )
    forwarding.check_forwards(footprint, targets, sources)
    for name in built_names:
        if rule.columns.get(name) == "blob":
            matches.refuse_matches(matches.ids(name) == NONE, f"it has no output {name} to build")
    time = footprint.place(built, inputs) if rule.builds else np.zeros(matches.count, np.int64)
    if not matches.allowed.any():
        return graph, matches.allowed

    operands = [node for build in rule.builds for node in build.inputs if not isinstance(node, str)]
    arguments = [n for b in rule.builds for n in (*b.args.values(), *b.placement.values())]
    values = compute(matches, [*operands, *rule.constants.values()], arguments)
    weights = evaluate(matches, evaluated)
    for column, node in rule.constants.items():
        pairs = matches.pairs(column)
        pairs = pairs.where(matches.allowed[pairs.match])
        weights.update(zip(pairs.id.tolist(), values.weights[node][pairs.match], strict=True))
    builder = Builder(footprint, values) if rule.builds else None

    # A match that moves a result also claims its inputs' producers, which could move as well.
    moves = mask(matches.count, built.match[time[built.match] != 2 * flow.written_at[built.id]])
    anchors = Pairs(inputs.match, flow.producer[inputs.id])
    anchors = anchors.where(moves[anchors.match] & (anchors.id != NONE))
    becomes = None
    while becomes is None:
        chosen = footprint.choose(anchors)
        gone = footprint.consumed.id[chosen[footprint.consumed.match]]
        live = chosen[targets.match]
        becomes = (
            forwarding.resolve(footprint, targets.where(live), sources[live], gone)
            if live.any()
            else np.arange(0)
        )
    if not chosen.any():
        return graph, chosen

    graph = replace(
        graph,
        ops=graph.ops.update(gone, alive=False),
        blobs=graph.blobs.update(
            footprint.vanishing.id[chosen[footprint.vanishing.match]], alive=False
        ),
        edges=graph.edges.take(~mask(len(graph.ops), gone)[graph.edges.op]),
    )
    new_times = np.empty(0, np.int64)
    if builder:
        graph, match_of_new = builder.apply(graph, np.flatnonzero(chosen))
        new_times = time[match_of_new]
    if len(folded := constants.id[chosen[constants.match]]):
        homes = graph.ops.placement[flow.producer[folded]]
        graph = as_weights(
            graph, folded, objects(map(weights.get, folded.tolist())), homes, rule.name
        )
        graph = _with_own_names(graph, folded)
    if len(becomes):
        graph = forwarding.apply_forwards(graph, becomes)
    graph = with_operand_inputs(_renumbered(graph, new_times), len(matches.graph.ops), rule.name)
    if builder and builder.numbers:
        from netrule.rewrite.numbers import with_fitting_numbers

        graph = with_fitting_numbers(matches.graph, graph, builder.numbers, rule)
    return with_operand_arguments(_tidied(graph)), chosen


def _forwards(matches: Matches) -> tuple[Pairs, Array]:
    """Return the blobs that others replace, and those others."""
    targets, sources = [], []
    for target, source in matches.rule.forwards.items():
        old, new = matches.pairs(target), matches.pairs(source)
        counts = [np.bincount(pairs.match, minlength=matches.count) for pairs in (old, new)]
        even = counts[0] == counts[1]
        matches.refuse_matches(
            ~even & (counts[0] > 0), f"{source} has no blob for each of {target}"
        )
        targets.append(old.where(even[old.match]))
        sources.append(new.where(even[new.match]))
    return Pairs.concat(targets), Pairs.concat(sources).id


def _with_own_names(graph: Graph, weights: Array) -> Graph:
    """A weight holds its name for the whole run, so it cannot share one."""
    shared = weights[np.bincount(graph.blobs.name)[graph.blobs.name[weights]] > 1]
    graph, fresh = with_fresh_names(graph, map(graph.blob_name, shared.tolist()))
    return replace(graph, blobs=graph.blobs.update(shared, name=fresh))


def _renumbered(graph: Graph, new_times: Array) -> Graph:
    """Give each op its position. The last rows of `ops` are new, and go at `new_times`."""
    times = 2 * graph.ops.position
    times[len(times) - len(new_times) :] = new_times
    rows = np.flatnonzero(graph.ops.alive & (graph.ops.net == MAIN_NET))
    rows = rows[np.argsort(times[rows], kind="stable")]
    return replace(graph, ops=graph.ops.update(rows, position=np.arange(len(rows))))


def _tidied(graph: Graph) -> Graph:
    """Drop the state that no run reads any more, and the computed weights that no op does."""
    blobs = graph.blobs
    is_read = mask(len(blobs), graph.edges.blob[~graph.edges.writes])
    blobs = blobs.update((blobs.carries != NONE) & ~is_read[blobs.carries], carries=NONE)
    needed = is_read | mask(len(blobs), graph.ports.blob[graph.ports.is_output])
    unread = np.flatnonzero(blobs.alive & (blobs.role == Role.WEIGHT) & ~needed)
    computed = ids(
        b for b, t in zip(unread.tolist(), blobs.tensor[unread], strict=True) if t and not t.fill
    )
    return without_blobs(replace(graph, blobs=blobs), computed)


def without_blobs(graph: Graph, rows: Array) -> Graph:
    blobs = graph.blobs.update(rows, alive=False, tensor=None)
    return replace(graph, blobs=blobs, ports=graph.ports.take(blobs.alive[graph.ports.blob]))
