"""Just enough of protobuf's wire format to step over a field without reading it.

Groups count as damage. Neither format has one, and refusing them helps to tell models from data.
"""

from collections.abc import Iterator
from functools import lru_cache

from netrule.formats.source import Source, Span, Window

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 20
_LONG = 1 << 14

Field = tuple[int, int, int, int, bytes | None]


class Malformed(Exception):
    """The bytes are not a protobuf message. The text says where."""


def walk(span: Span) -> Iterator[Field]:
    """Yield the key, the start, the start of the payload, the end and the payload of each field.

    Offsets are in the source. A long payload is not read, and is given as None.
    """
    with span.source.window() as window:
        yield from fields(window, span.offset, span.offset + span.length)


def fields(window: Window, start: int, limit: int, long: int = _LONG) -> Iterator[Field]:
    """Walk a range, through a window that is open already."""
    data, base, covered = b"", start, start
    while start < limit:
        if start + _LONGEST_HEADER > covered < limit:
            data, base = window.cover(start, _LONGEST_HEADER)
            covered = base + len(data)
        try:
            at = start - base
            key, length = data[at], data[at + 1]
            if key & 0x87 != LENGTH_DELIMITED or key < 8:
                key, at, length = _header(data, at)
            elif length < 0x80:
                at += 2
            else:
                length, at = _read_varint(data, at + 1)
        except IndexError, ValueError:
            raise Malformed(f"the field at byte {start:,} is damaged") from None
        body = base + at
        end = body + length
        if end > limit:
            raise Malformed(f"the field at byte {start:,} is cut short by {end - limit:,} bytes")
        if end > covered and length < long:
            data, base = window.cover(body, length)
            covered, at = base + len(data), body - base
        yield key, start, body, end, data[at : at + length] if length < long else None
        start = end


def reencoded(source: Source, key: int, start: int, end: int, payload: bytes | None) -> bytes:
    """Return a whole field that `walk` gave, reading the source only if the payload was long."""
    if payload is None:
        return source.read(start, end - start)
    return field(key >> 3, payload) if key & 7 == LENGTH_DELIMITED else varint(key) + payload


def _header(data: bytes, at: int) -> tuple[int, int, int]:
    key, at = _read_varint(data, at)
    wire_type = key & 7
    if not 8 <= key < 1 << 32:
        raise ValueError
    if wire_type == LENGTH_DELIMITED:
        length, at = _read_varint(data, at)
    elif wire_type == VARINT:
        length = _read_varint(data, at)[1] - at
    elif wire_type in (FIXED32, FIXED64):
        length = 4 if wire_type == FIXED32 else 8
    else:
        raise ValueError
    return key, at, length


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = data[at]
    if value < 0x80:
        return value, at + 1
    if data[at + 1] < 0x80:
        return value & 0x7F | data[at + 1] << 7, at + 2
    value &= 0x7F
    for shift in range(7, 70, 7):
        at += 1
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
    raise ValueError


def key(number: int, wire_type: int = LENGTH_DELIMITED) -> int:
    return number << 3 | wire_type


@lru_cache(4096)
def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    """Return what precedes a length-delimited payload."""
    return varint(key(number)) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return header(number, len(payload)) + payload
