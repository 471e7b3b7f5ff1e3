"""Facts about a graph's dataflow, each worked out once per snapshot and indexed by id."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from netrule.graph.columns import NONE, distinct_rows, ids, is_first, mask, objects, split
from netrule.graph.graph import MAIN_NET, Edges, Role
from netrule.graph.settings import Placement, Settings
from netrule.graph.signatures import slot_name
from netrule.graph.tensors import Array

if TYPE_CHECKING:
    from netrule.graph.graph import Graph

FOREVER = 2**40
"""A position after every op."""


class Flow:
    def __init__(self, graph: Graph) -> None:
        # A copy has no link back, so a snapshot and its weights are freed as soon as it is dropped.
        self._graph = replace(graph)
        self._blob_count = len(graph.blobs)

    @cached_property
    def reads(self) -> Edges:
        return self._graph.edges.take(~self._graph.edges.writes)

    @cached_property
    def writes(self) -> Edges:
        return self._graph.edges.take(self._graph.edges.writes)

    @cached_property
    def inputs(self) -> list[tuple[int, ...]]:
        """Each op's listed inputs."""
        return self._by_op(self.reads)

    @cached_property
    def outputs(self) -> list[tuple[int, ...]]:
        """Each op's listed outputs."""
        return self._by_op(self.writes)

    def _by_op(self, edges: Edges) -> list[tuple[int, ...]]:
        listed = edges.slot != NONE
        return split(edges.blob[listed], edges.op[listed], len(self._graph.ops))

    @cached_property
    def is_nested(self) -> Array:
        """For each net, whether an op holds it."""
        result: Array = ids(net.owner for net in self._graph.nets) != NONE
        return result

    @cached_property
    def producer(self) -> Array:
        result = np.full(self._blob_count, NONE)
        result[self.writes.blob] = self.writes.op
        return result

    @cached_property
    def written_at(self) -> Array:
        """The position of each blob's producer, or -1."""
        result: Array = np.append(self._graph.ops.position, NONE)[self.producer]
        return result

    @cached_property
    def last_read_at(self) -> Array:
        """The position of each blob's last reader, or -1."""
        result = np.full(self._blob_count, NONE)
        np.maximum.at(result, self.reads.blob, self._graph.ops.position[self.reads.op])
        return result

    @cached_property
    def read_count(self) -> Array:
        return np.bincount(self.reads.blob, minlength=self._blob_count)

    @cached_property
    def is_output(self) -> Array:
        """Whether a blob outlives the run: as a result, or as state for the next one."""
        ports = self._graph.ports
        results = mask(self._blob_count, ports.blob[ports.is_output])
        result: Array = results | (self._graph.blobs.carries != NONE) | self._graph.blobs.referenced
        return result

    @cached_property
    def unread_results(self) -> Array:
        """The final values that nothing reads: the outputs of a net that declares none."""
        graph = self._graph
        writes = self.writes.take(graph.ops.net[self.writes.op] == MAIN_NET)
        writes = writes.take(np.argsort(graph.ops.position[writes.op], kind="stable"))
        is_final = is_first(graph.blobs.name[writes.blob][::-1])[::-1]
        is_written = (graph.blobs.role[writes.blob] == Role.ACTIVATION) & (writes.slot != NONE)
        writes = writes.take(is_final & is_written & (self.read_count[writes.blob] == 0))
        counts = np.bincount(self.writes.op[self.writes.slot != NONE], minlength=len(graph.ops))
        columns = graph.ops.settings[writes.op], writes.slot, counts[writes.op]
        is_tensor = [
            not _is_scratch(graph.settings[settings], slot, count)
            for settings, slot, count in zip(*(column.tolist() for column in columns), strict=True)
        ]
        result: Array = writes.blob[is_tensor]
        return result

    @cached_property
    def is_constant(self) -> Array:
        blobs = self._graph.blobs
        result: Array = (blobs.role == Role.WEIGHT) & blobs.alive & ~blobs.volatile
        rows = np.flatnonzero(result)
        result[rows] = [bool(tensor and tensor.load) for tensor in blobs.tensor[rows]]
        result[blobs.carries[blobs.carries != NONE]] = False
        return result

    @cached_property
    def has_effect(self) -> Array:
        """Whether an op does, or may do, more than compute its outputs."""
        edges = self._graph.edges
        hidden = (edges.slot == NONE) | self._graph.blobs.volatile[edges.blob]
        stated = self._graph.ops_where(lambda settings: settings.purity == "effect")
        result: Array = stated | mask(len(stated), edges.op[hidden])
        return result

    @cached_property
    def is_pure(self) -> Array:
        result: Array = self._graph.ops_where(lambda s: s.purity == "pure") & ~self.has_effect
        return result

    def unneeded(self, candidates: Array) -> list[int]:
        """Return the ops among `candidates`, a mask, whose results only other such ops need."""
        producers = self.producer[self.reads.blob]
        is_computed = producers != NONE
        readers = np.bincount(producers[is_computed], minlength=len(candidates))
        found: list[int] = np.flatnonzero(candidates & (readers == 0)).tolist()
        if found:
            feeders = split(producers[is_computed], self.reads.op[is_computed], len(candidates))
            counts, is_candidate = readers.tolist(), candidates.tolist()
            for op in found:
                for feeder in feeders[op]:
                    counts[feeder] -= 1
                    if counts[feeder] == 0 and is_candidate[feeder]:
                        found.append(feeder)
        return found

    @cached_property
    def is_pinned(self) -> Array:
        """Whether a blob must keep its name."""
        return self._pinned(self.is_held)

    def pinned_without(self, gone: Array) -> Array:
        """Return `is_pinned` as it would be without the ops `gone`."""
        return self._pinned(self._held_without(gone))

    def _pinned(self, held: Array) -> Array:
        blobs = self._graph.blobs
        foreign = (blobs.role != Role.ACTIVATION) | self.is_nested[blobs.net] | blobs.omitted
        result: Array = (held | foreign | self.is_output) & blobs.alive
        return result

    @cached_property
    def is_held(self) -> Array:
        """Whether some op relies on a blob's name: for effects, an alias or an enforced pair."""
        return self._held_without(np.empty(0, np.int64))

    def _held_without(self, gone: Array) -> Array:
        graph, edges = self._graph, self._graph.edges
        holds_names = self.has_effect | graph.ops_where(_holds_names)
        # An enforced pair binds only the ops that have that output.
        for slot in {slot for settings in graph.settings for slot in _enforced_outputs(settings)}:
            writes_it = mask(len(graph.ops), self.writes.op[self.writes.slot == slot])
            holds_names |= writes_it & graph.ops_where(partial(_enforces, slot))
        holds_names[gone] = False
        return mask(self._blob_count, edges.blob[holds_names[edges.op]])

    @cached_property
    def placement(self) -> tuple[list[Placement], Array]:
        """The placements that take effect, and each op's index among them."""
        graph = self._graph
        first, index = distinct_rows(graph.ops.placement, graph.ops.net)
        pairs = zip(graph.ops.placement[first], graph.ops.net[first], strict=True)
        pool = graph.placements
        return [pool[own].within(pool[graph.nets[net].placement]) for own, net in pairs], index

    @cached_property
    def device(self) -> Array:
        """For each op, a number that ops on the same device and node share."""
        placements, index = self.placement
        seen: dict[object, int] = {}
        keys = objects((p.device_type, p.device_id, p.node_name) for p in placements)
        result: Array = np.array([seen.setdefault(key, len(seen)) for key in keys], np.int64)[index]
        return result


def _holds_names(settings: Settings) -> bool:
    return settings.signature is not None and settings.signature.aliases


def _enforced_outputs(settings: Settings) -> list[int]:
    return [output for _, output in settings.spelling.enforced] if settings.spelling else []


def _enforces(slot: int, settings: Settings) -> bool:
    return slot in _enforced_outputs(settings)


def _is_scratch(settings: Settings, slot: int, count: int) -> bool:
    """Whether an output is left unwritten, or is the last of an op with a namespace of its own."""
    signature = settings.signature
    if signature is None:
        return False
    holds_namespace = signature.scope != "shared" and slot == count - 1
    return holds_namespace or slot_name(signature.outputs, slot) in signature.scratch
