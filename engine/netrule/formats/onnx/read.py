"""Build a Graph from an ONNX model. A name is written once, and subgraphs only read outer ones."""

from collections.abc import Mapping

import numpy as np

from netrule.errors import error
from netrule.formats.onnx import messages
from netrule.formats.onnx.arguments import FORMAT, OnnxDialect
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.model_file import GraphFile, ModelFile, domain_of, graph_file_in
from netrule.formats.onnx.quirks import COUNTING_OUTPUTS
from netrule.formats.onnx.references import referenced_names, trained_names
from netrule.formats.onnx.tensors import SPARSE, as_tensor, read_type, sparse_tensor
from netrule.formats.onnx.windows import with_kernels_of_filters
from netrule.formats.op_columns import Coded, Lists, Records
from netrule.formats.pools import Pools, check_nesting
from netrule.formats.protobuf import to_text
from netrule.graph.columns import NONE, distinct_rows, mask, objects
from netrule.graph.graph import MAIN_NET, Blobs, Edges, Form, Graph, Net, Ops, Ports, Role
from netrule.graph.operands import OMITTED, with_operand_arguments
from netrule.graph.settings import Placement, Settings
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import Array, Tensor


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
    for column, names in ((blobs.referenced, referenced), (blobs.volatile, volatile)):
        column |= is_own & mask(len(graph.names), names)[blobs.name]
    return with_operand_arguments(with_kernels_of_filters(graph, dialect))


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


def subgraphs(settings: Settings, path: str) -> list[tuple[str, int, GraphFile]]:
    """Return each graph in an op's attributes, with the attribute's name and its number there."""
    found = []
    for name, value, encoded in settings.stored:
        if value is None:
            attribute = messages.shallow("AttributeProto").FromString(encoded)
            graphs = [attribute.g] if attribute.HasField("g") else attribute.graphs
            found += [
                (name, number, graph_file_in(data, path)) for number, data in enumerate(graphs)
            ]
    return found


def _is_first(names: Array, count: int) -> Array:
    """Return where each of `count` names occurs for the first time, with no sorting."""
    places, first = np.arange(len(names)), np.full(count, len(names))
    np.minimum.at(first, names, places)
    result: Array = first[names] == places
    return result


