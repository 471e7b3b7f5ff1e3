"""TensorProtos and types: reading a value on demand, and writing one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import RAW_DATA_FIELD
from netrule.formats.protobuf import to_bytes, to_text
from netrule.formats.source import Span
from netrule.graph.tensors import UNKNOWN, Array, Dim, Tensor, TensorType

_NAMES = """? float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn"""
DTYPES = {number: name for number, name in enumerate(_NAMES.split()) if number}
"""Element types by their number in `TensorProto.DataType`."""
DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
NATIVE = frozenset(DTYPES[number] for number in range(1, 16)) - {"string"}
"""The types that NumPy itself has, and whose raw data is one element after another."""

EXTERNAL = 1
_TYPED_FIELDS = {"float32": "float_data", "int64": "int64_data", "int32": "int32_data"}
_BULK_KEYS = {wire.key(RAW_DATA_FIELD), wire.key(4)}

Locate = Callable[[Any], Span]
"""Returns where the external data of a TensorProto is."""


class Initializer(NamedTuple):
    """A TensorProto without its bulk, which stays in the file."""

    head: Any
    record: Span
    bulk: Span | None

    @property
    def name(self) -> str:
        return to_text(self.head.name)


def read_initializer(record: Span, payload: bytes | None) -> Initializer:
    """Read a TensorProto. `payload` is the whole record, if it was short enough to read already."""
    bulk = None
    if payload is None:
        pieces = []
        for key, start, body, end, short in wire.walk(record):
            # Packed floats are laid out as raw data is.
            if short is None and key in _BULK_KEYS and bulk is None:
                bulk = Span(record.source, body, end - body)
            else:
                pieces.append(wire.reencoded(record.source, key, start, end, short))
        payload = b"".join(pieces)
    return Initializer(messages.raw("TensorProto").FromString(payload), record, bulk)


def as_tensor(
    stored: Initializer, locate: Locate, fill: str = "initializer", record: int = -1
) -> Tensor:
    head = stored.head
    dtype, shape = DTYPES.get(head.data_type), tuple(head.dims)

    def load() -> Array:
        try:
            return _value(stored, dtype, shape, locate)
        except (ValueError, TypeError) as problem:
            message = f'the tensor "{stored.name}" is damaged: {problem}'
            raise error("bad_tensor", message, stored.record.source.name) from None

    valid = min(shape, default=0) >= 0
    return Tensor(TensorType(dtype, shape if valid else None), load, fill, record)


def _value(stored: Initializer, dtype: str | None, shape: tuple[int, ...], locate: Locate) -> Array:
    head = stored.head
    bulk = locate(head) if head.data_location == EXTERNAL else stored.bulk
    data = bulk.read() if bulk else head.raw_data
    typed = getattr(head, _TYPED_FIELDS.get(dtype or "", "dims"))
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {list(shape)}")
    if dtype in NATIVE and (data or not math.prod(shape)) and not head.float_data:
        return (
            np.frombuffer(data, np.dtype(dtype).newbyteorder("<"))
            .astype(dtype, copy=False)
            .reshape(shape)
        )
    if dtype in _TYPED_FIELDS and not data:
        return np.array(typed[:], dtype).reshape(shape)
    import onnx.numpy_helper

    whole = onnx.TensorProto.FromString(stored.record.read())
    if head.data_location == EXTERNAL:
        whole.raw_data, whole.data_location = data, 0
    value: Array = onnx.numpy_helper.to_array(whole)
    return value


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
