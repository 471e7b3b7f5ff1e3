"""The action `y = x` where y is a weight: its readers read x, and it leaves the model."""

import numpy as np

from netrule.graph.columns import NONE, ids, is_first, mask
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.operands import with_operand_arguments
from netrule.graph.settings import Placement
from netrule.graph.tensors import Array
from netrule.rewrite.arithmetic import compute
from netrule.rewrite.forwarding import apply_forwards
from netrule.rewrite.matches import Matches
from netrule.rewrite.replacing import without_blobs


def merges_weights(matches: Matches) -> bool:
    """Whether a rule does nothing but replace one blob, which is a constant in every match."""
    rule = matches.rule
    if rule.consumed or len(rule.declaration.actions) != 1 or not rule.forwards:
        return False
    (target,) = rule.forwards
    is_constant = np.append(matches.graph.flow.is_constant, False)
    return rule.columns[target] == "blob" and bool(is_constant[matches.ids(target)].all())


def merge_weights(matches: Matches) -> tuple[Graph, Array]:
    graph, flow, blobs = matches.graph, matches.graph.flow, matches.graph.blobs
    ((target, source),) = matches.rule.forwards.items()
    pairs, old, new = matches.pairs(target), matches.ids(target), matches.ids(source)
    places = [placement.within(Placement()) for placement in graph.placements]
    device = ids(map(places.index, places))[blobs.placement]
    for wrong, text in (
        ((new == NONE) | ~flow.is_constant[new], "can only give way to another constant"),
        ((blobs.net[old] != MAIN_NET) | (blobs.net[new] != MAIN_NET), "involves a nested net"),
        (flow.is_output[old] | flow.is_held[old] | blobs.omitted[old], "must keep its name"),
        (device[old] != device[new], "is on another device than its replacement"),
    ):
        matches.refuse(pairs, wrong, matches.about("{} " + text))
    compute(matches)
    allowed = np.flatnonzero(matches.allowed)
    chosen = allowed[is_first(old[allowed]) & ~np.isin(new[allowed], old[allowed])]
    becomes = np.arange(len(blobs))
    becomes[old[chosen]] = new[chosen]
    merged = without_blobs(apply_forwards(graph, becomes), old[chosen])
    return with_operand_arguments(merged), mask(matches.count, chosen)
