"""A model as one graph of nodes, with its nested nets inside, in which names play no part."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from netrule.comparing.arguments import arguments, as_text
from netrule.comparing.result import Ref
from netrule.comparing.weights import Weight
from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.tensors import Tensor


class Read(NamedTuple):
    port: str
    """Inputs that may swap have the same one."""
    blob: int
    node: int | None
    slot: int
    """Which output of that node."""
    weight: Weight | None


class Node(NamedTuple):
    role: str
    """op, input or output; state, for a weight that the net changes; or link, for a value that
    enters or leaves a nested net."""
    kind: str
    ref: Ref
    reads: Sequence[Read] = ()
    writes: Sequence[int] = ()
    arguments: Mapping[str, str] = {}
    net: int = MAIN_NET
    is_listed: bool = False
    """Whether it is an input or output that the file lists, so that its place has meaning."""


class Nodes:
    """Each node comes after those that it reads."""

    def __init__(self, graph: Graph, own_format: bool) -> None:
        """`own_format` says that the other model has this format, so that spellings count."""
        self.graph, self._own_format = graph, own_format
        self.nodes: list[Node] = []
        self.weights: dict[int, Weight] = {}
        self.owners: dict[int, int] = {}
        """The node that holds each nested net."""
        self._origins: dict[int, tuple[int, int]] = {}
        self._outer: dict[int, int] = {}
        self._arguments: dict[tuple[int, int], Mapping[str, str]] = {}
        self._init = graph.init and cache(graph.init)
        self._nested = _grouped([net.owner for net in graph.nets], range(len(graph.nets)))
        ops, blobs, edges, ports = graph.ops, graph.blobs, graph.edges, graph.ports
        rows = np.flatnonzero(ops.alive & ~graph.ops_where(lambda settings: settings.interface))
        rows = rows[np.argsort(ops.position[rows], kind="stable")]
        self._ops = _grouped(ops.net[rows].tolist(), rows.tolist())
        rows = np.flatnonzero(blobs.alive & (blobs.role != Role.ACTIVATION) & ~blobs.omitted)
        self._sources = _grouped(blobs.net[rows].tolist(), rows.tolist())
        self._unlisted_reads, self._unlisted_writes = (
            _grouped(edges.op[rows].tolist(), edges.blob[rows].tolist())
            for rows in ((edges.slot == NONE) & (edges.writes == flag) for flag in (False, True))
        )
        self._formals, self._results = (
            _grouped(ports.net[rows].tolist(), ports.blob[rows].tolist())
            for rows in (~ports.is_output, ports.is_output)
        )
        self._listed = set(ports.blob[ports.form != Form.IMPLIED].tolist())
        self._add_net(MAIN_NET, {}, None)
        for blob in self._results[MAIN_NET]:
            self._add_end("output", blob, [self._read("value", blob)], [])
        for blob in np.flatnonzero(blobs.alive & (blobs.carries != NONE)).tolist():
            if (first := int(blobs.carries[blob])) in self.weights:
                reads = [self._read("first value", first), self._read("last value", blob)]
                self._add(Node("state", "state", self._ref(blob), reads))

    def _ref(self, blob: int) -> Ref:
        return Ref(self.graph.blob_name(blob))

    def _add(self, node: Node) -> int:
        index = len(self.nodes)
        self._origins |= {blob: (index, slot) for slot, blob in enumerate(node.writes)}
        self.nodes.append(node)
        return index

    def _add_end(self, role: str, blob: int, reads: list[Read], writes: list[int]) -> None:
        self._add(Node(role, role, self._ref(blob), reads, writes, is_listed=blob in self._listed))

    def _read(self, port: str, blob: int) -> Read:
        blob = self._outer.get(blob, blob)
        node, slot = self._origins.get(blob, (None, 0))
        return Read(port, blob, node, slot, self.weights.get(blob))

    def _add_net(self, net: int, outer: Mapping[str, int], owner: Ref | None) -> dict[str, int]:
        """Return the last version of each name that the net writes."""
        graph, blobs = self.graph, self.graph.blobs
        within = owner and f"{graph.nets[net].argument} of op {owner}"
        sources = set(self._sources[net])
        for number, blob in enumerate(dict.fromkeys([*self._formals[net], *self._sources[net]])):
            if blob not in sources:
                continue
            name, role, tensor = graph.blob_name(blob), blobs.role[blob], blobs.tensor[blob]
            has_default = bool(tensor) and graph.format == "onnx" and role != Role.WEIGHT
            if role == Role.WEIGHT or has_default or (tensor and role == Role.UNUSED):
                self.weights[blob] = Weight(name, tensor, self._recipe(tensor), False, has_default)
            elif owner is None:
                if role != Role.UNDEFINED:
                    self._add_end("input", blob, [], [blob])
            elif role == Role.CAPTURE and name in outer:
                self._outer[blob] = self._outer.get(outer[name], outer[name])
            else:
                # The owner's arguments give such a blob its meaning: by name, or by its place.
                kind = f"{graph.nets[net].argument} {name if role == Role.CAPTURE else number}"
                self._add(Node("link", kind, owner, writes=[blob], net=net))
        written = (blob for row in self._ops[net] for blob in self._add_op(row, net, within))
        return {graph.blob_name(blob): blob for blob in written}

    def _recipe(self, tensor: Tensor | None) -> str:
        if tensor is None or tensor.load:
            return ""
        if not self._init or tensor.record == NONE:
            return tensor.fill
        init = self._init()
        settings = init.settings[init.ops.settings[tensor.record]]
        given = arguments(settings, (), own_format=False)
        return f"{tensor.fill}({', '.join(f'{name}={value}' for name, value in given.items())})"

    def _add_op(self, row: int, net: int, within: str | None) -> list[int]:
        graph, flow = self.graph, self.graph.flow
        settings = graph.settings[graph.ops.settings[row]]
        inputs, outputs = flow.inputs[row], flow.outputs[row]
        name = graph.blob_name(outputs[0]) if outputs else ""
        ref = Ref(name, int(graph.ops.position[row]), settings.type, within)
        commutes = len(inputs) == 2 and settings.commutes
        reads = [
            self._read("an input" if commutes else f"input {slot}", blob)
            for slot, blob in enumerate(inputs)
            if not graph.blobs.omitted[blob]
        ]
        for argument, tensor in settings.args.items():
            if isinstance(tensor, Tensor):
                weight = Weight(name, tensor, is_in_op=True)
                reads.append(Read(argument, NONE, None, 0, weight))
                if outputs and not inputs:
                    self.weights[outputs[0]] = weight
        unlisted, nets = self._unlisted_reads.get(row, []), self._nested.get(row, [])
        outer = {graph.blob_name(blob): blob for blob in (*inputs, *unlisted)} if nets else {}
        finals = {inner: self._add_net(inner, outer, ref) for inner in nets}
        for inner in nets:
            results = enumerate(self._results[inner] if graph.format == "onnx" else ())
            reads += [self._read(f"result {i} of {self._place(inner)}", b) for i, b in results]
        if not nets:
            reads += [self._read("an unlisted input", blob) for blob in unlisted]
        kind = settings.kind if settings.spelling else None
        kind = kind or f"{settings.domain or graph.format}.{settings.type}"
        node = Node("op", kind, ref, reads, outputs, self._arguments_of(row, nets), net)
        index = self._add(node)
        self.owners |= dict.fromkeys(nets, index)
        written = [*outputs, *self._unlisted_writes.get(row, ())]
        if nets and graph.format != "onnx":
            for slot, blob in enumerate(written):
                self._add_export(index, blob, slot if slot < len(outputs) else NONE, outer, finals)
        return written

    def _add_export(
        self,
        owner: int,
        blob: int,
        slot: int,
        outer: Mapping[str, int],
        finals: Mapping[int, Mapping[str, int]],
    ) -> None:
        """A nested net writes an outer blob by name, or else leaves its old value."""
        name, node = self.graph.blob_name(blob), self.nodes[owner]
        reads = [Read("its op", NONE, owner, slot, None)]
        reads += [
            self._read(f"a result of {self._place(net)}", final[name])
            for net, final in finals.items()
            if name in final
        ]
        if name in outer:
            reads.append(self._read("the old value of a result", outer[name]))
        self._add(Node("link", "export", node.ref, reads, [blob], net=node.net))

    def _place(self, net: int) -> str:
        _, _, _, _, argument, number = self.graph.nets[net]
        return f"{argument}[{number}]" if number else argument

    def _arguments_of(self, row: int, nets: Sequence[int]) -> Mapping[str, str]:
        graph = self.graph
        placements, chosen = graph.flow.placement
        key = int(graph.ops.settings[row]), int(chosen[row])
        if key not in self._arguments:
            names = {graph.nets[net].argument for net in nets}
            placed = placements[key[1]]._asdict().items() if self._own_format else ()
            self._arguments[key] = {
                **arguments(graph.settings[key[0]], names, self._own_format),
                **{name: as_text(value) for name, value in placed if value},
            }
        return self._arguments[key]


def _grouped(keys: Sequence[int], values: Sequence[int]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return groups
