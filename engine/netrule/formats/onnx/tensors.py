"""TensorProtos and types: reading a value on demand, and writing one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import FLOAT_DATA_FIELD, RAW_DATA_FIELD
from netrule.formats.protobuf import to_bytes, to_text
from netrule.formats.source import Source, Span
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
"""The largest sparse initializer that is given a value."""
_MAX_RANK = 64
_TYPED_FIELDS = {"float32": "float_data", "int64": "int64_data", "int32": "int32_data"}
_DATA_FIELDS = {FLOAT_DATA_FIELD, 5, 6, 7, RAW_DATA_FIELD, 10, 11}

Locate = Callable[[Any], Span]
"""Returns where the external data of a TensorProto is."""


class Initializer(NamedTuple):
    """A TensorProto. If it is long, its values stay in the file."""

    head: Any
    record: Span
    bulk: Span | None
    """The values that `head` lacks, if they are laid out as raw data."""
    is_whole: bool = True
    """Whether `head` has the values."""

    @property
    def name(self) -> str:
        return to_text(self.head.name)


def read_initializer(record: Span, payload: bytes | None) -> Initializer:
    """Read a TensorProto. `payload` is the whole record, if it was short enough to read already."""
    parse = messages.raw("TensorProto").FromString
    if payload is not None:
        return Initializer(parse(payload), record, None)
    pieces, count, last = [], 0, (0, 0, 0)
    for key, start, body, end, short in wire.walk(record):
        if key >> 3 in _DATA_FIELDS:
            count, last = count + 1, (key, body, end - body)
        else:
            pieces.append(wire.reencoded(record.source, key, start, end, short))
    head, (key, offset, length) = parse(b"".join(pieces)), last
    is_packed_float = key == wire.key(FLOAT_DATA_FIELD) and DTYPES.get(head.data_type) == "float32"
    is_raw = count == 1 and (key == wire.key(RAW_DATA_FIELD) or is_packed_float)
    return Initializer(head, record, Span(record.source, offset, length) if is_raw else None, False)


def _shape(dims: Any) -> tuple[int, ...] | None:
    return tuple(dims) if len(dims) <= _MAX_RANK and min(dims, default=0) >= 0 else None


def raw_length(head: Any) -> int | None:
    """Return how many bytes of raw data a TensorProto's type and shape call for."""
    bits, shape = _BITS.get(DTYPES.get(head.data_type, "")), _shape(head.dims)
    return None if bits is None or shape is None else (math.prod(shape) * bits + 7) // 8


def as_tensor(
    stored: Initializer, locate: Locate, fill: str = "initializer", record: int = -1
) -> Tensor:
    type = TensorType(DTYPES.get(stored.head.data_type), _shape(stored.head.dims))
    load = _checked(lambda: _value(stored, locate), stored.name, stored.record.source.name)

    def peek(length: int) -> bytes:
        bulk = locate(stored.head) if stored.head.data_location == EXTERNAL else stored.bulk
        return bulk._replace(length=min(length, bulk.length)).read() if bulk else b""

    return Tensor(type, load, fill, record, peek if type.dtype in NATIVE else None)


def sparse_tensor(sparse: Any, locate: Locate, path: str) -> Tensor:
    """Return a SparseTensorProto, whose value is the dense tensor that it stands for."""
    shape = _shape(sparse.dims)

    def part(head: Any) -> Array:
        data = head.SerializeToString()
        return _value(Initializer(head, Span(Source(path, data), 0, len(data)), None), locate)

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
    head = stored.head
    dtype, shape = DTYPES.get(head.data_type), _shape(head.dims)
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
        little = np.frombuffer(data, np.dtype(dtype).newbyteorder("<"))
        return little.astype(dtype, copy=False).reshape(shape)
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
    return _value(read_initializer(Span(Source("", data), 0, len(data)), data), nowhere)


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
