"""The guards that every rule needs before it may replace ops, and the choice among rivals."""

import numpy as np

from netrule.graph.columns import NONE, distinct_rows, mask, split
from netrule.graph.flow import FOREVER
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tensors import Array
from netrule.rewrite.matches import Matches, Pairs
from netrule.rewrite.names import pinned_windows


class Footprint:
    """What each match removes, gives a new definition, and reads."""

    def __init__(self, matches: Matches, redefined: Pairs, used: Pairs) -> None:
        self.matches, self.graph, self.flow = matches, matches.graph, matches.graph.flow
        self.redefined, self.used = redefined, used
        producers = Pairs(redefined.match, self.flow.producer[redefined.id])
        matches.refuse(redefined, producers.id == NONE, matches.about("no op writes {}"))
        twice = ~mask(len(redefined.id), distinct_rows(*redefined)[0])
        matches.refuse(redefined, twice, matches.about("it would give {} two values"))
        named = map(matches.pairs, matches.rule.consumed)
        self.consumed = Pairs.concat([*named, producers.where(producers.id != NONE)]).distinct()
        self.written, _ = self.consumed.join(self.flow.writes.op, self.flow.writes.blob)
        self.vanishing = self.written.where(~self.written.is_in(redefined))

    def check_ops(self) -> None:
        graph, consumed, refuse = self.graph, self.consumed, self.matches.refuse
        refuse(
            consumed,
            graph.ops.net[consumed.id] != MAIN_NET,
            lambda op: (
                f"{graph.describe_op(op)} is in a nested net, where ops are kept as they are"
            ),
        )
        if not self.matches.rule.declaration.inexact:
            refuse(consumed, self.flow.has_effect[consumed.id], lambda op: _effect(graph, op))
        used, about = self.used, self.matches.about
        refuse(used, graph.blobs.net[used.id] != MAIN_NET, about("{} is in a nested net"))
        refuse(used, graph.blobs.volatile[used.id], about("{} shares storage that is overwritten"))
        refuse(used, used.is_in(self.written), about("it needs {}, whose op it removes"))
        outlives = self.flow.is_output[self.vanishing.id]
        refuse(self.vanishing, outlives, about("{} is an output of the net"))

    def check_other_readers(self) -> None:
        """Refuse a match that removes a value which an op outside it reads."""
        readers, origin = self.vanishing.join(self.flow.reads.blob, self.flow.reads.op)
        self._refuse_reads(readers, origin, ~readers.is_in(self.consumed))

    def check_surviving_readers(self) -> None:
        """Refuse the removal of an op if an op that stays reads it. A dead chain goes at once."""
        graph, flow = self.graph, self.flow
        candidate = mask(
            len(graph.ops), self.consumed.id[self.matches.allowed[self.consumed.match]]
        )
        removed = flow.unneeded(candidate)
        readers, origin = self.vanishing.join(flow.reads.blob, flow.reads.op)
        self._refuse_reads(readers, origin, ~mask(len(graph.ops), removed)[readers.id])

    def _refuse_reads(self, readers: Pairs, origin: Array, outside: Array) -> None:
        def reason(index: int) -> str:
            name = self.graph.blob_name(self.vanishing.id[origin[index]])
            return f'"{name}" is also read by {self.graph.describe_op(readers.id[index])}'

        self.matches.refuse(Pairs(readers.match, np.arange(len(origin))), outside, reason)

    def place(self, built: Pairs, inputs: Pairs) -> Array:
        """Return the time of each match's new ops, refusing those for which there is none.

        Time 2p takes the place of the op at position p, and 2p + 1 follows it. `built` has the
        blobs that the new ops write anew, and `inputs` those that they read.
        """
        graph, flow, count, refuse = self.graph, self.flow, self.matches.count, self.matches.refuse
        consumed, position = self.consumed, self.graph.ops.position
        first = consumed.reduce(np.minimum, position[consumed.id], count, FOREVER)
        last = consumed.reduce(np.maximum, position[consumed.id], count, NONE)
        wanted = built.reduce(np.minimum, flow.written_at[built.id], count, FOREVER)
        wanted = np.where(wanted == FOREVER, last, wanted)
        ready = inputs.reduce(np.maximum, flow.written_at[inputs.id], count, NONE)
        time: Array = np.maximum(2 * wanted, 2 * ready + 1)

        readers, _ = built.join(flow.reads.blob, flow.reads.op)
        early = (2 * position[readers.id] <= time[readers.match]) & ~readers.is_in(consumed)
        refuse(
            readers,
            early,
            lambda op: f"{graph.describe_op(op)} needs a result before its inputs exist",
        )

        device = consumed.reduce(np.minimum, flow.device[consumed.id], count, FOREVER)
        elsewhere = flow.device[consumed.id] != device[consumed.match]
        refuse(
            consumed,
            elsewhere,
            lambda op: f"{graph.describe_op(op)} is on another device than the rest",
        )

        if not self.matches.rule.declaration.inexact:
            ordered = graph.ops_in_order()
            effects = np.append(ordered[flow.has_effect[ordered]], NONE)
            times = np.append(2 * position[effects[:-1]], 4 * FOREVER)
            following = np.searchsorted(times[:-1], np.minimum(2 * first, time), "right")
            crosses = times[following] < np.maximum(2 * last, time)
            refuse(
                Pairs(np.arange(count), effects[following]),
                crosses,
                lambda op: (
                    f"it would move work across {graph.describe_op(op)}, which may have effects"
                ),
            )

        since, until = pinned_windows(graph, flow.is_pinned, flow.last_read_at)
        late = time[inputs.match] >= 2 * until[inputs.id]
        refuse(inputs, late, self.matches.about("{} is overwritten by then, and cannot be renamed"))
        names, is_held = graph.blobs.name, until[inputs.id] < FOREVER
        rewritten = Pairs(inputs.match, names[inputs.id]).is_in(Pairs(built.match, names[built.id]))
        refuse(
            inputs,
            is_held & rewritten & (len(self.matches.rule.builds) > 1),
            self.matches.about("its new ops would overwrite {}, which cannot be renamed"),
        )
        moved = time[built.match] != 2 * flow.written_at[built.id]
        clash = (time[built.match] <= 2 * since[built.id]) | (
            time[built.match] >= 2 * until[built.id]
        )
        refuse(
            built,
            moved & clash,
            self.matches.about("{} would overwrite a value that cannot be renamed"),
        )
        return time

    def choose(self, also_claimed: Pairs) -> Array:
        """Return which allowed matches apply together. Of two rivals, the earlier wins.

        Rivals remove the same op, or one reads a value that the other removes. The loser waits: if
        it still holds, the next round finds it again.
        """
        allowed, offset = self.matches.allowed, len(self.graph.ops)
        blobs = Pairs(self.vanishing.match, self.vanishing.id + offset)
        owned = Pairs.concat([self.consumed, blobs, also_claimed]).distinct()
        shared = Pairs(self.used.match, self.used.id + offset)
        owned, shared = owned.where(allowed[owned.match]), shared.where(allowed[shared.match])
        size = offset + len(self.graph.blobs)
        owners = np.bincount(owned.id, minlength=size)
        contested = (owners > 1) | ((owners > 0) & mask(size, shared.id))
        owned, shared = owned.where(contested[owned.id]), shared.where(contested[shared.id])
        chosen: Array = allowed.copy()
        if not len(owned.id):
            return chosen
        rivals = np.union1d(owned.match, shared.match)
        position = self.graph.ops.position[self.consumed.id]
        first = self.consumed.reduce(np.minimum, position, len(allowed), FOREVER)
        owns, shares = (split(p.id, p.match, len(allowed)) for p in (owned, shared))
        taken: set[int] = set()
        needed: set[int] = set()
        for match in rivals[np.argsort(first[rivals], kind="stable")].tolist():
            if taken.isdisjoint(owns[match] + shares[match]) and needed.isdisjoint(owns[match]):
                taken.update(owns[match])
                needed.update(shares[match])
            else:
                chosen[match] = False
        return chosen


def _effect(graph: Graph, op: int) -> str:
    settings = graph.settings[graph.ops.settings[op]]
    if settings.problem:
        return f"{graph.describe_op(op)} is opaque: {settings.problem}"
    if settings.signature is None:
        return f"{graph.describe_op(op)} is opaque: no signature declares it"
    if settings.purity == "effect":
        return f"{graph.describe_op(op)} has effects"
    return f"{graph.describe_op(op)} has control inputs, or uses storage that an alias shares"
