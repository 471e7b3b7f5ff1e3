"""Pair the nodes of two models.

Nodes with a hash that is unique in both are paired first. Each pair then offers its neighbours, and
a looser way of pairing gets its turn only when every stricter one has nothing left.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, product

from netrule.comparing.keys import Detail, Key, Keys, Reach, Step
from netrule.comparing.mending import mend

Pair = tuple[int, int]
Near = tuple[Sequence[Sequence[Step]], Sequence[Sequence[Step]]]

_WHOLE = [(detail, Reach.BOTH) for detail in (Detail.VALUES, Detail.TYPES, Detail.KIND)]
_HALVES = list(product((Detail.VALUES, Detail.TYPES), (Reach.ABOVE, Reach.BELOW)))
_TELLING = [*_WHOLE, *_HALVES]
_OWN: Sequence[Key] = [(detail, Reach.OWN) for detail in (Detail.VALUES, Detail.TYPES)]
_NAME, _KIND = (Detail.NAME, Reach.OWN), (Detail.KIND, Reach.OWN)
_SPELLING = (Detail.SPELLING, Reach.OWN)
_MOST_SEARCHED = 48


def pair_nodes(old: Keys, new: Keys) -> dict[int, int]:
    """Return the node of `new` for each node of `old` that has one."""
    return _Pairing(old, new).run()


class _Pairing:
    def __init__(self, old: Keys, new: Keys) -> None:
        self.sides = old, new
        self.partners: tuple[dict[int, int], dict[int, int]] = ({}, {})
        self.ways: Sequence[Callable[[Pair, Near], Iterable[Pair]]] = (
            partial(self._neighbours, keys=(*_TELLING, *_OWN), ties=False),
            partial(self._neighbours, keys=(*_TELLING, *_OWN), ties=True),
            partial(self._nearest, keys=_OWN, depth=2),
            partial(self._neighbours, keys=(_NAME, _KIND), ties=True),
            partial(self._nearest, keys=(*_OWN, _NAME, _KIND, _SPELLING), depth=12),
        )
        self.waiting: list[deque[Pair]] = [deque() for _ in self.ways]

    def run(self) -> dict[int, int]:
        loosest = len(self.ways) - 1
        # Users feed and fetch by name, so a name that both have is the same input or output.
        ends = self._free_nodes(lambda node: node.role in ("input", "output"))
        self._take(self._alike(ends, [_NAME], ties=True), -1)
        # After an edit, a renamed output may look like another one, so its place is surer.
        if sorted(self.sides[0][_WHOLE[-1]]) != sorted(self.sides[1][_WHOLE[-1]]):
            self._take(self._ends_in_order("output", listed_only=True), -1)
        self._take(self._alike(self._free_nodes(), _WHOLE), -1)
        weighted = self._free_nodes(lambda node: any(read.weight for read in node.reads))
        self._take(self._alike(weighted, _OWN[:1]), -1)
        for key in _HALVES:
            ops = self._free_nodes(lambda node: node.role == "op")
            self._take(self._alike(ops, [key]), -1)
            self._settle(0)
        self._settle(loosest)
        self._take(self._alike(self._free_nodes(), _TELLING, ties=True), loosest)
        self._take(self._ends_in_order("input", listed_only=False), loosest)
        self._take(self._ends_in_order("output", listed_only=False), loosest)
        self._take(self._alike(self._free_nodes(), [_NAME]), loosest)
        mend(self.sides, self.partners)
        return self.partners[0]

    def _ends_in_order(self, role: str, listed_only: bool) -> Iterable[Pair]:
        ends = self._free_nodes(lambda n: n.role == role and (n.is_listed or not listed_only))
        return self._alike(ends, [_KIND], ties=True) if len(ends[0]) == len(ends[1]) else ()

    def _free_nodes(self, test: Callable[..., bool] = bool) -> list[list[Step]]:
        return [
            [Step(i, ("", 0)) for i, node in enumerate(side.nodes) if i not in taken and test(node)]
            for side, taken in zip(self.sides, self.partners, strict=True)
        ]

    def _take(self, pairs: Iterable[Pair], level: int) -> None:
        """Accept each pair, and follow it up to `level` before the next is chosen."""
        for old, new in pairs:
            self.partners[0][old], self.partners[1][new] = new, old
            for queue in self.waiting:
                queue.append((old, new))
            self._settle(level)

    def _settle(self, level: int) -> None:
        if level < 0:
            return
        self._settle(level - 1)
        (old, new), (old_taken, new_taken) = self.sides, self.partners
        while self.waiting[level]:
            a, b = pair = self.waiting[level].popleft()
            for near in ((old.below, new.below), (old.above, new.above)):
                if any(step.node not in old_taken for step in near[0][a]) and any(
                    step.node not in new_taken for step in near[1][b]
                ):
                    self._take(self.ways[level](pair, near), level - 1)

    def _alike(
        self, candidates: Sequence[Sequence[Step]], keys: Iterable[Key], ties: bool = False
    ) -> Iterator[Pair]:
        """Yield free nodes with an equal hash. With `ties`, several such are paired in order."""
        for key in keys:
            free = [
                dict.fromkeys(step for step in steps if step.node not in taken)
                for steps, taken in zip(candidates, self.partners, strict=True)
            ]
            if not all(free):
                return
            groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
            for side, steps in enumerate(free):
                hashes = self.sides[side][key]
                for node, way in steps:
                    groups[hashes[node], way][side].append(node)
            for olds, news in groups.values():
                if ties or len(olds) == len(news) == 1:
                    yield from zip(self._free(0, olds), self._free(1, news), strict=False)

    def _free(self, side: int, nodes: Iterable[int]) -> Iterator[int]:
        return (node for node in nodes if node not in self.partners[side])

    def _neighbours(
        self, pair: Pair, near: Near, keys: Sequence[Key], ties: bool
    ) -> Iterator[Pair]:
        return self._alike((near[0][pair[0]], near[1][pair[1]]), keys, ties)

    def _nearest(self, pair: Pair, near: Near, depth: int, keys: Sequence[Key]) -> Iterator[Pair]:
        """Look past nodes that have no partner. A looser key counts as a step further."""
        while True:
            olds, news = (self._reached(s, pair[s], near[s], depth) for s in (0, 1))
            options = []
            for looseness, key in enumerate(keys):
                old_hashes, new_hashes = self.sides[0][key], self.sides[1][key]
                nearest = {new_hashes[node]: node for node in reversed(news)}
                options += [
                    (olds[old] + news[new] + looseness, old, new)
                    for old in olds
                    if (new := nearest.get(old_hashes[old])) is not None
                ]
            if not options:
                return
            yield min(options)[1:]

    def _reached(
        self, side: int, start: int, near: Sequence[Sequence[Step]], depth: int
    ) -> dict[int, int]:
        """Return the distance of some free nodes, the nearest first."""
        distances: dict[int, int] = {}
        frontier = [start]
        for distance in range(1, depth + 1):
            found = (step.node for node in frontier for step in near[node])
            fresh = (node for node in self._free(side, found) if node not in distances)
            frontier = list(islice(fresh, _MOST_SEARCHED - len(distances)))
            distances |= dict.fromkeys(frontier, distance)
        return distances
