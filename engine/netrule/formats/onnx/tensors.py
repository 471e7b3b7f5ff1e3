"""TensorProtos and types: reading a value on demand, and writing one."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import FLOAT_DATA_FIELD, RAW_DATA_FIELD
from netrule.formats.protobuf import to_bytes, to_text
from netrule.formats.source import Source, Span, Window
from netrule.graph.tensors import UNKNOWN, Array, Dim, Tensor, TensorType

_NAMES = """? float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn"""
DTYPES = {number: name for number, name in enumerate(_NAMES.split()) if number}
"""Element types by their number in `TensorProto.DataType`."""
DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
NATIVE = frozenset(DTYPES[number] for number in range(1, 16)) - {"string"}
"""The types that NumPy itself has, and whose raw data is one element after another."""
_BITS = {
    name: int("".join(filter(str.isdigit, name.partition("_")[0])) or 8)
    for name in DTYPE_NUMBERS.keys() - {"string"}
}

EXTERNAL = 1
SPARSE = "sparse_initializer"
MAX_DENSE_ELEMENTS = 1 << 28
"""The largest sparse initializer or constant fill that is spelt out."""
_MAX_RANK = 64
_TYPED_FIELDS = {"float32": "float_data", "int64": "int64_data", "int32": "int32_data"}
_DATA_FIELDS = {FLOAT_DATA_FIELD, 5, 6, 7, RAW_DATA_FIELD, 10, 11}
_LITTLE_ENDIAN = {name: np.dtype(name).newbyteorder("<") for name in NATIVE}
# Each of dims, then data_type, then the key and length of a short name.
_PLAIN_START = re.compile(rb"((?:\x08[\x80-\xff]{0,4}[\0-\x7f]){0,8}\x10[\0-\x7f])\x42[\0-\x7f]")
_PLAIN_HEAD_BYTES = 192

Locate = Callable[[Any], Span]
"""Returns where the external data of a TensorProto is."""


class Initializer(NamedTuple):
    """A TensorProto. If it is long, its values stay in the file."""

    name: str
    type: TensorType
    source: Source
    start: int
    end: int
    encoded: bytes
    """The whole message if `is_whole`, or else all of it but the values."""
    is_whole: bool
    raw: tuple[int, int] | None = None
    """The offset and length of the values that `encoded` lacks, if laid out as raw data."""
    is_plain: bool = False
    """Whether it has just a native type, a name and raw data of the right length, in that order."""

    @property
    def head(self) -> Any:
        return messages.raw("TensorProto").FromString(self.encoded)

    @property
    def record(self) -> Span:
        return Span(self.source, self.start, self.end - self.start)

    @property
    def bulk(self) -> Span | None:
        return self.raw and Span(self.source, *self.raw)

    def plain_value(self) -> Array:
        dtype, shape = cast("tuple[str, Any]", self.type)
        data = self.source.read(*self.raw) if self.raw else self.encoded
        stored, count = _LITTLE_ENDIAN[dtype], math.prod(shape)
        # A slice is a copy, and so aligned.
        values = np.frombuffer(data[len(data) - count * stored.itemsize :], stored)
        return values.astype(dtype, copy=False).reshape(shape)

    def plain_start(self, length: int) -> bytes:
        if self.raw:
            return self.source.read(self.raw[0], min(length, self.raw[1]))
        return self.encoded[-(self.type.bytes or 0) :][:length]


def read_initializer(window: Window, start: int, end: int, payload: bytes | None) -> Initializer:
    """Read a TensorProto. `payload` is the whole record, if it was short enough to read already."""
    data, base = window.cover(start, _PLAIN_HEAD_BYTES) if payload is None else (payload, start)
    found = _PLAIN_START.match(data, start - base)
    if found and (plain := _plain_form(found[1])):
        type, before_values, length = plain
        name_start = found.end()
        name_end = name_start + data[name_start - 1]
        is_last = base + name_end + len(before_values) + length == end
        if is_last and data.startswith(before_values, name_end):
            name, source = to_text(data[name_start:name_end]), window.source
            if payload is not None:
                return Initializer(name, type, source, start, end, payload, True, None, True)
            encoded, raw = data[start - base : name_end], (end - length, length)
            return Initializer(name, type, source, start, end, encoded, False, raw, True)
    return _read_any(window, start, end, payload)


def initializer_in(data: bytes, path: str) -> Initializer:
    return read_initializer(Window(Source(path, data), None, data), 0, len(data), data)


@lru_cache(1 << 12)
def _plain_form(encoded: bytes) -> tuple[TensorType, bytes, int] | None:
    """Return the type that dims and a data_type state, and its raw data's header and length."""
    head = messages.raw("TensorProto").FromString(encoded)
    type = _type(head)
    if type.dtype not in NATIVE or not (length := type.bytes):
        return None
    return type, wire.header(RAW_DATA_FIELD, length), length


