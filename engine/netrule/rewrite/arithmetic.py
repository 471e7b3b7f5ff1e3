"""Evaluate `let`, `require` and the expressions of `into`, for many matches at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, coded, distinct_rows, objects
from netrule.graph.settings import Unspellable
from netrule.graph.tensors import Array, TensorType
from netrule.language import syntax as s
from netrule.language import tensor_functions as functions
from netrule.rewrite.matches import Matches
from netrule.rewrite.weights import stacked, unstacked

_BATCH_ELEMENTS = 1 << 20


class Computed:
    """Each match's value of some expressions."""

    def __init__(self, count: int, weights: Sequence[s.Node], arguments: Sequence[s.Node]) -> None:
        self.weights = {node: np.empty(count, object) for node in weights}
        """Tensors."""
        self.numbers = {node: np.empty(count, object) for node in weights}
        """The plain number, if a weight is one. Its element type is then open."""
        self.arguments = {node: np.empty(count, object) for node in arguments}
        self.variant = np.arange(count)
        """Matches that share a value here have the same arguments."""


def compute(
    matches: Matches, weights: Sequence[s.Node] = (), arguments: Sequence[s.Node] = ()
) -> Computed:
    """Return the values of expressions, refusing the matches that fail a `require` or lack one."""
    results = Computed(matches.count, weights, arguments)
    if not (weights or arguments or matches.rule.declaration.steps):
        return results
    with np.errstate(all="ignore"):
        for batch in _batches(matches):
            try:
                if _meets_requirements(matches, batch):
                    _compute_batch(matches, batch, results)
            except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as problem:
                matches.refuse_matches(batch.members, f'"{batch.current}" has no value: {problem}')
            except Unspellable as reason:
                matches.refuse_matches(batch.members, str(reason))
    return results


def _meets_requirements(matches: Matches, batch: _Batch) -> bool:
    """Run the rule's steps. Return whether any of the batch's matches may be left."""
    for step in matches.rule.declaration.steps:
        if isinstance(step, s.Assignment):
            batch.lets[step.target.name] = batch.evaluate(step.value)
        else:
            holds = batch.evaluate(step.condition)
            if not _require(matches, batch, holds, f'"require {step.condition.source}" fails'):
                return False
    return True


def _require(matches: Matches, batch: _Batch, holds: Any, reason: str) -> bool:
    if functions.batched(holds).all():
        return True
    fails = ~np.broadcast_to(functions.reduced(np.all, holds), len(batch.members))
    matches.refuse_matches(batch.members[fails], reason)
    return not fails.all()


def _compute_batch(matches: Matches, batch: _Batch, results: Computed) -> None:
    members = batch.members

    def finite(node: s.Node) -> Any:
        value = batch.evaluate(node)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            _require(matches, batch, np.isfinite(value), f'"{node.source}" is not finite')
        return value

    for node, tensors in results.weights.items():
        if (value := finite(node)) is None or isinstance(value, str):
            raise Unspellable(f"{value!r} is not a tensor")
        matches.graph.dialect.check_storable(rows := functions.batched(value))
        tensors[members] = unstacked(rows)
        results.numbers[node][members] = value if isinstance(value, int | float) else None
    results.variant[members] = members[0]
    for node, values in results.arguments.items():
        value = finite(node)
        values[members] = objects(value.tolist() if isinstance(value, np.ndarray) else [value])
        if isinstance(value, np.ndarray) and not (value == value[:1]).all():
            results.variant[members] = members


def _batches(matches: Matches) -> Iterator[_Batch]:
    """Group the allowed matches whose numbers and tensor types are all the same."""
    rule, graph = matches.rule, matches.graph
    tensors: dict[str, Array] = {}
    keys: dict[str, list[Any]] = {}
    for column in dict.fromkeys(rule.leaves.values()):
        if rule.columns[column] == "blob":
            pairs = matches.pairs(column)
            reason = matches.about("it computes with {}, which is no constant")
            matches.refuse(pairs, ~graph.flow.is_constant[pairs.id], reason)
            blobs = matches.ids(column)
            tensors[column] = graph.blobs.tensor[blobs]
            tensors[column][blobs == NONE] = None
            keys[column] = [tensor and tensor.type for tensor in tensors[column].tolist()]
        else:
            keys[column] = [tuple(v) if isinstance(v, list) else v for v in matches.values(column)]
    allowed = np.flatnonzero(matches.allowed)
    codes = (coded(values)[1][allowed] for values in keys.values())
    _, group = distinct_rows(np.zeros_like(allowed), *codes)
    in_groups = allowed[np.argsort(group, kind="stable")]
    for members in np.split(in_groups, np.cumsum(np.bincount(group)))[:-1]:
        shared = {column: values[members[0]] for column, values in keys.items()}
        elements = sum(v.elements or 0 for v in shared.values() if isinstance(v, TensorType))
        if elements > functions.MAX_ELEMENTS:
            matches.refuse_matches(members, f"it computes with {elements:,} elements")
            continue
        size = max(1, _BATCH_ELEMENTS // max(elements, 1))
        for start in range(0, len(members), size):
            yield _Batch(matches, members[start : start + size], shared, tensors)


class _Batch:
    def __init__(
        self, matches: Matches, members: Array, shared: dict[str, Any], tensors: dict[str, Array]
    ) -> None:
        self.members = members
        self.lets: dict[str, Any] = {}
        self.current = ""
        self._leaves, self._shared, self._tensors = matches.rule.leaves, shared, tensors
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
        value = self._shared[column]
        if column in self._tensors:
            return value and stacked(self._tensors[column][self.members].tolist())
        return functions.batched(value) if isinstance(value, tuple) else value
