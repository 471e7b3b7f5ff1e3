"""Make the ops and the weights that a rule's `into` describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, distinct_rows, objects, ranks, split
from netrule.graph.graph import Blobs, Edges, Graph, Ops
from netrule.graph.settings import NodeDialect, Placement, Settings, Unspellable
from netrule.graph.signatures import slot_name
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.language.compiled import Build
from netrule.rewrite.arithmetic import Computed
from netrule.rewrite.guards import Footprint
from netrule.rewrite.matches import Pairs
from netrule.rewrite.names import with_fresh_names
from netrule.rewrite.weights import as_weights

_SCALARS = {"bool": bool, "int": int, "float": float, "str": str, "dtype": str}


def as_argument(plain: Any, type: str) -> Any:
    """Return a computed value as an argument of a type, if that loses nothing."""
    if type == "attribute":
        return tuple(plain) if isinstance(plain, list) else plain
    if plain is None or (type == "number" and isinstance(plain, int | float)):
        return plain
    if type not in _SCALARS and type[:-1] in _SCALARS and isinstance(plain, list):
        return tuple(as_argument(item, type[:-1]) for item in plain)
    convert = _SCALARS.get(type)
    is_scalar = not isinstance(plain, list) and isinstance(plain, str) == (convert is str)
    if convert is None or not is_scalar or (convert is not float and plain != convert(plain)):
        raise Unspellable(f"{plain!r} is not of type {type}")
    return convert(plain)


class Builder:
    """Spells each match's new ops when made, and adds those of the chosen matches on `apply`."""

    def __init__(self, footprint: Footprint, values: Computed) -> None:
        self.footprint, self.matches, self.values = footprint, footprint.matches, values
        self.graph = graph = footprint.graph
        self.settings = list(graph.settings)
        self.placements = {placement: index for index, placement in enumerate(graph.placements)}
        self._settings_ids = {s.identity: i for i, s in reversed([*enumerate(self.settings)])}
        consumed, count = footprint.consumed, self.matches.count
        self._first_op = np.full(count, NONE)
        self._first_op[consumed.match[::-1]] = consumed.id[::-1]
        self.numbers: dict[int, float] = {}
        """The new weights that the rule wrote as plain numbers."""
        self._spelt = [self._spell(build) for build in self.matches.rule.builds]

    def _input_pairs(self, variable: str | syntax.Node) -> Pairs | None:
        is_matched = isinstance(variable, str) and variable in self.matches.rule.columns
        return self.matches.pairs(str(variable)) if is_matched else None

    def _spell(self, build: Build) -> Array:
        """Return the settings, the output count and the placement of each match's op."""
        matches, graph = self.matches, self.graph
        counts = np.zeros((matches.count, 2), np.int64)
        for side, blobs in enumerate((build.inputs, build.outputs)):
            for given in blobs:
                pairs = self._input_pairs(given)
                counts[:, side] += (
                    np.bincount(pairs.match, minlength=matches.count) if pairs is not None else 1
                )
        like = matches.ids(build.like) if build.like else np.full(matches.count, NONE)
        home, consumed = self._first_op.copy(), self.footprint.consumed
        alike = graph.ops_where(lambda settings: settings.signature is build.signature)
        same_kind = consumed.where(alike[consumed.id])
        home[same_kind.match[::-1]] = same_kind.id[::-1]
        home = np.where(like == NONE, home, like)
        for given in reversed(build.inputs):
            if (pairs := self._input_pairs(given)) and (home == NONE).any():
                homeless = pairs.where(home[pairs.match] == NONE)
                home[homeless.match] = graph.flow.producer[homeless.id]
        like_settings = np.append(graph.ops.settings, NONE)[like]
        placements = np.append(graph.ops.placement, NONE)[home]
        types = dict(build.types) | {
            name: "str" if name in ("engine", "node_name") else "int" for name in build.placement
        }
        values = {n: self.values.arguments[v] for n, v in {**build.args, **build.placement}.items()}

        allowed = np.flatnonzero(matches.allowed)
        keys = [key[allowed] for key in (like_settings, *counts.T, placements)]
        variant = self.values.variant[allowed] * bool(values)
        first, group = distinct_rows(*keys, variant)
        spelt = np.zeros((len(first), 3), np.int64)
        known: dict[object, tuple[int, int, int]] = {}
        reasons: dict[int, str] = {}
        rows = zip(*(column[first].tolist() for column in (allowed, *keys)), strict=True)
        for index, (match, model, ins, outs, placed) in enumerate(rows):
            try:
                args = {name: as_argument(values[name][match], t) for name, t in types.items()}
                if (key := (model, ins, outs, placed, *args.values())) not in known:
                    known[key] = self._spell_one(build, model, (ins, outs), placed, args)
                spelt[index] = known[key]
            except Unspellable as reason:
                reasons[index] = str(reason)
        matches.refuse(Pairs(allowed, group), np.isin(group, list(reasons)), reasons.__getitem__)
        result = np.zeros((matches.count, 3), np.int64)
        result[allowed] = spelt[group]
        return result

    def _spell_one(
        self, build: Build, like: int, counts: tuple[int, int], home: int, values: dict[str, Any]
    ) -> tuple[int, int, int]:
        args = {name: values[name] for name in build.args}
        model = None if like == NONE else self.settings[like]
        signature = build.signature or (model and model.signature)
        if not signature:
            raise Unspellable("the op to copy is opaque")
        dialect = self.graph.dialect
        if not build.is_literal:
            settings, outputs = dialect.spell(signature, args, model, counts)
        elif isinstance(dialect, NodeDialect):
            settings, outputs = dialect.spell_node(str(build.type), args, counts), counts[1]
        else:
            raise Unspellable(f"this model cannot hold the ONNX op {build.type}")
        if signature.aliases and self.graph.dialect.reuses_names:
            raise Unspellable(
                f"a later write to either name of a new {settings.type} would change both"
            )
        if spelling := settings.spelling:
            if any(output < outputs for _, output in spelling.enforced):
                raise Unspellable(f"{settings.type} must be in place, which a built op cannot be")
            if build.type and build.type not in spelling.types:
                raise Unspellable(f"{build.type} cannot have these arguments")
            settings = replace(settings, type=build.type or settings.type)
        if (index := self._settings_ids.setdefault(settings.identity, len(self.settings))) == len(
            self.settings
        ):
            self.settings.append(settings)
        placement = Placement() if home == NONE else self.graph.placements[home]
        placement = placement._replace(**{name: values[name] for name in build.placement})
        return index, outputs, self._placement_id(placement)

    def _placement_id(self, placement: Placement) -> int:
        return self.placements.setdefault(placement, len(self.placements))

    def apply(self, graph: Graph, chosen: Array) -> tuple[Graph, Array]:
        """Add the ops of the chosen matches. Return the match of each new op too."""
        self.graph, rule = graph, self.matches.rule
        made: dict[str, Array] = {}
        sources, bases = self._sources(chosen), objects(self._base_names(chosen))
        for build, spelt in zip(rule.builds, self._spelt, strict=True):
            settings, output_counts, placement = spelt[chosen].T
            build = build._replace(signature=self.settings[settings[0]].signature)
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
        result = replace(self.graph, settings=self.settings, placements=list(self.placements))
        return result, np.tile(chosen, len(rule.builds))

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
                graph = replace(self.graph, placements=list(self.placements))
                self.graph = as_weights(graph, blobs, values, placement, self.matches.rule.name)
                self.placements = {p: index for index, p in enumerate(self.graph.placements)}
                parts.append(Pairs(rows, blobs))
        return Pairs.concat(parts)

    def _with_kept_links(self, settings: Array, reads: Edges, writes: Edges) -> Blobs:
        """Let a result that was written in place stay so, if its new op allows that."""
        blobs = self.graph.blobs
        first_op = len(self.graph.ops)
        first_input = np.full(len(settings), NONE)
        first_input[reads.op[reads.slot == 0] - first_op] = reads.blob[reads.slot == 0]
        repeats = reads.op[(reads.slot > 0) & (reads.blob == first_input[reads.op - first_op])]
        allows = np.array([_can_be_in_place(s) for s in self.settings])[settings]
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
