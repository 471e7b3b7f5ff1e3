"""Write a rewritten graph as a NetDef, copying each record that no rule touched."""

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from netrule.formats import wire
from netrule.formats.caffe2 import messages, text
from netrule.formats.caffe2.messages import OP_FIELD
from netrule.formats.caffe2.nested import nested_nets
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.placement import write_placement
from netrule.formats.changes import renamed_ops
from netrule.formats.encoding import encoded_names, framed, name_fields
from netrule.formats.protobuf import to_bytes
from netrule.graph.columns import NONE, mask
from netrule.graph.graph import MAIN_NET, Form, Graph


def write_net(file: NetFile, original: Graph, graph: Graph) -> bytes:
    """Return the net of `graph`, which rules made from `original`, the graph of `file`."""
    return _Writer(original, graph).main_net(file)


def assemble(header: Any, records: Iterable[bytes]) -> list[bytes]:
    """Return the pieces of a NetDef, with the fields in the order that protobuf writes them."""
    before, after = name_and_rest(header)
    return [before, framed(OP_FIELD, records), after]


def name_and_rest(header: Any) -> tuple[bytes, bytes]:
    """Return the encoded fields of a NetDef that come before its ops, and after them."""
    encoded = header.SerializePartialToString()
    length = len(wire.field(1, header.name)) if header.HasField("name") else 0
    return encoded[:length], encoded[length:]


class _Writer:
    def __init__(self, original: Graph, graph: Graph) -> None:
        self.original, self.graph = original, graph
        count, ops = len(original.ops), graph.ops
        self.is_renamed = renamed_ops(original, graph)
        self.is_moved = np.append(
            ops.placement[:count] != original.ops.placement, np.ones(len(ops) - count, bool)
        )
        self.changed_nets: dict[int, list[int]] = defaultdict(list)
        is_changed = mask(len(graph.nets), ops.net[self.is_moved])
        for index in range(len(graph.nets) - 1, MAIN_NET, -1):
            net = graph.nets[index]
            if is_changed[index] or net != original.nets[index]:
                self.changed_nets[net.owner].append(index)
                is_changed[ops.net[net.owner]] = True

    def main_net(self, file: NetFile) -> bytes:
        ports = self.graph.ports.take(self.graph.ports.net == MAIN_NET)
        forms = ports.form.copy()
        if not np.array_equal(self.graph.flow.unread_results, ports.blob[ports.is_output]):
            forms[ports.is_output & (forms == Form.IMPLIED)] = Form.LIST
        header = self._header(MAIN_NET, file)
        stand_ins = []
        for is_output, field, type in (
            (False, "external_input", b"Declare"),
            (True, "external_output", b"Export"),
        ):
            side = ports.is_output == is_output
            header.ClearField(field)
            getattr(header, field).extend(
                encoded_names(self.graph, ports.blob[side & (forms == Form.LIST)])
            )
            as_ops = ports.take(side & (forms == Form.OP))
            records = []
            for name, op in zip(
                encoded_names(self.graph, as_ops.blob), as_ops.op.tolist(), strict=True
            ):
                made = wire.field(1 if is_output else 2, name) + wire.field(4, type)
                records.append(made if op == NONE else file.record(op))
            stand_ins.append(records)
        return b"".join(
            assemble(header, [*stand_ins[0], *self._records(MAIN_NET, file), *stand_ins[1]])
        )

    def _header(self, net: int, file: NetFile) -> Any:
        header = deepcopy(file.header)
        write_placement(header, self.graph.placements[self.graph.nets[net].placement])
        return header

    def _records(self, net: int, file: NetFile) -> list[bytes]:
        graph, ops = self.graph, self.graph.ops
        rows = graph.ops_in_order(net)
        is_touched = self.is_renamed | self.is_moved | mask(len(ops), list(self.changed_nets))
        records = [b"" if at == NONE else file.record(at) for at in ops.record[rows].tolist()]
        touched = np.flatnonzero(is_touched[rows])
        rows = rows[touched]
        parse, first_new = messages.raw("OperatorDef").FromString, len(self.original.ops)
        # Ops that differ only in their names share the rest of their record.
        rests: dict[object, bytes] = {}
        columns = (touched, rows, ops.settings[rows], ops.placement[rows])
        for names, at, row, settings, placement in zip(
            name_fields(graph, rows), *(column.tolist() for column in columns), strict=True
        ):
            op = parse(records[at])
            del op.input[:], op.output[:]
            key = (op.SerializePartialToString(), settings, placement, row >= first_new)
            if key not in rests or row in self.changed_nets:
                if row >= first_new:
                    self._set_settings(op, row, file)
                if self.is_moved[row]:
                    write_placement(op, graph.placements[placement])
                for nested in self.changed_nets.get(row, ()):
                    self._set_nested(op, row, nested)
                rests[key] = op.SerializePartialToString()
            records[at] = names + (rests.pop(key) if row in self.changed_nets else rests[key])
        return records

    def _set_settings(self, op: Any, row: int, file: NetFile) -> None:
        settings = self.graph.settings[self.graph.ops.settings[row]]
        op.type = to_bytes(settings.type)
        op.ClearField("control_input")
        op.ClearField("arg")
        for argument in settings.stored:
            op.arg.add().MergeFromString(file.argument(argument.encoded))

    def _set_nested(self, op: Any, row: int, index: int) -> None:
        net, settings = self.graph.nets[index], self.graph.settings[self.graph.ops.settings[row]]
        files = {(name, at): file for name, at, file in nested_nets(settings, self.graph.path)}
        file = files[net.argument, net.number]
        encoded = b"".join(assemble(self._header(index, file), self._records(index, file)))
        argument = next(a for a in op.arg if a.name == to_bytes(net.argument))
        if argument.HasField("s"):
            argument.s = text.render(encoded, self.graph.path)
        else:
            (argument.n if argument.HasField("n") else argument.nets[net.number]).ParseFromString(
                encoded
            )