def _read_any(window: Window, start: int, end: int, payload: bytes | None) -> Initializer:
    pieces = [payload or b""]
    values: list[tuple[int, tuple[int, int]]] = []
    for key, first, body, last, short in wire.fields(window, start, end) if payload is None else ():
        if key >> 3 in _DATA_FIELDS:
            values = [*values[-1:], (key, (body, last - body))]
        else:
            pieces.append(wire.reencoded(window.source, key, first, last, short))
    encoded = b"".join(pieces)
    head = messages.raw("TensorProto").FromString(encoded)
    type, raw = _type(head), None
    if len(values) == 1:
        is_packed_float = values[0][0] == wire.key(FLOAT_DATA_FIELD) and type.dtype == "float32"
        raw = values[0][1] if is_packed_float or values[0][0] == wire.key(RAW_DATA_FIELD) else None
    name = to_text(head.name)
    return Initializer(name, type, window.source, start, end, encoded, payload is not None, raw)


def _type(head: Any) -> TensorType:
    return TensorType(DTYPES.get(head.data_type), _shape(head.dims[:]))


def _shape(dims: Any) -> tuple[int, ...] | None:
    return tuple(dims) if len(dims) <= _MAX_RANK and min(dims, default=0) >= 0 else None


def raw_length(head: Any) -> int | None:
    """Return how many bytes of raw data a TensorProto's type and shape call for."""
    bits, shape = _BITS.get(DTYPES.get(head.data_type, "")), _shape(head.dims)
    return None if bits is None or shape is None else (math.prod(shape) * bits + 7) // 8


def as_tensor(
    stored: Initializer, locate: Locate, fill: str = "initializer", record: int = -1
) -> Tensor:
    if stored.is_plain:
        return Tensor(stored.type, stored.plain_value, fill, record, stored.plain_start)
    load = _checked(lambda: _value(stored, locate), stored.name, stored.source.name)

    def peek(length: int) -> bytes:
        head = stored.head
        bulk = locate(head) if head.data_location == EXTERNAL else stored.bulk
        return bulk._replace(length=min(length, bulk.length)).read() if bulk else b""

    return Tensor(stored.type, load, fill, record, peek if stored.type.dtype in NATIVE else None)


def sparse_tensor(sparse: Any, locate: Locate, path: str) -> Tensor:
    """Return a SparseTensorProto, whose value is the dense tensor that it stands for."""
    shape = _shape(sparse.dims)

    def part(head: Any) -> Array:
        return _value(initializer_in(head.SerializeToString(), path), locate)

    def dense() -> Array:
        if shape is None or math.prod(shape) > MAX_DENSE_ELEMENTS:
            raise ValueError(f"a sparse tensor may stand for {MAX_DENSE_ELEMENTS:,} elements")
        values, indices = part(sparse.values), part(sparse.indices)
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        result = np.zeros(shape, values.dtype)
        result.reshape(-1)[flat] = values
        return result

    type = TensorType(DTYPES.get(sparse.values.data_type), shape)
    return Tensor(type, _checked(dense, to_text(sparse.values.name), path), SPARSE)


