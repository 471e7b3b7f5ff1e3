"""Build a Graph from a NetDef and the tensors of its init net."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from netrule.formats.caffe2.arguments import FORMAT, Caffe2Dialect, read_settings
from netrule.formats.caffe2.init_net import Stored
from netrule.formats.caffe2.nested import nested_nets
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.placement import changes_arithmetic, net_placement, read_placement
from netrule.formats.pools import Pools, check_nesting
from netrule.formats.protobuf import to_text
from netrule.graph.columns import NONE, distinct_rows, ids, is_first, mask, objects
from netrule.graph.graph import MAIN_NET, Blobs, Edges, Form, Graph, Net, Ops, Ports, Role
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import Array
from netrule.graph.versions import Versions


def read_graph(file: NetFile, tensors: Mapping[str, Stored], signatures: Signatures) -> Graph:
    """Return the graph. Each blob that exists before the first op is an INPUT, until `roles`."""
    pools = Pools(signatures)
    _NetReader(pools, file, Net("", "", NONE), tensors, lambda _: False, 0).read()
    graph = pools.graph(
        path=file.name, format=FORMAT, dialect=Caffe2Dialect(file, signatures), declared={}
    )
    return _with_volatile_blobs(_with_implied_outputs(graph))


class _NetReader:
    """Reads one net. Until `_bind`, edges hold a name in `blob` and a position in `op`."""

    def __init__(
        self,
        pools: Pools,
        file: NetFile,
        net: Net,
        tensors: Mapping[str, Stored],
        is_outer: Callable[[int], bool],
        depth: int,
    ) -> None:
        check_nesting(depth, file.name)
        self.pools, self.file, self.tensors = pools, file, tensors
        self.is_outer, self.depth = is_outer, depth
        self.net, self.first_op = len(pools.nets), pools.op_count
        placement = pools.placement_id(net_placement(file.header))
        name, type = to_text(file.header.name), to_text(file.header.type)
        pools.nets.append(net._replace(name=name, type=type, placement=placement))
        self.ops = self._read_ops()
        pools.ops.append(self.ops)
        pools.op_count += len(self.ops)

    def read(self) -> tuple[set[int], set[int]]:
        """Add the net to the pools. Return the names that it needs from outside, and writes."""
        pools, columns, header = self.pools, self.file.columns, self.file.header
        names = pools.name_ids(columns.names)
        reads, writes, controls = (
            Edges.of(len(lists.items), op=lists.owners, blob=names[lists.items], slot=lists.slots)
            for lists in (columns.inputs, columns.outputs, columns.controls)
        )
        declares = writes.take(self._stands_for("input")[writes.op])
        exports = reads.take(self._stands_for("output")[reads.op])
        writes = writes.take(~self._stands_for("input")[writes.op])
        reads = reads.take(~self._stands_for("output")[reads.op])
        inputs = self._ports(header.external_input, declares, is_output=False)
        outputs = self._ports(header.external_output, exports, is_output=True)
        filled = pools.name_ids(self.tensors)

        first_write = np.full(len(pools.names), len(self.ops))
        np.minimum.at(first_write, writes.blob, writes.op)
        if self.net == MAIN_NET:
            first_write[np.concatenate([inputs.blob, filled])] = NONE
        first_write[reads.blob[reads.op <= first_write[reads.blob]]] = NONE
        hidden_reads, hidden_writes = self._hidden_accesses(first_write, writes, controls)
        reads = Edges.concat([reads, hidden_reads])
        writes = Edges.concat([writes, hidden_writes])
        writes = writes.take(np.argsort(writes.op, kind="stable"))
        free = self._bind(reads, writes, declares, exports, inputs, outputs, filled)
        return set(free.tolist()), set(writes.blob.tolist())

    def _read_ops(self) -> Ops:
        pools, columns = self.pools, self.file.columns
        keys = (
            columns.type.codes,
            columns.args.codes,
            columns.inputs.counts,
            columns.outputs.counts,
            np.array([changes_arithmetic(e) for e in columns.engine.values], int)[
                columns.engine.codes
            ],
        )
        first, settings = distinct_rows(*keys)
        settings = settings + len(pools.settings)
        for type, args, ins, outs, rounds in zip(
            *(key[first].tolist() for key in keys), strict=True
        ):
            spelt = columns.type.values[type], columns.args.values[args], (ins, outs), bool(rounds)
            pools.settings.append(read_settings(self.file, pools.signatures, *spelt))
        first, placement = distinct_rows(columns.engine.codes, columns.device.codes)
        placements = ids(
            pools.placement_id(read_placement(columns.engine.values[e], columns.device.values[d]))
            for e, d in zip(columns.engine.codes[first], columns.device.codes[first], strict=True)
        )
        positions = np.arange(len(settings))
        return Ops.of(
            len(positions),
            net=self.net,
            position=positions,
            record=positions,
            settings=settings,
            placement=placements[placement],
            name=columns.op_name,
            is_gradient=columns.is_gradient,
        )

    def _stands_for(self, interface: str) -> Array:
        used, index = np.unique(self.ops.settings, return_inverse=True)
        stands = [self.pools.settings[settings].interface == interface for settings in used]
        result: Array = np.array(stands, bool)[index]
        return result

    def _ports(self, listed: Iterable[bytes], ops: Edges, is_output: bool) -> Ports:
        names = self.pools.name_ids(map(to_text, listed))
        common = {"is_output": is_output, "net": self.net}
        as_ops = Ports.of(
            len(ops), blob=ops.blob, form=Form.OP, op=ops.op + self.first_op, **common
        )
        return Ports.concat([Ports.of(len(names), blob=names, form=Form.LIST, **common), as_ops])

    def _hidden_accesses(
        self, first_write: Array, writes: Edges, controls: Edges
    ) -> tuple[Edges, Edges]:
        """Read the nested nets. Return the reads and writes that no op lists."""
        nested = {
            settings: list(nested_nets(self.pools.settings[settings], self.file.name))
            for settings in np.unique(self.ops.settings).tolist()
        }
        owners = np.isin(self.ops.settings, [key for key, nets in nested.items() if nets])
        hidden: tuple[list[tuple[int, int]], list[tuple[int, int]]] = ([], [])
        written_inside: set[int] = set()
        position = 0

        def exists(name: int) -> bool:
            written = name < len(first_write) and first_write[name] < position
            return written or name in written_inside or self.is_outer(name)

        for position in np.flatnonzero(owners).tolist():
            settings = self.ops.settings[position]
            signature = self.pools.settings[settings].signature
            scope = signature.scope if signature else "child"
            sees = exists if scope != "private" else lambda _: False
            needed, written, made_first = set[int](), set[int](), set[int]()
            for argument, index, file in nested[settings]:
                net = Net("", "", NONE, self.first_op + position, argument, index)
                free, made = _NetReader(self.pools, file, net, {}, sees, self.depth + 1).read()
                needed, written = needed | free, written | made
                made_first |= made - free
            start, end = np.searchsorted(writes.op, [position, position + 1])
            listed = set(writes.blob[start:end].tolist())
            if scope == "shared":
                # What one of the nets makes for another, as a loop's condition does, is local.
                needed = {name for name in needed if exists(name) or name not in made_first}
            else:
                needed, written = set(filter(sees, needed)), set(filter(sees, written))
            # A nested write may not happen, and then the old value shows through.
            needed |= set(filter(exists, written | listed))
            hidden[0].extend((position, name) for name in sorted(needed))
            hidden[1].extend((position, name) for name in sorted(written - listed))
            written_inside |= written | needed
        for settings in nested:
            if (signature := self.pools.settings[settings].signature) and signature.hidden:
                readers = np.flatnonzero(self.ops.settings == settings).tolist()
                hidden[0].extend(product(readers, self.pools.name_ids(signature.hidden).tolist()))
        waits = controls.take(first_write[controls.blob] < controls.op)
        hidden[0].extend(zip(waits.op.tolist(), waits.blob.tolist(), strict=True))
        reads, made_inside = (np.array(pairs, np.int64).reshape(-1, 2) for pairs in hidden)
        return (
            Edges.of(len(reads), op=reads[:, 0], blob=reads[:, 1], slot=NONE),
            Edges.of(len(made_inside), op=made_inside[:, 0], blob=made_inside[:, 1], slot=NONE),
        )

    def _bind(
        self,
        reads: Edges,
        writes: Edges,
        declares: Edges,
        exports: Edges,
        inputs: Ports,
        outputs: Ports,
        filled: Array,
    ) -> Array:
        """Make the net's blobs and bind its edges and ports. Return the names read from outside."""
        pools, is_main = self.pools, self.net == MAIN_NET
        free: Array = reads.blob[
            Versions(writes.blob, writes.op).read(reads.blob, reads.op) == NONE
        ]
        never_written = outputs.blob[~np.isin(outputs.blob, writes.blob)]
        sources = np.concatenate([inputs.blob, free, filled, never_written])
        sources = sources[is_first(sources)]
        names = np.concatenate([sources, writes.blob])
        versions = Versions(names, np.concatenate([np.full(len(sources), NONE), writes.op]))

        def source_of(of: Array) -> Array:
            return versions.read(of, np.zeros_like(of))

        read = versions.read(reads.blob, reads.op)
        written = np.arange(len(sources), len(names))
        final = versions.read(names)
        is_read = mask(len(names), read)
        previous = versions.read(writes.blob, writes.op)
        in_place = np.isin(previous * len(self.ops) + writes.op, read * len(self.ops) + reads.op)
        is_state = np.flatnonzero((is_read & (final != np.arange(len(names))))[: len(sources)])

        first = pools.blob_count
        blobs = Blobs.of(len(names), name=names, net=self.net)
        blobs.role[: len(sources)] = Role.INPUT if is_main else Role.CAPTURE
        blobs.overwrites[written[in_place]] = previous[in_place] + first
        if is_main:
            blobs.carries[final[is_state]] = is_state + first
            undefined = np.setdiff1d(never_written, np.concatenate([inputs.blob, free, filled]))
            blobs.role[source_of(undefined)] = Role.UNDEFINED
            stored = self.tensors.values()
            blobs.tensor[source_of(filled)] = objects(item.tensor for item in stored)
            blobs.placement[source_of(filled)] = [pools.placement_id(s.placement) for s in stored]
        pools.blobs.append(blobs)
        pools.blob_count += len(blobs)

        for edges, bound, is_write in (
            (reads, read, False),
            (writes, written, True),
            (declares, source_of(declares.blob), True),
            (exports, versions.read(exports.blob), False),
        ):
            ops, flags = edges.op + self.first_op, np.full(len(edges), is_write)
            pools.edges.append(Edges(ops, bound + first, edges.slot, flags))

        unlisted = free[is_first(free) & ~np.isin(free, inputs.blob)]
        implied = {"form": Form.IMPLIED, "net": self.net}
        pools.ports += [
            replace(inputs, blob=source_of(inputs.blob) + first),
            Ports.of(len(unlisted), blob=source_of(unlisted) + first, **implied),
            replace(outputs, blob=versions.read(outputs.blob) + first),
        ]
        return free


def _with_implied_outputs(graph: Graph) -> Graph:
    if (graph.ports.is_output & (graph.ports.net == MAIN_NET)).any():
        return graph
    results = graph.flow.unread_results
    implied = Ports.of(len(results), blob=results, form=Form.IMPLIED, is_output=True)
    return replace(graph, ports=Ports.concat([graph.ports, implied]))


def _with_volatile_blobs(graph: Graph) -> Graph:
    """Mark aliased names if any of them is written again: Caffe2 may then reuse their storage."""
    aliases = graph.ops_where(lambda settings: settings.signature and settings.signature.aliases)
    if not aliases.any():
        return graph
    shared = np.isin(graph.blobs.name, graph.blobs.name[graph.edges.blob[aliases[graph.edges.op]]])
    if is_first(graph.blobs.name[shared]).all():
        return graph
    return replace(graph, blobs=replace(graph.blobs, volatile=shared))
