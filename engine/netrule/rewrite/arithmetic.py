"""Evaluate `let`, `require` and the expressions of `into`, for many matches at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, objects
from netrule.graph.spill import kept
from netrule.graph.tensors import Array, TensorType
from netrule.language import syntax as s
from netrule.language import tensor_functions as functions
from netrule.rewrite.matches import Matches

_BATCH_ELEMENTS = 1 << 20


def compute(matches: Matches, wanted: Sequence[s.Node]) -> dict[s.Node, list[Any]]:
    """Return each match's value of each wanted expression, refusing those that have none.

    A large array may be given as a spilled Tensor.
    """
    results: dict[s.Node, list[Any]] = {node: [None] * matches.count for node in wanted}
    if not (wanted or matches.rule.declaration.steps):
        return results
    for batch in _batches(matches):
        try:
            with np.errstate(all="ignore"):
                _compute_batch(matches, batch, results)
        except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as problem:
            matches.refuse_matches(batch.members, f'"{batch.current}" has no value: {problem}')
    return results


def _compute_batch(matches: Matches, batch: _Batch, results: dict[s.Node, list[Any]]) -> None:
    for step in matches.rule.declaration.steps:
        if isinstance(step, s.Assignment):
            batch.lets[step.target.name] = batch.evaluate(step.value)
            continue
        holds = functions.reduced(np.all, batch.evaluate(step.condition))
        fails = ~np.broadcast_to(holds, len(batch.members))
        matches.refuse_matches(batch.members[fails], f'"require {step.condition.source}" fails')
        if fails.all():
            return
    for node, values in results.items():
        value = batch.evaluate(node)
        each: Any = [value] * len(batch.members)
        if isinstance(value, np.ndarray):
            rows = np.broadcast_to(value, (len(batch.members), *value.shape[1:]))
            each = (rows[index, ...] for index in range(len(rows)))
            if value.dtype.kind == "f":
                finite = np.broadcast_to(functions.reduced(np.all, np.isfinite(value)), len(rows))
                matches.refuse_matches(batch.members[~finite], f'"{node.source}" is not finite')
        for match, result in zip(batch.members.tolist(), each, strict=True):
            values[match] = kept(result)


def _batches(matches: Matches) -> Iterator[_Batch]:
    """Group the allowed matches whose numbers and tensor types are all the same."""
    rule, graph = matches.rule, matches.graph
    blobs: dict[str, Array] = {}
    keys: dict[str, list[Any]] = {}
    for column in dict.fromkeys(rule.leaves.values()):
        if rule.columns[column] == "blob":
            pairs = matches.pairs(column)
            matches.refuse(
                pairs,
                ~graph.flow.is_constant[pairs.id],
                lambda blob: f'it computes with "{graph.blob_name(blob)}", which is no constant',
            )
            blobs[column] = matches.ids(column)
            tensors = np.append(graph.blobs.tensor, objects([None]))[blobs[column]]
            keys[column] = [tensor and tensor.type for tensor in tensors]
        else:
            keys[column] = [tuple(v) if isinstance(v, list) else v for v in matches.values(column)]
    groups = defaultdict(list)
    rows = zip(matches.allowed.tolist(), *keys.values(), strict=True)
    for match, (allowed, *key) in enumerate(rows):
        if allowed:
            groups[tuple(key)].append(match)
    for shared, members in groups.items():
        elements = sum(value.elements or 0 for value in shared if isinstance(value, TensorType))
        if elements > functions.MAX_ELEMENTS:
            matches.refuse_matches(members, f"it computes with {elements:,} elements")
            continue
        size = max(1, _BATCH_ELEMENTS // max(elements, 1))
        for start in range(0, len(members), size):
            chosen = np.array(members[start : start + size])
            yield _Batch(matches, chosen, dict(zip(keys, shared, strict=True)), blobs)


class _Batch:
    def __init__(
        self, matches: Matches, members: Array, shared: dict[str, Any], blobs: dict[str, Array]
    ) -> None:
        self.members = members
        self.lets: dict[str, Any] = {}
        self.current = ""
        self._leaves, self._tensors = matches.rule.leaves, matches.graph.blobs.tensor
        self._shared, self._blobs = shared, blobs
        self._loaded: dict[str, Any] = {}

    def evaluate(self, node: s.Node) -> Any:
        self.current = node.source
        return self._value(node)

    def _value(self, node: s.Node) -> Any:
        if column := self._leaves.get(node):
            if column not in self._loaded:
                self._loaded[column] = self._load(column)
            return self._loaded[column]
        match node:
            case s.Literal(value=value):
                return value
            case s.Variable(name=name):
                return self.lets[name]
            case s.Attribute(owner=owner, name=name):
                return functions.ATTRIBUTES[name](functions.batched(self._value(owner)))
            case s.ListOf(items=items):
                return functions.batched([functions.uniform(self._value(item)) for item in items])
            case s.Operation(operator="??", operands=[first, second]):
                value = self._value(first)
                return self._value(second) if value is None else value
            case s.Operation(operator="if", operands=[test, then, otherwise]):
                return self._value(then if functions.uniform(self._value(test)) else otherwise)
            case s.Operation(operator="==" | "!=", operands=[first, s.Literal(value=None)]):
                return (self._value(first) is None) == (node.operator == "==")
            case s.Operation(operator=operator, operands=operands):
                return functions.OPERATORS[operator](*map(self._value, operands))
        assert isinstance(node, s.Call)
        keywords = {keyword.name: self._value(keyword.value) for keyword in node.keywords}
        return functions.FUNCTIONS[node.name](*map(self._value, node.arguments), **keywords)

    def _load(self, column: str) -> Any:
        if column not in self._blobs:
            value = self._shared[column]
            return functions.batched(value) if isinstance(value, tuple) else value
        blobs = self._blobs[column][self.members]
        if blobs[0] == NONE:
            return None
        values = [tensor.load() for tensor in self._tensors[blobs]]
        if not isinstance(values[0], np.ndarray):
            raise ValueError(f"{column} is quantized")
        return values[0][None] if len(values) == 1 else np.array(values)
