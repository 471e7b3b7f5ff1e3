"""One NetDef file, split into op records without reading its weights."""

import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netrule.errors import NetruleError, error
from netrule.formats import strangers, wire
from netrule.formats.caffe2 import messages, text
from netrule.formats.caffe2.columns import OpColumns
from netrule.formats.caffe2.messages import ARG_FIELD, OP_FIELD
from netrule.formats.protobuf import MAX_MESSAGE_BYTES, to_text
from netrule.formats.source import Source, Span, Window
from netrule.graph.signatures import builtin_signatures

VALUES = wire.field(1, b"values")
"""How the argument that holds a fill's values starts."""

# A long `values` argument is swapped for a stub that says where in the file it is.
_LOCATION = struct.Struct("<QQ")
_STUB = VALUES + wire.header(2**29 - 1, _LOCATION.size)
_HEAD_BYTES = 4096
_LONG_FIELD = 1 << 14
_OP_KEY, _ARG_KEY = wire.key(OP_FIELD), wire.key(ARG_FIELD)
_NAME_KEYS = wire.key(7), wire.key(8)
"""Of `external_input` and `external_output`, which can be many."""


@dataclass(frozen=True, eq=False)
class NetFile:
    source: Source
    """The net in binary form."""
    header: Any
    """A NetDef with every field but the ops."""
    records: list[bytes]
    """Each op, with stubs for long values."""
    long_records: dict[int, Span]
    origin: Source
    """The file as given, which may be text."""

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def is_text(self) -> bool:
        return self.origin is not self.source

    @property
    def whole(self) -> Span:
        return Span(self.source, 0, self.source.size)

    @cached_property
    def columns(self) -> OpColumns:
        return OpColumns(self.records)

    @cached_property
    def written_names(self) -> set[str]:
        return {self.columns.names[name] for name in self.columns.outputs.items.tolist()}

    @cached_property
    def free_names(self) -> set[str]:
        """The names that are declared by an op, or read before any op writes them."""
        columns = self.columns
        first_write = np.full(len(columns.names), len(self.records))
        np.minimum.at(first_write, columns.outputs.items, columns.outputs.owners)
        free = columns.inputs.items[columns.inputs.owners <= first_write[columns.inputs.items]]
        known = (builtin_signatures().by_type.get(("caffe2", type)) for type in columns.type.values)
        declares = np.array([bool(k and k[0].interface == "input") for k in known], bool)
        declared = columns.outputs.items[declares[columns.type.codes[columns.outputs.owners]]]
        return {columns.names[name] for name in (*free.tolist(), *declared.tolist())}

    def record(self, position: int) -> bytes:
        """Return an op exactly as the file has it."""
        span = self.long_records.get(position)
        return span.read() if span else self.records[position]

    def argument(self, encoded: bytes) -> bytes:
        """Return an argument of one of `records`, read from the file if it is a stub."""
        if place := _location(encoded):
            return self.source.read(min(place[0], self.source.size), place[1])
        return encoded


def values_length(encoded: bytes) -> int:
    """Return the length that an argument of one of a file's `records` has in the file."""
    return (_location(encoded) or (0, len(encoded)))[1]


def _location(encoded: bytes) -> tuple[int, ...] | None:
    is_stub = len(encoded) == len(_STUB) + _LOCATION.size and encoded.startswith(_STUB)
    return _LOCATION.unpack_from(encoded, len(_STUB)) if is_stub else None


def read_net(origin: Source) -> NetFile:
    """Return the NetDef in `origin`, be it binary or text, or say what else it seems to be."""
    head = origin.read(0, _HEAD_BYTES)
    is_text = bool(head) and text.looks_like_text(head)
    limit = text.MAX_TEXT_BYTES if is_text else MAX_MESSAGE_BYTES
    try:
        if origin.size > limit:
            kind = "text" if is_text else "binary"
            raise error("too_large", f"a {kind} net may have at most {limit:,} bytes", origin.name)
        if not is_text:
            return read_binary(origin)
        net = text.parse(origin.read(0, origin.size), origin.name)
        return replace(
            read_binary(Source(origin.name, net.SerializePartialToString())), origin=origin
        )
    except NetruleError as problem:
        raise strangers.recognise(head, origin.name) or _plan(origin, is_text) or problem from None


def read_binary(source: Source) -> NetFile:
    records: list[bytes] = []
    long_records = {}
    others = []
    try:
        with source.window() as window:
            for key, start, body, end, payload in wire.fields(window, 0, source.size, _LONG_FIELD):
                if key != _OP_KEY:
                    if key not in _NAME_KEYS:
                        _check_header_field(key, start)
                    others.append(wire.reencoded(source, key, start, end, payload))
                elif payload is None:
                    long_records[len(records)] = Span(source, body, end - body)
                    records.append(_with_stubs(window, body, end))
                else:
                    records.append(payload)
        header = messages.raw("NetDef").FromString(b"".join(others))
        _check_ops(records)
    except (wire.Malformed, DecodeError) as problem:
        message = f"this is not a Caffe2 NetDef, or is damaged: {problem}"
        raise error("not_a_model", message, source.name) from None
    file = NetFile(source, header, records, long_records, source)
    if records:
        is_net = any(file.columns.type.values)
    else:
        # Other formats' messages parse too, as unknown fields or as many names.
        only_known_fields = len(header.ListFields()) == len(others)
        is_net = bool(header.external_input or header.external_output) or only_known_fields
    if not is_net:
        raise error("not_a_model", "this is protobuf, but not a Caffe2 NetDef", source.name)
    return file


def _check_header_field(key: int, start: int) -> None:
    known = messages.raw("NetDef").DESCRIPTOR.fields_by_number.get(key >> 3)
    if known and (key & 7 == wire.VARINT) != (known.type == known.TYPE_INT32):
        raise wire.Malformed(f"the field at byte {start:,} cannot be a NetDef's {known.name}")


def _check_ops(records: list[bytes]) -> None:
    parse = messages.raw("OperatorDef").FromString
    for position, record in enumerate(records):
        try:
            parse(record)
        except DecodeError:
            raise wire.Malformed(f"op {position} is not an OperatorDef") from None


def _with_stubs(window: Window, start: int, end: int) -> bytes:
    pieces = []
    for key, first, body, last, payload in wire.fields(window, start, end, _LONG_FIELD):
        if payload is None and key == _ARG_KEY:
            data, base = window.cover(body, len(VALUES))
            if data.startswith(VALUES, body - base):
                pieces.append(wire.field(ARG_FIELD, _STUB + _LOCATION.pack(body, last - body)))
                continue
        pieces.append(wire.reencoded(window.source, key, first, last, payload))
    return b"".join(pieces)


def _plan(source: Source, is_text: bool) -> NetruleError | None:
    """Return the refusal of a PlanDef, if that is what `source` holds."""
    if source.size > text.MAX_TEXT_BYTES:
        return None
    data = source.read(0, source.size)
    try:
        if is_text:
            plan = text.parse(data, source.name, "PlanDef")
        else:
            plan = messages.raw("PlanDef").FromString(data)
    except NetruleError, DecodeError:
        return None
    if not (plan.execution_step or any(net.op for net in plan.network)):
        return None
    return error(
        "plan_def",
        f'this is the PlanDef "{to_text(plan.name)}", a schedule of '
        f"{len(plan.network)} nets, not a NetDef",
        source.name,
        "save the net that you want from its `network` list as a file of its own",
    )