def _distinct(names: Array, count: int) -> Array:
    return names[_is_first(names, count)] if len(names) > 1 else names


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
        counted = np.array([type in COUNTING_OUTPUTS for type in types.values], bool)[types.codes]
        self.reads = self._edges(lists[0], name_ids, np.zeros_like(counted))
        self.writes = self._edges(lists[1], name_ids, counted)
        self.first_settings = len(pools.settings)
        self.ops = self._read_ops(records, types)
        pools.ops.append(self.ops)
        pools.op_count += len(self.ops)

    def _edges(self, lists: Lists, name_ids: Array, whole: Array) -> Edges:
        """Return edges with a name in `blob`. Empty names at the end go, unless `whole`."""
        edges = Edges.of(
            len(lists.items), op=lists.owners, blob=name_ids[lists.items], slot=lists.slots
        )
        if self.empty not in edges.blob:
            return edges
        last = np.full(len(lists.counts), NONE)
        np.maximum.at(
            last, edges.op[edges.blob != self.empty], edges.slot[edges.blob != self.empty]
        )
        return edges.take((edges.slot <= last[edges.op]) | whole[edges.op])

    def _read_ops(self, records: Records, types: Coded) -> Ops:
        pools, count = self.pools, len(self.file.nodes)
        coded = [types, *map(records.text, ("domain", "overload")), records.sets("attribute")]
        counts = [np.bincount(edges.op, minlength=count) for edges in (self.reads, self.writes)]
        # Ops that leave out different outputs must not pass for duplicates of each other.
        writes, is_gap = self.writes, self.writes.blob == self.empty
        bits = 2.0 ** np.minimum(writes.slot[is_gap], 20)
        pattern = np.bincount(writes.op[is_gap], bits, count).astype(np.int64)
        first, settings = distinct_rows(*(column.codes for column in coded), *counts, pattern)
        columns = [[c.values[code] for code in c.codes[first].tolist()] for c in coded]
        arities = zip(*(count[first].tolist() for count in counts), strict=True)
        pools.settings += [
            self.dialect.read_shared(type, domain_of(domain), encoded, arity, overload)
            for type, domain, overload, encoded, arity in zip(*columns, arities, strict=True)
        ]
        positions = np.arange(count)
        return Ops.of(
            count,
            net=self.net,
            position=positions,
            record=positions,
            settings=settings + self.first_settings,
            placement=0,
            name=records.each_text("name"),
        )

    def read(self, tensors: Mapping[str, Tensor]) -> list[int]:
        """Add the graph to the pools. Return the names that it reads from outside."""
        pools, header, writes, is_main = (
            self.pools,
            self.file.header,
            self.writes,
            self.net == MAIN_NET,
        )
        reads = self._with_captures(self.reads)
        inputs, outputs = (
            pools.name_ids(to_text(info.name) for info in side)
            for side in (header.input, header.output)
        )
        stored = pools.name_ids(tensors)
        own = np.concatenate([inputs, stored])
        count, is_named = len(pools.names), writes.blob != self.empty
        is_defined = mask(count, own)
        if is_defined[self.empty] or self.empty in outputs:
            raise error("bad_graph", "an input, output or initializer has no name", self.path)
        own = _distinct(own, count)
        self._check_single_assignment(own, writes.take(is_named), reads)

        is_defined[writes.blob[is_named]] = True
        needed = np.concatenate([reads.blob, outputs])
        free = _distinct(needed[~is_defined[needed]], count)
        sources = np.concatenate([own, free])
        names = np.concatenate([sources, writes.blob])
        first, row_of = pools.blob_count, np.full(count, NONE)
        row_of[writes.blob] = np.arange(len(sources), len(names))
        row_of[sources] = np.arange(len(sources))
        blob_of = row_of + first

        blobs = Blobs.of(len(names), name=names, net=self.net, omitted=names == self.empty)
        is_read = mask(count, reads.blob)

        def settle(of: Array, role: Role, evidence: str) -> None:
            if len(of):
                blobs.role[row_of[of]], blobs.evidence[row_of[of]] = role, evidence

        if is_main:
            settle(free, Role.UNDEFINED, "listed as an output, but nothing defines it")
            settle(free[is_read[free]], Role.INPUT, "read, but nothing defines it")
        else:
            settle(free, Role.CAPTURE, "read from an outer graph")
        settle(inputs, Role.INPUT, "a graph input")
        settle(stored, Role.WEIGHT, "an initializer")
        if not self.dialect.lists_weights:
            settle(
                stored[mask(count, inputs)[stored]],
                Role.INPUT,
                "a graph input, with an initializer as its default",
            )
        settle(
            free[free == self.empty], Role.WEIGHT, "stands for an optional input that is left out"
        )
        for of, values in ((stored, tensors.values()), (free[free == self.empty], [OMITTED])):
            blobs.tensor[row_of[of]], blobs.placement[row_of[of]] = objects(values), 0
        pools.blobs.append(blobs)
        pools.blob_count += len(blobs)

        written = np.arange(len(sources), len(names)) + first
        pools.edges += [
            Edges(reads.op + self.first_op, blob_of[reads.blob], reads.slot, reads.writes),
            Edges(writes.op + self.first_op, written, writes.slot, np.ones(len(writes), bool)),
        ]
        free = free[free != self.empty]
        unlisted = free[is_read[free]]
        counts = [len(inputs), len(unlisted), len(outputs)]
        pools.ports.append(
            Ports.of(
                sum(counts),
                blob=blob_of[np.concatenate([inputs, unlisted, outputs])],
                form=np.array([Form.LIST, Form.IMPLIED, Form.LIST], np.int64).repeat(counts),
                is_output=np.array([False, False, True]).repeat(counts),
                net=self.net,
            )
        )
        result: list[int] = free.tolist()
        return result

    def _with_captures(self, reads: Edges) -> Edges:
        """Read the subgraphs. Add their reads of outer names, as reads by their owners."""
        pools = self.pools
        nested = {
            index: graphs
            for index in range(self.first_settings, len(pools.settings))
            if (graphs := subgraphs(pools.settings[index], self.path))
        }
        if not nested:
            return reads
        pairs: dict[tuple[int, int], None] = {}
        for position in np.flatnonzero(np.isin(self.ops.settings, list(nested))).tolist():
            for argument, number, file in nested[self.ops.settings[position]]:
                net = Net("", "", 0, self.first_op + position, argument, number)
                reader = _GraphReader(pools, self.dialect, self.nets, file, net, self.depth + 1)
                pairs |= {
                    (position, name): None
                    for name in reader.read(stored_tensors(file, self.dialect.external))
                }
        ops, names = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return Edges.concat([reads, Edges.of(len(ops), op=ops, blob=names, slot=NONE)])

    def _check_single_assignment(self, own: Array, writes: Edges, reads: Edges) -> None:
        count = len(self.pools.names)
        again = np.flatnonzero(~_is_first(np.concatenate([own, writes.blob]), count)[len(own) :])
        written_at = np.full(count, NONE)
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
                    "sort the nodes into running order, and let each name be written once",
                )
