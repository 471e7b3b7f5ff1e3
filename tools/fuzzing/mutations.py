"""Changes that keep most of an input's structure, so that it gets past the first check."""

import math
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from google.protobuf.message_factory import GetMessageClass

NAMES = (b"", b"x", b"y", b"a'\"b", b"<b>&", b"a\nb", b"=1+1", b"\xff\xfe", b"\0", "é😀".encode())
_INTEGERS = (0, 1, 2, 3, 4, 7, 8, 9, 10, 16, 65, -1, -2, -5, 2**31 - 1, -(2**31))
_LONG_INTEGERS = (2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 3e38, math.inf, -math.inf, math.nan)
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.]+|\s+|.', re.DOTALL)
_ODD_TOKENS = (
    *(b"0", b"-1", b"1e999", b"9" * 20, b"9" * 5000, b"0.5", b"[]", b"[[]]", b"{}", b"null", b"_"),
    *(b'""', b'"\\0"', b'"\\ud800"', b'"\'"', b'"{"', b'"\xc3\xa9"', b'"\0"', b'"\\377"', b"true"),
    *(
        b"\r",
        b"\t",
        b"\x0c",
        b"\xc2\xa0",
        b"\xef\xbb\xbf",
        b"\xe2\x80\xa8",
        b"\xc2\xb2",
        b"[" * 500,
    ),
)


def mutate_bytes(data: bytes, random: Random) -> bytes:
    start = random.randint(0, len(data))
    end = start + random.choice((0, 1, 1, 1, 2, 8, len(data)))
    return data[:start] + random.randbytes(random.choice((0, 1, 1, 2))) + data[end:]


def mutate_text(data: bytes, donor: bytes, random: Random) -> bytes:
    """Drop, repeat or replace a line or some tokens, with parts of itself or of `donor`."""
    donor = random.choice((data, donor))
    if random.random() < 0.25:
        parts, others = data.splitlines(keepends=True), donor.splitlines(keepends=True)
    else:
        parts, others = _TOKEN.findall(data), _TOKEN.findall(donor)
    if not (parts and others):
        return donor
    at, source = random.randrange(len(parts)), random.randrange(len(others))
    alike = [o for o in others if _class_of(o) == _class_of(parts[at])]
    if alike and random.random() < 0.5:
        parts[at] = random.choice(alike)
    elif random.random() < 0.3:
        parts[at] = random.choice(_ODD_TOKENS)
    else:
        parts[at : at + random.randint(0, 3)] = others[source : source + random.randint(0, 4)]
    return b"".join(parts)


def _class_of(token: bytes) -> tuple[bool, ...]:
    first = token[:1]
    return first.isdigit(), first.islower(), first.isupper(), first.isspace(), first == b'"'


def mutate_message(message: Any, donor: Any, random: Random) -> None:
    """Change one field somewhere in a message of a `raw` class."""
    parts = list(_parts(message))
    part = random.choice(parts)
    present = [field for field, _ in part.ListFields()]
    field = random.choice(present if present and random.random() < 0.8 else part.DESCRIPTOR.fields)
    relatives = [p for p in (*parts, *_parts(donor)) if type(p) is type(part)]
    theirs = getattr(random.choice(relatives), field.name)
    if random.random() < 0.15:
        part.ClearField(field.name)
    elif field.is_repeated:
        _mutate_list(getattr(part, field.name), list(theirs), field, random)
    elif field.message_type:
        encoded = theirs.SerializePartialToString() if theirs.ListFields() else b""
        getattr(part, field.name).ParseFromString(encoded)
    else:
        setattr(part, field.name, _scalar(field, [theirs], random))


def _mutate_list(items: Any, theirs: list[Any], field: Any, random: Random) -> None:
    at = random.randint(0, len(items))
    if field.message_type:
        encoded = random.choice(theirs).SerializePartialToString() if theirs else b""
        new = GetMessageClass(field.message_type).FromString(encoded)
    else:
        new = _scalar(field, theirs, random)
    drops, adds = random.choice(((1, 0), (0, 1), (1, 1), (1, 1)))
    del items[at : at + drops]
    if adds:
        items.insert(at, new)


def _scalar(field: Any, theirs: Sequence[Any], random: Random) -> Any:
    if theirs and random.random() < 0.5:
        return random.choice(theirs)
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    values: dict[int, Sequence[Any]] = {
        field.CPPTYPE_STRING: NAMES,
        field.CPPTYPE_BOOL: (False, True),
        field.CPPTYPE_INT32: _INTEGERS,
        field.CPPTYPE_INT64: _INTEGERS + _LONG_INTEGERS,
        field.CPPTYPE_FLOAT: _FLOATS,
        field.CPPTYPE_DOUBLE: _FLOATS,
    }
    return random.choice(values.get(field.cpp_type, (0, 1, 2**32 - 1)))


def _parts(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from _parts(item)
