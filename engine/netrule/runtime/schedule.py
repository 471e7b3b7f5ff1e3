"""The ops that some results need, and how long each value must live."""

from collections.abc import Iterable

from netrule.graph.program import Op, Program
from netrule.graph.signatures import builtin_signatures


def reads(op: Op) -> tuple[int, ...]:
    return (*op.inputs, *op.captured.values())


def writes(op: Op) -> tuple[int, ...]:
    return (*op.outputs, *op.exported.values())


def purity(op: Op) -> str:
    """Return `pure`, `random` or `effect`. An op that we do not know is never assumed pure."""
    signature = builtin_signatures().get(op.kind or "")
    if signature is None:
        return "effect"
    is_random = signature.random_if and op.args[signature.random_if] in (True, None)
    return "random" if is_random else signature.purity


class Schedule:
    """The ops that give `results`, in running order, with those that have effects if asked."""

    def __init__(self, program: Program, results: Iterable[int], effects: bool = True) -> None:
        self.program = program
        self.results = frozenset(results)
        needed = set(self.results)
        self.ops: list[Op] = []
        for op in reversed(program.ops):
            if not needed.isdisjoint(writes(op)) or (effects and purity(op) == "effect"):
                self.ops.append(op)
                needed.update(reads(op))
        self.ops.reverse()
        self.written_at = {blob: i for i, op in enumerate(self.ops) for blob in writes(op)}
        self.sources = sorted(needed - self.written_at.keys())
        """The blobs that must exist before the first op."""
        self.last_read = {blob: i for i, op in enumerate(self.ops) for blob in reads(op)}

    def required(self) -> list[int]:
        """Return the sources that need a value. One that nested nets only write needs none."""
        read = set(self.results.difference(self.program.carried.values()))
        for op in self.ops:
            read.update(op.inputs)
            names = (name for net in op.nets.values() for name in net.inputs)
            read.update(op.captured[name] for name in names if name in op.captured)
        return [blob for blob in self.sources if blob in read]

    def live_before(self, index: int) -> list[int]:
        """Return the blobs that exist before op number `index`, and are still to be read."""
        written_at = self.written_at
        return [b for b, last in self.last_read.items() if written_at.get(b, -1) < index <= last]

    def unread_after(self, index: int) -> set[int]:
        """Return the blobs of op number `index` that no later op reads."""
        op = self.ops[index]
        return {b for b in (*reads(op), *writes(op)) if self.last_read.get(b, index) == index}

    def sources_of(self, op: Op) -> set[int]:
        """Return the sources whose values reach `op`."""
        reached = set(reads(op))
        for earlier in reversed(self.ops):
            if not reached.isdisjoint(writes(earlier)):
                reached.update(reads(earlier))
        return reached.intersection(self.sources)
