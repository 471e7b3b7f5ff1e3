"""Say how paired nodes differ, and which nodes and weights have no partner."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest

from netrule.comparing.nodes import Node, Nodes, Read
from netrule.comparing.result import Change, Ref
from netrule.comparing.weights import Weight, weight_change
from netrule.graph.columns import NONE
from netrule.graph.tensors import TensorType
from netrule.ops.dims import dtypes_clash, shapes_clash
from netrule.ops.summary import blob_types

_ORDER = ("opset", "function", "input", "output", "op", "argument", "wiring", "shape", "weight")
_MOST_ORIGINS = 32
_LONGEST_VALUE = 80

Origins = frozenset[tuple[int, int]] | None
"""Outputs of paired nodes, by their numbers in the old model. None stands for too many."""


def find_changes(old: Nodes, new: Nodes, pairs: Mapping[int, int]) -> list[Change]:
    changes = _Comparison(old, new, pairs).changes()
    return sorted(dict.fromkeys(changes), key=lambda change: _ORDER.index(change.subject))


class _Side:
    def __init__(self, model: Nodes, numbers: Mapping[int, int]) -> None:
        self.model, self.nodes, self.numbers = model, model.nodes, numbers
        self.types = blob_types(model.graph)
        self._through: dict[int, Origins] = {}
        for index, node in enumerate(self.nodes):
            if index not in numbers:
                parts = [self.origins(read) for read in node.reads]
                merged = frozenset[tuple[int, int]]().union(*filter(None, parts))
                self._through[index] = (
                    None if None in parts or len(merged) > _MOST_ORIGINS else merged
                )

    def origins(self, read: Read) -> Origins:
        """Return where a value comes from, looking through the nodes that have no partner."""
        if read.node is None:
            return frozenset()
        if read.node in self._through:
            return self._through[read.node]
        return frozenset({(self.numbers[read.node], read.slot)})

    def is_direct(self, read: Read) -> bool:
        return read.node not in self._through

    def describe(self, read: Read | None) -> str:
        if read is None:
            return "nothing"
        name = f'"{self.model.graph.blob_name(read.blob)}"' if read.blob != NONE else "a result"
        if read.node is None or (ref := self.nodes[read.node].ref).position is None:
            return name
        return f"{name} of op {ref}"

    def unpaired(self) -> Iterator[Node]:
        return (self.nodes[index] for index in self._through)


class _Comparison:
    def __init__(self, old: Nodes, new: Nodes, pairs: Mapping[int, int]) -> None:
        self.pairs = dict(sorted(pairs.items()))
        self.old = _Side(old, {index: index for index in pairs})
        self.new = _Side(new, {after: before for before, after in pairs.items()})
        self.weight_pairs: dict[tuple[Weight, Weight], None] = {}

    def changes(self) -> Iterator[Change]:
        for side in (self.old, self.new):
            for node in side.unpaired():
                yield from self._alone(side, node)
        for before, after in self.pairs.items():
            old, new = self.old.nodes[before], self.new.nodes[after]
            yield from self._arguments(old, new)
            yield from self._wiring(old, new)
            yield from self._shapes(old, new)
        yield from self._weights()

    def _alone(self, side: _Side, node: Node) -> Iterator[Change]:
        if node.role == "state":
            detail = f"the net {'no longer' if side is self.old else 'now'} changes it"
            yield Change("changed", "weight", node.ref, node.ref, detail)
        elif node.role == "op":
            yield self._lone(side, "op", node.ref, f'writes "{node.ref.name}"' * bool(node.writes))
        elif node.role != "link":
            blob = node.writes[0] if node.writes else node.reads[0].blob
            yield self._lone(side, node.role, node.ref, str(side.types[blob]))

    def _lone(self, side: _Side, subject: str, ref: Ref, detail: str) -> Change:
        if side is self.old:
            return Change("removed", subject, ref, None, detail)
        return Change("added", subject, None, ref, detail)

    def _arguments(self, old: Node, new: Node) -> Iterator[Change]:
        if old.kind != new.kind:
            yield Change("changed", "op", old.ref, new.ref, f"kind {old.kind} -> {new.kind}")
        for name in {**old.arguments, **new.arguments}:
            before, after = old.arguments.get(name), new.arguments.get(name)
            if before != after:
                action = "added" if before is None else "removed" if after is None else "changed"
                detail = f"{name} {_shown(before, after)} -> {_shown(after, before)}"
                yield Change(action, "argument", old.ref, new.ref, detail)

    def _wiring(self, old: Node, new: Node) -> Iterator[Change]:
        subject = {"output": "output", "state": "weight"}.get(old.role, "wiring")
        owner = self.old.model.owners.get(old.net, NONE)
        if self.pairs.get(owner, NONE) != self.new.model.owners.get(new.net, NONE):
            yield Change("changed", subject, old.ref, new.ref, "is in another nested net")
        if self.old.model.graph.format == self.new.model.graph.format:
            counts = _output_count(self.old, old), _output_count(self.new, new)
            if counts[0] != counts[1]:
                detail = f"number of outputs {counts[0]} -> {counts[1]}"
                yield Change("changed", subject, old.ref, new.ref, detail)
        for before, after in self._paired_reads(old, new):
            if before and after and before.weight and after.weight:
                self.weight_pairs[before.weight, after.weight] = None
            elif not (before and after and self._may_be_same(before, after)):
                port = before.port if before else after and after.port
                detail = (
                    f"{port} was {self.old.describe(before)}, and is {self.new.describe(after)}"
                )
                yield Change("changed", subject, old.ref, new.ref, detail)

    def _may_be_same(self, before: Read, after: Read) -> bool:
        """An added or removed op explains a difference, unless the value starts elsewhere."""
        old, new = self.old.origins(before), self.new.origins(after)
        if self.old.is_direct(before) and self.new.is_direct(after):
            return old == new and bool(before.weight) == bool(after.weight)
        return not old or not new or not old.isdisjoint(new)

    def _paired_reads(self, old: Node, new: Node) -> Iterator[tuple[Read | None, Read | None]]:
        ports: dict[str, tuple[list[Read], list[Read]]] = defaultdict(lambda: ([], []))
        for side, node in enumerate((old, new)):
            for read in node.reads:
                ports[read.port][side].append(read)
        for olds, news in ports.values():
            if len(olds) + len(news) > 2:
                for key in (_value, _origins, _is_weight):
                    yield from _paired_by(
                        olds, news, partial(key, self.old), partial(key, self.new)
                    )
                if len(olds) == len(news) == 2 and not all(
                    map(self._may_be_same, olds, news, strict=False)
                ):
                    news.reverse()
            yield from zip_longest(olds, news)

    def _shapes(self, old: Node, new: Node) -> Iterator[Change]:
        """A shape that follows from an earlier change is told only at the model's outputs."""
        inputs = [
            (self.old.types[before.blob], self.new.types[after.blob])
            for before, after in (self._paired_reads(old, new) if old.role != "link" else ())
            if before and after and NONE not in (before.blob, after.blob)
            if not (before.weight and after.weight) or old.role == "output"
        ]
        outputs = [
            (self.old.types[before], self.new.types[after])
            for before, after in zip(old.writes, new.writes, strict=False)
        ]
        if old.role == "input":
            subject, found = (
                "input",
                [pair for pair in outputs if _fixed(pair[0]) != _fixed(pair[1])],
            )
        elif old.role == "output":
            subject, found = "output", [pair for pair in inputs if _conflict(*pair)]
        elif old.role == "op" and not any(_conflict(*pair) for pair in inputs):
            subject, found = "shape", [pair for pair in outputs if _conflict(*pair)]
        else:
            return
        for before, after in found:
            detail = f"{'result ' * (subject == 'shape')}{before} -> {after}"
            yield Change("changed", subject, old.ref, new.ref, detail)

    def _weights(self) -> Iterator[Change]:
        changed: dict[tuple[Weight, Weight], str | None] = {}
        claimed: set[Weight] = set()
        for pair in self.weight_pairs:
            changed[pair] = weight_change(*pair)
            # If equal weights were merged or split, the others remain to be told.
            if changed[pair] or claimed.isdisjoint(pair):
                claimed.update(pair)
        olds, news = (
            [w for w in side.model.weights.values() if w not in claimed and not w.is_in_op]
            for side in (self.old, self.new)
        )
        keys: Sequence[Callable[[Weight], Hashable]] = (
            lambda weight: (weight.content, weight.name),
            lambda weight: weight.content,
            lambda weight: weight.name,
        )
        for key in keys:
            changed |= {pair: weight_change(*pair) for pair in _paired_by(olds, news, key, key)}
        for (before, after), detail in changed.items():
            if detail:
                yield Change("changed", "weight", Ref(before.name), Ref(after.name), detail)
        for side, weights in ((self.old, olds), (self.new, news)):
            yield from (self._lone(side, "weight", Ref(w.name), str(w)) for w in weights)


