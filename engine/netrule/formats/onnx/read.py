"""Build a Graph from an ONNX model. A name is written once, and subgraphs only read outer ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from netrule.errors import error
from netrule.formats.onnx import messages
from netrule.formats.onnx.arguments import FORMAT, OnnxDialect
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.model_file import (
    GraphFile,
    ModelFile,
    domain_of,
    read_graph_file,
    reporting_damage,
)
from netrule.formats.onnx.references import referenced_names, trained_names
from netrule.formats.onnx.tensors import SPARSE, as_tensor, read_type, sparse_tensor
from netrule.formats.op_columns import Lists, Records
from netrule.formats.pools import Pools, check_nesting
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source, Span
from netrule.graph.columns import NONE, distinct_rows, is_first, mask, objects
from netrule.graph.graph import MAIN_NET, Blobs, Edges, Form, Graph, Net, Ops, Ports, Role
from netrule.graph.operands import OMITTED, with_operand_arguments
from netrule.graph.settings import Placement, Settings
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import Array, Tensor
from netrule.graph.versions import Versions

# How many outputs these have says what they compute, even if the last are left out.
_COUNTING_OUTPUTS = ("Split", "If", "Loop", "Scan", "SequenceMap")


def read_graph(
    file: ModelFile, tensors: Mapping[str, Tensor], dialect: OnnxDialect, signatures: Signatures
) -> Graph:
    pools = Pools(signatures)
    nets: list[GraphFile] = []
    net = Net("", "", pools.placement_id(Placement()))
    _GraphReader(pools, dialect, nets, file.graph, net, 0).read(tensors)
    referenced = pools.name_ids(sorted(referenced_names(file) - {""}))
    # A sparse tensor would grow if it were folded, and training changes its own.
    unfit = trained_names(file).union(n for n, tensor in tensors.items() if tensor.fill == SPARSE)
    volatile = pools.name_ids(sorted(unfit))
    # No new value may take the name that some value_info gives a type.
    pools.name_ids(to_text(info.name) for file in nets for info in file.header.value_info)
    declared = {to_text(info.name): read_type(info) for info in file.graph.header.input}
    graph = pools.graph(
        path=file.source.name,
        format=FORMAT,
        dialect=dialect,
        declared=declared,
        facts=OnnxFacts(file, nets, dialect.external),
    )
    blobs, is_own = graph.blobs, graph.blobs.net == MAIN_NET
    blobs = replace(
        blobs,
        referenced=is_own & np.isin(blobs.name, referenced),
        volatile=is_own & np.isin(blobs.name, volatile),
    )
    return with_operand_arguments(replace(graph, blobs=blobs))


def stored_tensors(graph: GraphFile, external: ExternalData) -> dict[str, Tensor]:
    """Return a graph's initializers by name."""
    locate, path = external.locate, external.model_name
    pairs = [(s.name, as_tensor(s, locate, record=i)) for i, s in enumerate(graph.initializers)]
    for sparse in graph.header.sparse_initializer:
        pairs.append((to_text(sparse.values.name), sparse_tensor(sparse, locate, path)))
    tensors = dict(pairs)
    if len(tensors) < len(pairs):
        name = next(name for name, tensor in pairs if tensors[name] is not tensor)
        raise error("bad_graph", f'two initializers are named "{name}"', path)
    return tensors


def subgraphs(settings: Settings, path: str) -> Iterator[tuple[str, int, GraphFile]]:
    """Yield each graph in an op's attributes, with the attribute's name and its number there."""
    for name, value, encoded in settings.stored:
        if value is None:
            attribute = messages.shallow("AttributeProto").FromString(encoded)
            graphs = [attribute.g] if attribute.HasField("g") else attribute.graphs
            for number, data in enumerate(graphs):
                with reporting_damage(path):
                    file = read_graph_file(Span(Source(path, data), 0, len(data)))
                yield name, number, file


