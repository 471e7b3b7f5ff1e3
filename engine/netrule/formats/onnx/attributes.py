"""Attributes as ONNX stores them: decoding and encoding one `AttributeProto`."""

from collections.abc import Sequence
from typing import Any

from netrule.formats.onnx import messages
from netrule.formats.protobuf import to_bytes, to_text
from netrule.graph.settings import StoredArgument

_FIELDS = {"float": (1, "f"), "int": (2, "i"), "str": (3, "s")}
_FIELDS |= {"floats": (6, "floats"), "ints": (7, "ints"), "strs": (8, "strings")}
_BY_NUMBER = dict(_FIELDS.values())
_TENSOR = {4: "t"}
_MOST_KEPT_BYTES = 1024


def are_short(encoded: Sequence[bytes]) -> bool:
    """Whether attributes are small enough to stay in a cache after their model has gone."""
    return sum(map(len, encoded)) <= _MOST_KEPT_BYTES


def plain_type(encoded: bytes) -> int:
    """Return the number of an attribute's type, or 0 unless it has just that type's value."""
    attribute = messages.shallow("AttributeProto").FromString(encoded)
    present = {field.name for field, _ in attribute.ListFields()}
    expected = {"name", "type", (_BY_NUMBER | _TENSOR).get(attribute.type)}
    return int(attribute.type) if present == expected else 0


def decode(encoded: bytes) -> StoredArgument:
    attribute = messages.shallow("AttributeProto").FromString(encoded)
    present = (
        field.name for field, _ in attribute.ListFields() if field.name in _BY_NUMBER.values()
    )
    field = _BY_NUMBER.get(attribute.type) if attribute.type else next(present, None)
    value: Any = getattr(attribute, field) if field and not attribute.ref_attr_name else None
    if isinstance(value, bytes):
        value = to_text(value)
    elif value is not None and field not in ("f", "i"):
        value = tuple(map(to_text, value) if field == "strings" else value)
    return StoredArgument(to_text(attribute.name), value, encoded)


def holds_graphs(stored: StoredArgument) -> bool:
    if stored.value is not None:
        return False
    attribute = messages.shallow("AttributeProto").FromString(stored.encoded)
    return attribute.HasField("g") or bool(attribute.graphs)


def encode(name: str, value: Any, type: str) -> StoredArgument:
    """Return an attribute of one of the types int, float and str, or their plurals."""
    number, field = _FIELDS[type]
    if type.startswith("str"):
        value = to_bytes(value) if type == "str" else list(map(to_bytes, value))
    attribute = messages.raw("AttributeProto")(name=to_bytes(name), type=number, **{field: value})
    return decode(attribute.SerializeToString())
