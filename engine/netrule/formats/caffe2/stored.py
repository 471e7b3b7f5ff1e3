"""Arguments as Caffe2 stores them: decoding and encoding one `Argument` message."""

from functools import lru_cache
from typing import Any

from netrule.formats.caffe2 import messages
from netrule.formats.caffe2.net_file import VALUES
from netrule.formats.protobuf import to_bytes, to_text
from netrule.graph.settings import StoredArgument

DTYPES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "string",
    5: "bool",
    6: "uint8",
    7: "int8",
    8: "uint16",
    9: "int16",
    10: "int64",
    12: "float16",
    13: "float64",
}
"""Element types by their number in `TensorProto.DataType`."""

DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}


def decode(encoded: bytes) -> StoredArgument:
    """Return an argument's name and value. A fill's `values` are left to `fills`."""
    if encoded.startswith(VALUES):
        return StoredArgument("values", None, encoded)
    return _decode_short(encoded) if len(encoded) < 200 else _decode(encoded)


def _decode(encoded: bytes) -> StoredArgument:
    argument = messages.shallow("Argument").FromString(encoded)
    value: Any = None
    for field, content in argument.ListFields():
        if field.name in ("f", "i"):
            value = content
        elif field.name == "s":
            value = to_text(content)
        elif field.name in ("floats", "ints"):
            value = tuple(content)
        elif field.name == "strings":
            value = tuple(map(to_text, content))
    return StoredArgument(to_text(argument.name), value, encoded)


_decode_short = lru_cache(4096)(_decode)


def encode(name: str, value: Any) -> StoredArgument:
    """Return the argument whose field fits the Python type of `value`."""
    argument = messages.raw("Argument")(name=to_bytes(name))
    if isinstance(value, str | bytes):
        argument.s = value if isinstance(value, bytes) else to_bytes(value)
    elif isinstance(value, float):
        argument.f = value
    elif isinstance(value, int):
        argument.i = int(value)
    elif all(isinstance(item, str) for item in value):
        argument.strings.extend(map(to_bytes, value))
    elif all(isinstance(item, int) for item in value):
        argument.ints.extend(map(int, value))
    else:
        argument.floats.extend(value)
    return decode(argument.SerializeToString())
