"""Write the init net for a model's tensors, copying each fill that is still needed."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from netrule.formats import wire
from netrule.formats.caffe2 import fills, messages
from netrule.formats.caffe2.init_net import Stored
from netrule.formats.caffe2.messages import OP_FIELD
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.placement import net_placement, read_placement, write_placement
from netrule.formats.caffe2.storage import FILL_SUFFIX
from netrule.formats.caffe2.write_net import name_and_rest
from netrule.formats.protobuf import to_bytes, to_text
from netrule.graph.columns import split
from netrule.graph.settings import Placement


def write_init(
    file: NetFile, original: Mapping[str, Stored], tensors: Mapping[str, Stored]
) -> Iterator[bytes]:
    """Yield the pieces of an init net that leaves `tensors`, where `file` leaves `original`."""
    kept = {name: stored for name, stored in tensors.items() if stored.tensor.record >= 0}
    new = {name: stored for name, stored in tensors.items() if name not in kept}
    moved = {
        s.tensor.record: s.placement
        for n, s in kept.items()
        if s.placement != original[n].placement
    }
    if not new and not moved and len(kept) == len(original):
        yield from file.whole.chunks()
        return

    header = deepcopy(file.header)
    for field in (header.external_input, header.external_output):
        names = [name for name in field if to_text(name) in kept or to_text(name) not in original]
        field[:] = [
            *names,
            *(map(to_bytes, new) if field and field is header.external_output else ()),
        ]
    # Once every tensor has left the init net's device, so does the rest of the init net.
    devices = set(map(_device, {stored.placement for stored in tensors.values()}))
    follows = devices.pop() if moved and len(devices) == 1 else None
    if follows and header.HasField("device_option"):
        _place(header, follows, Placement())
    default = net_placement(header)
    before, after = name_and_rest(header)
    yield before
    for position in _needed_ops(file, kept):
        if target := follows or moved.get(position):
            op = messages.raw("OperatorDef").FromString(file.record(position))
            _place(op, _device(target), default)
            yield wire.field(OP_FIELD, op.SerializePartialToString())
        else:
            record = file.record(position)
            yield from (wire.header(OP_FIELD, len(record)), record)
    options: dict[Placement, bytes] = {}
    for name, (tensor, placement) in new.items():
        if placement not in options:
            op = messages.raw("OperatorDef")()
            _place(op, _device(placement), default)
            options[placement] = op.SerializeToString()
        value = tensor.load() if tensor.load else None
        assert isinstance(value, np.ndarray)
        (head, values), tail = fills.fill_pieces(name, value), options[placement]
        yield from (wire.header(OP_FIELD, len(head) + len(values) + len(tail)), head, values, tail)
    yield after


def _device(placement: Placement) -> Placement:
    return placement._replace(engine=None, seed=None)


def _place(message: Any, device: Placement, default: Placement) -> None:
    """State those parts of `device` that the message would not have anyway."""
    engine = to_text(getattr(message, "engine", b""))
    own = read_placement(engine, message.device_option.SerializeToString())
    current = own.within(default)._asdict()
    changes = {k: v for k, v in device._asdict().items() if v is not None and v != current[k]}
    write_placement(message, own._replace(**changes))


def _needed_ops(file: NetFile, kept: Mapping[str, Stored]) -> list[int]:
    """Return the ops that the kept tensors come from, and those that may have effects."""
    columns, count = file.columns, len(file.records)
    is_fill = np.array([t.endswith(FILL_SUFFIX) for t in columns.type.values], bool)
    if is_fill.all() and not len(columns.inputs.items):
        return sorted({stored.tensor.record for stored in kept.values()})
    is_fill = is_fill[columns.type.codes]
    inputs, outputs = (split(x.items, x.owners, count) for x in (columns.inputs, columns.outputs))
    wanted = {code for code, name in enumerate(columns.names) if name in kept}
    needed = []
    for position in reversed(range(count)):
        if not is_fill[position] or not wanted.isdisjoint(outputs[position]):
            needed.append(position)
            wanted.difference_update(outputs[position] if is_fill[position] else ())
            wanted.update(inputs[position])
    return needed[::-1]
