"""Choose the settings and placement of each op that a rule builds, in the model's own dialect."""

from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, distinct_rows
from netrule.graph.settings import NodeDialect, Placement, Unspellable
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.language.compiled import Build
from netrule.rewrite.arithmetic import Computed
from netrule.rewrite.guards import Footprint
from netrule.rewrite.matches import Pairs

_SCALARS = {"bool": bool, "int": int, "float": float, "str": str, "dtype": str}


def _as_argument(plain: Any, type: str) -> Any:
    """Return a computed value as an argument of a type, if that loses nothing."""
    if type == "attribute":
        return tuple(plain) if isinstance(plain, list) else plain
    if plain is None or (type == "number" and isinstance(plain, int | float)):
        return plain
    if type not in _SCALARS and type[:-1] in _SCALARS and isinstance(plain, list):
        return tuple(_as_argument(item, type[:-1]) for item in plain)
    convert = _SCALARS.get(type)
    is_scalar = not isinstance(plain, list) and isinstance(plain, str) == (convert is str)
    if convert is None or not is_scalar or (convert is not float and plain != convert(plain)):
        raise Unspellable(f"{plain!r} is not of type {type}")
    return convert(plain)


class Speller:
    """Refuses the matches whose ops cannot be spelt. Its two pools extend those of the graph."""

    def __init__(self, footprint: Footprint, values: Computed) -> None:
        self.footprint, self.matches, self.values = footprint, footprint.matches, values
        self.graph = graph = footprint.graph
        self.settings = list(graph.settings)
        self.placements = {placement: index for index, placement in enumerate(graph.placements)}
        self._settings_ids = {s.identity: i for i, s in reversed([*enumerate(self.settings)])}
        self._first_op = np.full(self.matches.count, NONE)
        self._first_op[footprint.consumed.match[::-1]] = footprint.consumed.id[::-1]

    def _input_pairs(self, variable: str | syntax.Node) -> Pairs | None:
        is_matched = isinstance(variable, str) and variable in self.matches.rule.columns
        return self.matches.pairs(str(variable)) if is_matched else None

    def spell(self, build: Build) -> Array:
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
                args = {name: _as_argument(values[name][match], t) for name, t in types.items()}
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
        index = self._settings_ids.setdefault(settings.identity, len(self.settings))
        if index == len(self.settings):
            self.settings.append(settings)
        placement = Placement() if home == NONE else self.graph.placements[home]
        placement = placement._replace(**{name: values[name] for name in build.placement})
        return index, outputs, self.placements.setdefault(placement, len(self.placements))
