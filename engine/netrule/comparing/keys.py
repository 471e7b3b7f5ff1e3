"""Hashes of nodes and their surroundings. They only suggest pairs, so a collision is harmless."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from netrule.comparing.nodes import Node


class Detail(Enum):
    """How much of a node a hash sees."""

    SPELLING = auto()
    """Its type in the file, which is another kind in another format or opset."""
    KIND = auto()
    TYPES = auto()
    """Also its arguments, and the types of its weights."""
    VALUES = auto()
    """Also the values of its weights."""
    NAME = auto()
    """Its kind, and the name of its first output."""


class Reach(Enum):
    OWN = auto()
    ABOVE = auto()
    BELOW = auto()
    BOTH = auto()


Key = tuple[Detail, Reach]


class Step(NamedTuple):
    node: int
    way: tuple[str, int]
    """The reader's port, and the writer's slot."""


class Keys:
    def __init__(self, nodes: Sequence[Node], places: Sequence[str]) -> None:
        """`places` has, for each net, the argument that holds it."""
        self.nodes, self._places = nodes, places
        self.above: list[list[Step]] = [[] for _ in nodes]
        self.below: list[list[Step]] = [[] for _ in nodes]
        for index, node in enumerate(nodes):
            for read in node.reads:
                if read.node is not None:
                    self.above[index].append(Step(read.node, (read.port, read.slot)))
                    self.below[read.node].append(Step(index, (read.port, read.slot)))
        self._known: dict[Key, list[int]] = {}

    def __getitem__(self, key: Key) -> list[int]:
        if key not in self._known:
            self._known[key] = self._hashes(*key)
        return self._known[key]

    def _hashes(self, detail: Detail, reach: Reach) -> list[int]:
        if reach is Reach.OWN:
            return [self._label(node, detail) for node in self.nodes]
        hashes = list(self[detail, Reach.ABOVE if reach is Reach.BOTH else Reach.OWN])
        order = range(len(hashes))
        steps, order = (self.above, order) if reach is Reach.ABOVE else (self.below, order[::-1])
        for index in order:
            near = sorted(hash((hashes[node], way)) for node, way in steps[index])
            hashes[index] = hash((hashes[index], *near))
        return hashes

    def _label(self, node: Node, detail: Detail) -> int:
        kind = node.role, node.kind, self._places[node.net]
        if detail is Detail.SPELLING:
            return hash((node.ref.type, kind[2]) if node.role == "op" else kind)
        if detail is Detail.KIND:
            return hash(kind)
        if detail is Detail.NAME:
            return hash((kind, node.ref.name))
        weights = sorted(
            hash((read.port, read.weight.content if detail is Detail.VALUES else read.weight.type))
            for read in node.reads
            if read.weight
        )
        return hash((kind, *node.arguments.items(), *weights))
