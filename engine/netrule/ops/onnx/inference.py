"""The types of an ONNX graph's blobs, worked out node by node.

Rules trust the result, so it rests on the inputs' types alone: a file's `value_info` and the types
of its outputs are often stale. A size that ONNX leaves open gets a symbol that starts with `?`.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from netrule.formats.onnx.tensors import NATIVE
from netrule.graph.columns import NONE, split
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.program import Op
from netrule.graph.settings import Settings
from netrule.graph.tensors import Dim, Tensor, TensorType
from netrule.ops.dims import either, trusted_size
from netrule.ops.onnx.nodes import answer, form_of, kept_answer
from netrule.ops.onnx.values import OMITTED_VALUE, UNKNOWN_VALUE, Value, is_small, value_of
from netrule.ops.registry import Known, OpError

_FLOATS = ("float32", "float16", "float64")


class OnnxInference:
    """A graph, made ready to be inferred for any types of its inputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, blobs = graph, graph.blobs
        self.forms = [
            form_of(s.args["node"])
            if s.kind and s.kind != "Constant" and "node" in s.args and s.args["node"].is_standard
            else None
            for s in graph.settings
        ]
        self.nested: dict[int, dict[str, int]] = defaultdict(dict)
        for index, net in enumerate(graph.nets):
            self.nested[net.owner].setdefault(net.argument, index)
        self.weights = [UNKNOWN_VALUE] * len(blobs)
        self.floats: dict[int, Tensor] = {}
        """Constants that are read only if a node may need their values, as few do."""
        rows = np.flatnonzero(blobs.alive & (blobs.role == Role.WEIGHT))
        for blob, tensor in zip(rows.tolist(), blobs.tensor[rows].tolist(), strict=True):
            if tensor:
                self.weights[blob] = self.stored(blob, tensor)
        rows = np.flatnonzero(graph.ops.alive)
        rows = rows[np.argsort(graph.ops.position[rows], kind="stable")]
        self.ops = split(rows, graph.ops.net[rows], len(graph.nets))
        self.settings = graph.ops.settings.tolist()

    def infer(self, given: Mapping[int, TensorType]) -> tuple[list[TensorType], dict[int, str]]:
        """Return the type of every blob by id, and why ONNX refuses each op that it does."""
        run = _Run(self)
        for blob, (dtype, shape) in given.items():
            value = run.named(value_of(dtype, shape and tuple(map(trusted_size, shape))))
            if run.values[blob] is UNKNOWN_VALUE:
                run.values[blob] = value
        run.net(MAIN_NET)
        return [value.type for value in run.values], run.failures

    def stored(self, blob: int, tensor: Tensor) -> Value:
        if tensor.type.dtype in _FLOATS:
            self.floats[blob] = tensor
            return value_of(*tensor.type)
        return OMITTED_VALUE if tensor.fill == "omitted" else _loaded(tensor)

    @cached_property
    def captures(self) -> list[tuple[int, ...]]:
        """For each net, the blobs that it takes from outside."""
        blobs = self.graph.blobs
        rows = np.flatnonzero(blobs.alive & np.isin(blobs.role, (Role.INPUT, Role.CAPTURE)))
        return split(rows, blobs.net[rows], len(self.graph.nets))

    @cached_property
    def results(self) -> list[tuple[int, ...]]:
        ports = self.graph.ports.take(self.graph.ports.is_output)
        return split(ports.blob, ports.net, len(self.graph.nets))

    @cached_property
    def reads(self) -> list[tuple[int, ...]]:
        """For each op, the blobs that it or its nested nets read."""
        reads = self.graph.flow.reads
        return split(reads.blob, reads.op, len(self.graph.ops))


def _loaded(tensor: Tensor) -> Value:
    value = tensor.sound_value() if tensor.type.dtype in NATIVE and is_small(tensor.type) else None
    if value is None:
        return value_of(*tensor.type)
    elements = value.ravel().tolist()
    return value_of(
        *tensor.type, tuple(map(int, elements) if tensor.type.dtype == "bool" else elements)
    )


