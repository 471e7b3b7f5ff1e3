"""Make the ops and the weights that a rule's `into` describes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, objects, ranks, split
from netrule.graph.graph import Blobs, Edges, Graph, Ops
from netrule.graph.settings import Settings
from netrule.graph.signatures import slot_name
from netrule.graph.tensors import Array
from netrule.language.compiled import Build
from netrule.rewrite.arithmetic import Computed
from netrule.rewrite.guards import Footprint
from netrule.rewrite.matches import Pairs
from netrule.rewrite.names import with_fresh_names
from netrule.rewrite.spelling import Speller
from netrule.rewrite.weights import as_weights


class Builder:
    """Spells each match's new ops when made, and adds those of the chosen matches on `apply`."""

    def __init__(self, footprint: Footprint, values: Computed) -> None:
        self.footprint, self.matches, self.values = footprint, footprint.matches, values
        self.graph, self._speller = footprint.graph, Speller(footprint, values)
        self.numbers: dict[int, float] = {}
        """The new weights that the rule wrote as plain numbers."""
        self._spelt = [self._speller.spell(build) for build in self.matches.rule.builds]

    def apply(self, graph: Graph, chosen: Array) -> tuple[Graph, Array]:
        """Add the ops of the chosen matches. Return the match of each new op too."""
        rule, pool = self.matches.rule, self._speller.settings
        self.graph = replace(graph, settings=pool, placements=list(self._speller.placements))
        made: dict[str, Array] = {}
        sources, bases = self._sources(chosen), objects(self._base_names(chosen))
        for build, spelt in zip(rule.builds, self._spelt, strict=True):
            settings, output_counts, placement = spelt[chosen].T
            build = build._replace(signature=pool[settings[0]].signature)
            like = (
                self.matches.ids(build.like)[chosen] if build.like else np.full(len(chosen), NONE)
            )
            ops = np.arange(len(chosen)) + len(self.graph.ops)
            new = Ops.of(
                len(chosen),
                position=NONE,
                settings=settings,
                placement=placement,
                record=np.append(graph.ops.record, NONE)[like],
                rule=rule.name,
                sources=sources,
            )
            reads = self._inputs(build, chosen, bases, placement, made)
            writes = self._outputs(build, chosen, bases, output_counts, made)
            edges = [_edges(ops, reads, writes=False), _edges(ops, writes, writes=True)]
            self.graph = replace(
                self.graph,
                ops=Ops.concat([self.graph.ops, new]),
                edges=Edges.concat([self.graph.edges, *edges]),
                blobs=self._with_kept_links(settings, *edges),
            )
        return self.graph, np.tile(chosen, len(rule.builds))

    def _sources(self, chosen: Array) -> Array:
        """Return the original ops that each match's new ops stand for."""
        consumed, earlier = self.footprint.consumed, self.graph.ops.sources
        consumed = consumed.where(np.argsort(consumed.id, kind="stable"))
        sources = objects(split(consumed.id, consumed.match, self.matches.count))
        for match in np.unique(consumed.match[earlier[consumed.id] != None]).tolist():  # noqa: E711
            sources[match] = tuple(
                sorted({s for op in sources[match] for s in earlier[op] or (op,)})
            )
        result: Array = sources[chosen]
        return result

    def _base_names(self, chosen: Array) -> list[str]:
        """Return the name that each match's new blobs are named after."""
        named_after = np.full(self.matches.count, NONE)
        for pairs in (self.footprint.used, self.footprint.redefined):
            named_after[pairs.match[::-1]] = pairs.id[::-1]
        blobs, names = named_after[chosen], self.graph.names
        codes = np.where(blobs == NONE, NONE, self.graph.blobs.name[blobs])
        return ["new" if code == NONE else names[code] for code in codes.tolist()]

    def _add_blobs(self, names: Sequence[str], **columns: Any) -> Array:
        graph, name_ids = with_fresh_names(self.graph, names)
        new = Blobs.of(len(names), name=name_ids, **columns)
        self.graph = replace(graph, blobs=Blobs.concat([graph.blobs, new]))
        return np.arange(len(new)) + len(graph.blobs)

    def _outputs(
        self, build: Build, chosen: Array, bases: Array, counts: Array, made: dict[str, Array]
    ) -> Pairs:
        assert build.signature
        parts: list[Pairs] = []
        for slot in range(counts.max()):
            rows = np.flatnonzero(counts > slot)
            name = build.outputs[slot] if slot < len(build.outputs) else "_"
            if self.matches.rule.columns.get(name) == "blob[]":
                pairs = self.matches.pairs(name)
                pairs = pairs.where(np.isin(pairs.match, chosen))
                return Pairs.concat([*parts, Pairs(np.searchsorted(chosen, pairs.match), pairs.id)])
            if name in self.matches.rule.columns:
                blobs = self.matches.ids(name)[chosen]
            else:
                suffix = slot_name(build.signature.outputs, slot) if name == "_" else name
                blobs = self._add_blobs([f"{base}_{suffix}" for base in bases[rows]])
            made[name] = blobs
            parts.append(Pairs(rows, blobs))
        return Pairs.concat(parts)

    def _inputs(
        self, build: Build, chosen: Array, bases: Array, placement: Array, made: dict[str, Array]
    ) -> Pairs:
        assert build.signature
        row_of = np.full(self.matches.count, NONE)
        row_of[chosen] = rows = np.arange(len(chosen))
        parts = []
        for slot, given in enumerate(build.inputs):
            if isinstance(given, str) and given in made:
                parts.append(Pairs(rows, made[given]))
            elif isinstance(given, str):
                pairs = self.matches.pairs(given)
                parts.append(
                    Pairs(row_of[pairs.match], pairs.id).where(row_of[pairs.match] != NONE)
                )
            else:
                suffix = slot_name(build.signature.inputs, slot)
                blobs = self._add_blobs([f"{base}_{suffix}" for base in bases])
                values = self.values.weights[given][chosen]
                numbers = zip(blobs.tolist(), self.values.numbers[given][chosen], strict=True)
                self.numbers |= {blob: value for blob, value in numbers if value is not None}
                self.graph = as_weights(
                    self.graph, blobs, values, placement, self.matches.rule.name
                )
                parts.append(Pairs(rows, blobs))
        return Pairs.concat(parts)

    def _with_kept_links(self, settings: Array, reads: Edges, writes: Edges) -> Blobs:
        """Let a result that was written in place stay so, if its new op allows that."""
        blobs = self.graph.blobs
        first_op = len(self.graph.ops)
        first_input = np.full(len(settings), NONE)
        first_input[reads.op[reads.slot == 0] - first_op] = reads.blob[reads.slot == 0]
        repeats = reads.op[(reads.slot > 0) & (reads.blob == first_input[reads.op - first_op])]
        allows = np.array([_can_be_in_place(s) for s in self.graph.settings])[settings]
        allows[repeats - first_op] = False
        stays = (
            allows[writes.op - first_op]
            & (writes.slot == 0)
            & (blobs.overwrites[writes.blob] != NONE)
        )
        return blobs.update(
            writes.blob, overwrites=np.where(stays, first_input[writes.op - first_op], NONE)
        )


def _edges(ops: Array, pairs: Pairs, writes: bool) -> Edges:
    rows, blobs = pairs.where(np.argsort(pairs.match, kind="stable"))
    slots = ranks(np.bincount(rows, minlength=len(ops)))
    return Edges.of(len(rows), op=ops[rows], blob=blobs, slot=slots, writes=writes)


def _can_be_in_place(settings: Settings) -> bool:
    signature, spelling = settings.signature, settings.spelling
    return bool(signature and signature.keeps_shape and spelling and (0, 0) in spelling.in_place)