class _GraphReader:
    def __init__(
        self,
        pools: Pools,
        dialect: OnnxDialect,
        nets: list[GraphFile],
        file: GraphFile,
        net: Net,
        depth: int,
    ) -> None:
        self.path = dialect.external.model_name
        check_nesting(depth, self.path)
        self.pools, self.dialect, self.file, self.depth = pools, dialect, file, depth
        self.net, self.first_op = len(pools.nets), pools.op_count
        pools.nets.append(net._replace(name=to_text(file.header.name)))
        self.nets = nets
        nets.append(file)
        records = Records(messages.shallow("NodeProto"), file.nodes)
        names, lists = records.names("input", "output")
        name_ids, (self.empty,) = pools.name_ids(names), pools.name_ids([""])
        types = records.text("op_type")
        counted = np.array([type in _COUNTING_OUTPUTS for type in types.values], bool)[types.codes]
        self.reads = self._edges(lists[0], name_ids, np.zeros_like(counted))
        self.writes = self._edges(lists[1], name_ids, counted)
        self.ops = self._read_ops(records)
        pools.ops.append(self.ops)
        pools.op_count += len(self.ops)

    def _edges(self, lists: Lists, name_ids: Array, whole: Array) -> Edges:
        """Return edges with a name in `blob`. Empty names at the end go, unless `whole`."""
        edges = Edges.of(
            len(lists.items), op=lists.owners, blob=name_ids[lists.items], slot=lists.slots
        )
        last = np.full(len(lists.counts), NONE)
        np.maximum.at(
            last, edges.op[edges.blob != self.empty], edges.slot[edges.blob != self.empty]
        )
        return edges.take((edges.slot <= last[edges.op]) | whole[edges.op])

    def _read_ops(self, records: Records) -> Ops:
        pools, count = self.pools, len(self.file.nodes)
        coded = [*map(records.text, ("op_type", "domain", "overload")), records.sets("attribute")]
        counts = [np.bincount(edges.op, minlength=count) for edges in (self.reads, self.writes)]
        # Ops that leave out different outputs must not pass for duplicates of each other.
        gaps = self.writes.take(self.writes.blob == self.empty)
        pattern = np.bincount(gaps.op, 2.0 ** np.minimum(gaps.slot, 20), count).astype(np.int64)
        first, settings = distinct_rows(*(column.codes for column in coded), *counts, pattern)
        settings = settings + len(pools.settings)
        for op in first.tolist():
            type, domain, overload, encoded = (column.values[column.codes[op]] for column in coded)
            arity = int(counts[0][op]), int(counts[1][op])
            pools.settings.append(
                self.dialect.read(type, domain_of(domain), encoded, arity, overload)
            )
        positions = np.arange(count)
        return Ops.of(
            count,
            net=self.net,
            position=positions,
            record=positions,
            settings=settings,
            placement=0,
            name=records.text("name").each(),
        )

    def read(self, tensors: Mapping[str, Tensor]) -> list[int]:
        """Add the graph to the pools. Return the names that it reads from outside."""
        pools, header, writes, is_main = (
            self.pools,
            self.file.header,
            self.writes,
            self.net == MAIN_NET,
        )
        reads = Edges.concat([self.reads, self._captures()])
        inputs, outputs = (
            pools.name_ids(to_text(info.name) for info in side)
            for side in (header.input, header.output)
        )
        stored = pools.name_ids(tensors)
        own = np.concatenate([inputs, stored])
        if self.empty in own or self.empty in outputs:
            raise error("bad_graph", "an input, output or initializer has no name", self.path)
        named = writes.take(writes.blob != self.empty)
        self._check_single_assignment(own[is_first(own)], named, reads)

        needed = np.concatenate([reads.blob, outputs])
        free = needed[is_first(needed) & ~np.isin(needed, own) & ~np.isin(needed, named.blob)]
        sources = np.concatenate([own[is_first(own)], free])
        names = np.concatenate([sources, writes.blob])
        first, source = pools.blob_count, Versions(sources, np.full(len(sources), NONE))
        blob_of = np.full(len(pools.names), NONE)
        blob_of[writes.blob] = np.arange(len(sources), len(names)) + first
        blob_of[sources] = np.arange(len(sources)) + first

        blobs = Blobs.of(len(names), name=names, net=self.net, omitted=names == self.empty)
        is_read = mask(len(pools.names), reads.blob)

        def settle(of: Array, role: Role, evidence: str) -> None:
            rows = source.read(of)
            blobs.role[rows], blobs.evidence[rows] = role, evidence

        if is_main:
            settle(free, Role.UNDEFINED, "listed as an output, but nothing defines it")
            settle(free[is_read[free]], Role.INPUT, "read, but nothing defines it")
        else:
            settle(free, Role.CAPTURE, "read from an outer graph")
        settle(inputs, Role.INPUT, "a graph input")
        settle(stored, Role.WEIGHT, "an initializer")
        if not self.dialect.lists_weights:
            settle(
                stored[np.isin(stored, inputs)],
                Role.INPUT,
                "a graph input, with an initializer as its default",
            )
        settle(
            free[free == self.empty], Role.WEIGHT, "stands for an optional input that is left out"
        )
        blobs.tensor[source.read(stored)] = objects(tensors.values())
        blobs.tensor[source.read(free[free == self.empty])] = objects([OMITTED])
        blobs.placement[blobs.tensor != None] = 0  # noqa: E711
        pools.blobs.append(blobs)
        pools.blob_count += len(blobs)

        written = np.arange(len(sources), len(names)) + first
        pools.edges += [
            replace(reads, op=reads.op + self.first_op, blob=blob_of[reads.blob]),
            Edges.of(
                len(writes),
                op=writes.op + self.first_op,
                blob=written,
                slot=writes.slot,
                writes=True,
            ),
        ]
        free = free[free != self.empty]
        unlisted = free[is_read[free]]
        pools.ports += [
            Ports.of(len(inputs), blob=blob_of[inputs], form=Form.LIST, net=self.net),
            Ports.of(len(unlisted), blob=blob_of[unlisted], form=Form.IMPLIED, net=self.net),
            Ports.of(
                len(outputs), blob=blob_of[outputs], form=Form.LIST, net=self.net, is_output=True
            ),
        ]
        result: list[int] = free.tolist()
        return result

    def _captures(self) -> Edges:
        """Read the subgraphs. Return their reads of outer names, as reads by their owners."""
        pools = self.pools
        nested = {
            s: list(subgraphs(pools.settings[s], self.path))
            for s in np.unique(self.ops.settings).tolist()
        }
        pairs: dict[tuple[int, int], None] = {}
        for position in np.flatnonzero(
            np.isin(self.ops.settings, [s for s in nested if nested[s]])
        ).tolist():
            for argument, number, file in nested[self.ops.settings[position]]:
                net = Net("", "", 0, self.first_op + position, argument, number)
                reader = _GraphReader(pools, self.dialect, self.nets, file, net, self.depth + 1)
                pairs |= {
                    (position, name): None
                    for name in reader.read(stored_tensors(file, self.dialect.external))
                }
        ops, names = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return Edges.of(len(ops), op=ops, blob=names, slot=NONE)

    def _check_single_assignment(self, own: Array, writes: Edges, reads: Edges) -> None:
        again = np.flatnonzero(~is_first(np.concatenate([own, writes.blob]))[len(own) :])
        written_at = np.full(len(self.pools.names), NONE)
        written_at[writes.blob] = writes.op
        early = np.flatnonzero(written_at[reads.blob] >= reads.op)
        for edges, wrong, what in (
            (writes, again, "which is defined already"),
            (reads, early, "before the node that writes it"),
        ):
            if len(wrong):
                op, name = edges.op[wrong[0]], list(self.pools.names)[edges.blob[wrong[0]]]
                type, verb = (
                    self.pools.settings[self.ops.settings[op]].type,
                    "writes" if edges is writes else "reads",
                )
                message = f'op {op} ({type}) {verb} "{name}", {what}'
                raise error(
                    "bad_graph",
                    message,
                    self.path,
                    "ONNX nodes are in running order, and write each name once",
                )