class _Run:
    def __init__(self, plan: OnnxInference) -> None:
        self.plan, self.values = plan, plan.weights.copy()
        self.failures: dict[int, str] = {}
        self._symbols = (f"?{number}" for number in count(1))
        self._joined: dict[frozenset[Dim], Dim] = {}
        self._parts: dict[Dim, frozenset[Dim]] = {}

    def net(self, net: int) -> None:
        plan, values, flow = self.plan, self.values, self.plan.graph.flow
        inputs, outputs, value = flow.inputs, flow.outputs, values.__getitem__
        forms, settings, nested = plan.forms, plan.settings, plan.nested
        for op in plan.ops[net]:
            form = forms[settings[op]]
            if form is None or op in nested:
                self._unusual(op, plan.graph.settings[settings[op]])
                continue
            if form.reads_floats:
                self._read_floats(inputs[op])
            find = kept_answer if form.is_kept else answer
            results, failure = find(form, len(outputs[op]), *map(value, inputs[op]))
            if failure:
                self.failures[op] = failure
            for blob, result in zip(outputs[op], results):  # noqa: B905
                values[blob] = self.named(result) if result.is_open else result

    def _read_floats(self, blobs: tuple[int, ...]) -> None:
        for blob in blobs:
            if blob in self.plan.floats and self.values[blob].elements is None:
                self.values[blob] = _loaded(self.plan.floats[blob])

    def named(self, value: Value) -> Value:
        """Return the value with a symbol for each size that is open."""
        if not value.is_open:
            return value
        joined = [self._join(size) if isinstance(size, frozenset) else size for size in value.shape]
        shape = (
            next(self._symbols) if size is None or (isinstance(size, int) and size < 0) else size
            for size in joined
        )
        return value_of(value.type.dtype, tuple(shape))

    def _join(self, symbols: Any) -> Dim:
        """Return what symbols broadcast to. The same symbols always give the same new one."""
        parts = frozenset().union(*(self._parts.get(symbol, {symbol}) for symbol in symbols))
        if parts not in self._joined:
            self._joined[parts] = symbol = next(self._symbols)
            self._parts[symbol] = parts
        return self._joined[parts]

    def _unusual(self, op: int, settings: Settings) -> None:
        """Infer a constant, an op with nested nets, or one that is no ONNX node."""
        flow, values, kind = self.plan.graph.flow, self.values, settings.kind
        inputs, outputs = flow.inputs[op], flow.outputs[op]
        if kind == "Constant":
            if isinstance(tensor := settings.args["values"], Tensor):
                values[outputs[0]] = self.plan.stored(outputs[0], tensor)
        elif op in self.plan.nested:
            self._control(op, settings)
        elif kind and not settings.interface:
            from netrule.ops.inference import infer_op

            alone = Op(NONE, settings.type, kind, settings.args, inputs, outputs)
            with suppress(OpError):
                types = infer_op(alone, [Known(*values[blob].type) for blob in inputs])
                for blob, type in zip(outputs, types, strict=True):
                    values[blob] = self.named(value_of(*type))

    def _control(self, op: int, settings: Settings) -> None:
        """Infer nested graphs. A loop's own inputs change shape as they like, so stay unknown."""
        plan, values, names = self.plan, self.values, self.plan.graph.blobs.name
        outer = {names[blob]: blob for blob in plan.reads[op]} if settings.kind else {}
        for net in plan.nested[op].values():
            for blob in plan.captures[net]:
                if names[blob] in outer:
                    values[blob] = value_of(*values[outer[names[blob]]].type)
            self.net(net)
        branches = [plan.results[net] for net in plan.nested[op].values()]
        outputs = plan.graph.flow.outputs[op]
        if settings.type == "If" and settings.kind and [*map(len, branches)] == [len(outputs)] * 2:
            for blob, first, second in zip(outputs, *branches, strict=True):
                values[blob] = self.named(
                    value_of(*either(values[first].type, values[second].type))
                )
