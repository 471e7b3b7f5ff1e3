"""Notice that the rules of a `repeat` phase would never stop."""

from collections.abc import Sequence

import numpy as np

from netrule.errors import NetruleError, error
from netrule.graph.columns import NONE
from netrule.graph.graph import Graph, Role
from netrule.language.compiled import CompiledRewrite

MAX_IDLE_PASSES = 300
"""How many passes over a phase's rules in a row may leave the net no smaller than it has been."""
MAX_GROWTH = 64
"""A phase may make a net this many times its size, plus `_GROWTH_ALLOWANCE` ops."""
_GROWTH_ALLOWANCE = 1000


class LoopWatch:
    def __init__(self, graph: Graph, rule_count: int) -> None:
        self._smallest, self._rule_count = _size(graph), rule_count
        self._limit = MAX_GROWTH * self._smallest + _GROWTH_ALLOWANCE
        self._fired: list[CompiledRewrite] = []
        self._last_progress = 0
        self._seen: dict[int, int] = {}

    def progresses(self, rule: CompiledRewrite, before: Graph, after: Graph) -> bool:
        """Return whether a round left the net smaller than ever. Raise if the rules loop."""
        fired = self._fired
        fired.append(rule)
        if (size := _size(after)) < self._smallest:
            self._smallest, self._last_progress = size, len(fired)
            return True
        since = self._seen.setdefault(_fingerprint(before, after), len(fired))
        idle = fired[self._last_progress :]
        if since < len(fired):
            raise _loop(fired[since:], "keep bringing the net back to the same form")
        if size > self._limit:
            raise _loop(idle, f"grow the net past {self._limit:,} ops")
        if len(idle) > MAX_IDLE_PASSES * len({each.name for each in idle}):
            raise _loop(fired[-self._rule_count :], f"still fire after {MAX_IDLE_PASSES} passes")
        return False


def _size(graph: Graph) -> int:
    return int(graph.ops.alive.sum())


def _fingerprint(before: Graph, graph: Graph) -> int:
    """Return a hash of the net's form, and of the weights that the round computed."""
    rows, edges, blobs = graph.ops_in_order(), graph.edges, graph.blobs
    is_computed = np.array([bool(t) and not t.fill for t in blobs.tensor], bool)
    origin = np.where(
        blobs.role == Role.ACTIVATION, graph.flow.written_at, -2 - np.arange(len(blobs))
    )
    origin[is_computed] = NONE
    edges = edges.take(np.lexsort((edges.slot, edges.writes, graph.ops.position[edges.op])))
    parts = [graph.ops.settings[rows], graph.ops.placement, origin[edges.blob], graph.ports.form]
    if len(graph.ops) > len(before.ops) or _size(graph) < _size(before):
        parts[1] = graph.ops.placement[rows]
    else:
        parts += [
            blobs.name,
            blobs.overwrites,
            blobs.placement,
            blobs.alive,
            np.array([net.placement for net in graph.nets]),
        ]
    new = (tensor for tensor in blobs.tensor[len(before.blobs) :] if tensor and tensor.load)
    parts += [np.asarray(tensor.load()) for tensor in new]
    return hash(tuple(part.tobytes() for part in parts))


def _loop(rules: Sequence[CompiledRewrite], what: str) -> NetruleError:
    names = ", ".join(dict.fromkeys(rule.name for rule in rules))
    help = 'add a condition that the result does not meet, or run a rule with "once"'
    return error("rule_loop", f"these rules {what}: {names}", rules[0].declaration.place, help)