def _checked(read: Callable[[], Array], name: str, path: str) -> Callable[[], Array]:
    def load() -> Array:
        try:
            return read()
        except (ValueError, TypeError, IndexError, DecodeError) as problem:
            raise error("bad_tensor", f'cannot read the tensor "{name}": {problem}', path) from None

    return load


def _value(stored: Initializer, locate: Locate) -> Array:
    head, (dtype, shape) = stored.head, cast("tuple[str | None, Any]", stored.type)
    if dtype is None:
        raise ValueError(f"there is no element type {head.data_type}")
    if shape is None:
        raise ValueError(f"it has a negative size, or more than {_MAX_RANK} axes")
    bulk = locate(head) if head.data_location == EXTERNAL else stored.bulk
    if bulk is None and not stored.is_whole:
        head = type(head).FromString(stored.record.read())
    is_raw = bulk is not None or bool(head.raw_data)
    length = len(head.raw_data) if bulk is None else bulk.length
    if is_raw and length != raw_length(head):
        raise ValueError(f"{length:,} bytes do not make a {TensorType(dtype, shape)}")
    if not is_raw and math.prod(shape) > 8 * stored.record.length:
        raise ValueError(f"it has too few values for a {TensorType(dtype, shape)}")
    data = head.raw_data if bulk is None else bulk.read()
    if dtype in NATIVE and (is_raw or not math.prod(shape)):
        return np.frombuffer(data, _LITTLE_ENDIAN[dtype]).astype(dtype, copy=False).reshape(shape)
    if dtype in _TYPED_FIELDS:
        return np.array(getattr(head, _TYPED_FIELDS[dtype])[:], dtype).reshape(shape)
    import onnx.numpy_helper

    whole = onnx.TensorProto.FromString(head.SerializeToString())
    whole.ClearField("data_location")
    if is_raw:
        whole.raw_data = data
    value: Array = onnx.numpy_helper.to_array(whole)
    return value


def attribute_value(encoded: bytes) -> Array:
    """Return the tensor in an AttributeProto, or raise ValueError."""

    def nowhere(head: Any) -> Span:
        raise ValueError("its data is external")

    data = messages.shallow("AttributeProto").FromString(encoded).t
    return _value(initializer_in(data, ""), nowhere)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in NATIVE:
        return np.dtype(name)
    import onnx.helper

    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(DTYPE_NUMBERS[name])
    return dtype


def tensor_head(name: str, type: TensorType) -> Any:
    dtype = DTYPE_NUMBERS[str(type.dtype)]
    return messages.raw("TensorProto")(dims=type.shape, data_type=dtype, name=to_bytes(name))


def raw_bytes(value: Array) -> memoryview:
    """Return the raw data of a value whose type is in `NATIVE`."""
    flat = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1)
    return flat.view(np.uint8).data


def read_type(value_info: Any) -> TensorType:
    """Return the type in a ValueInfoProto. That of a sequence, a map or an optional is unknown."""
    if not value_info.type.HasField("tensor_type"):
        return UNKNOWN
    tensor = value_info.type.tensor_type
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorType(DTYPES.get(tensor.elem_type), shape)


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    symbol = dim.dim_param if isinstance(dim.dim_param, str) else to_text(dim.dim_param)
    return symbol if symbol not in ("", "?") else None


def value_info(name: str, type: TensorType) -> Any:
    info = messages.raw("ValueInfoProto")(name=to_bytes(name))
    if type.dtype in DTYPE_NUMBERS:
        tensor = info.type.tensor_type
        tensor.elem_type = DTYPE_NUMBERS[type.dtype]
        if type.shape is not None:
            tensor.shape.SetInParent()
        for size in type.shape or ():
            is_symbol = isinstance(size, str)
            tensor.shape.dim.add(
                **{"dim_param": to_bytes(str(size))} if is_symbol else {"dim_value": size}
            )
    return info
