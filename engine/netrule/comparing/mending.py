"""Where an op was added beside one just like it, make sure that the right one has the partner."""

from collections.abc import Collection, Sequence
from itertools import islice

from netrule.comparing.keys import Detail, Keys, Reach

_MOST_READERS = 64


def mend(sides: Sequence[Keys], partners: Sequence[dict[int, int]]) -> None:
    """Move a partner to a like neighbour whose readers agree better with the partner's own."""
    for side, other in ((0, 1), (1, 0)):
        keys, mine, theirs = sides[side], partners[side], partners[other]
        for free in [node for node in range(len(keys.nodes)) if node not in mine]:
            labels = keys[Detail.VALUES, Reach.OWN]
            for held, _ in (*keys.above[free], *keys.below[free]):
                if held not in mine or labels[held] != labels[free]:
                    continue
                partner = mine.pop(held)
                wanted = {theirs[node] for node in _readers(sides[other], partner, theirs)}
                best = min(held, free, key=lambda node: len(_readers(keys, node, mine) ^ wanted))
                mine[best], theirs[partner] = partner, best
                if best == free:
                    break


def _readers(keys: Keys, start: int, paired: Collection[int]) -> set[int]:
    """Return the paired nodes that read `start`, directly or through unpaired ones."""
    reached = [start]
    for node in islice(reached, _MOST_READERS):
        if node == start or node not in paired:
            reached += [step.node for step in keys.below[node][:_MOST_READERS]]
    return {node for node in reached[1:] if node in paired}