def _paired_by[T](
    olds: list[T],
    news: list[T],
    old_key: Callable[[T], Hashable],
    new_key: Callable[[T], Hashable],
) -> list[tuple[T, T]]:
    """Return items with equal keys other than None, and take them out of both lists."""
    waiting = defaultdict(list)
    for index in reversed(range(len(news))):
        waiting[new_key(news[index])].append(index)
    waiting.pop(None, None)
    found = {i: others.pop() for i, old in enumerate(olds) if (others := waiting.get(old_key(old)))}
    pairs, taken = [(olds[i], news[j]) for i, j in found.items()], set(found.values())
    olds[:] = [item for index, item in enumerate(olds) if index not in found]
    news[:] = [item for index, item in enumerate(news) if index not in taken]
    return pairs


def _value(_: _Side, read: Read) -> Hashable:
    return read.weight and read.weight.content


def _origins(side: _Side, read: Read) -> Hashable:
    return None if read.weight else side.origins(read) or None


def _is_weight(_: _Side, read: Read) -> Hashable:
    return True if read.weight else None


def _output_count(side: _Side, node: Node) -> int:
    return sum(not side.model.graph.blobs.omitted[blob] for blob in node.writes)


def _fixed(type: TensorType) -> TensorType:
    """Return a type without the names of its free sizes."""
    shape = type.shape and tuple(size if isinstance(size, int) else None for size in type.shape)
    return TensorType(type.dtype, shape)


def _conflict(old: TensorType, new: TensorType) -> bool:
    return dtypes_clash(old, new) or shapes_clash(old, new)


def _shown(text: str | None, other: str | None) -> str:
    """Return a value, or if it is long, the part where it starts to differ from `other`."""
    if text is None:
        return "absent"
    if len(text) <= _LONGEST_VALUE:
        return text
    differing = (i for i, (a, b) in enumerate(zip_longest(text, other or "")) if a != b)
    start = max(next(differing) - _LONGEST_VALUE // 4, 0)
    end = start + _LONGEST_VALUE
    return "..." * bool(start) + text[start:end] + "..." * (end < len(text))
