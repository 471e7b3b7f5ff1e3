"""Fill ops that store a tensor: reading one on demand, and writing one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.caffe2 import messages, stored
from netrule.formats.caffe2.messages import ARG_FIELD
from netrule.formats.caffe2.net_file import VALUES, NetFile
from netrule.formats.protobuf import to_bytes
from netrule.graph.columns import objects
from netrule.graph.settings import StoredArgument, Unspellable
from netrule.graph.tensors import Array, Quantized, Tensor, TensorType, type_of

GIVEN = {
    "GivenTensorFill": "float32",
    "GivenTensorDoubleFill": "float64",
    "GivenTensorBoolFill": "bool",
    "GivenTensorInt16Fill": "int16",
    "GivenTensorIntFill": "int32",
    "GivenTensorInt64Fill": "int64",
    "GivenTensorStringFill": "string",
    "GivenTensorByteStringToUInt8Fill": "uint8",
    "Int8GivenTensorFill": "quint8",
    "Int8GivenIntTensorFill": "qint32",
}
"""The element type that each fill with a `values` argument gives."""

_FILL_FOR = {dtype: fill for fill, dtype in GIVEN.items()}

# Caffe2 writes `floats` unpacked: a key byte before each value.
_FLOAT_KEY = wire.key(5, wire.FIXED32)
_KEYED_FLOAT = np.dtype([("key", "u1"), ("value", "<f4")])


def given_tensor(
    file: NetFile, fill: str, args: Mapping[str, StoredArgument], label: str, flat: bool = False
) -> Tensor:
    """Return the tensor that a fill of a type in `GIVEN` stores, without reading its values."""
    dtype = GIVEN[fill]
    if fill == "GivenTensorFill" and "dtype" in args:
        dtype = stored.DTYPES.get(args["dtype"].value, dtype)
    shape = (None,) if flat else stated_shape(args)

    def load() -> Array | Quantized:
        try:
            encoded = file.argument(args["values"].encoded) if "values" in args else VALUES
            values = _decode_values(encoded, dtype.removeprefix("q"))
            if not flat:
                if shape is None or values.size != math.prod(shape):  # type: ignore[arg-type]
                    raise ValueError(
                        f"it has {values.size:,} values for {TensorType(dtype, shape)}"
                    )
                values = values.reshape(shape)  # type: ignore[arg-type]
        except (ValueError, DecodeError) as problem:
            raise error("bad_fill", f"{label} is damaged: {problem}", file.name) from None
        if not dtype.startswith("q"):
            return values
        scale = args["Y_scale"].value if "Y_scale" in args else 1.0
        return Quantized(values, scale, args["Y_zero_point"].value if "Y_zero_point" in args else 0)

    return Tensor(TensorType(dtype, shape), load, fill)


def stated_shape(args: Mapping[str, StoredArgument]) -> tuple[int, ...] | None:
    """Return a fill's `shape`, or None if that is not a list of sizes."""
    shape = args["shape"].value if "shape" in args else None
    if shape is None:
        return ()
    valid = isinstance(shape, tuple) and all(type(size) is int and size >= 0 for size in shape)
    return shape if valid else None


def _decode_values(encoded: bytes, dtype: str) -> Array:
    if dtype == "float32" and (len(encoded) - len(VALUES)) % _KEYED_FLOAT.itemsize == 0:
        keyed = np.frombuffer(encoded, _KEYED_FLOAT, offset=len(VALUES))
        if encoded.startswith(VALUES) and (keyed["key"] == _FLOAT_KEY).all():
            return keyed["value"].copy()
    argument = messages.shallow("Argument").FromString(encoded)
    if dtype == "string":
        return objects(argument.strings)
    if dtype == "uint8":
        return np.frombuffer(argument.s or b"".join(argument.strings), np.uint8)
    if dtype.startswith("float"):
        return np.array(argument.floats[:], dtype)
    return np.array(argument.ints[:], np.int64).astype(dtype)


def check_storable(value: Array | Quantized) -> None:
    dtype = type_of(value).dtype
    if isinstance(value, Quantized) or dtype not in _FILL_FOR or dtype == "string":
        raise Unspellable(f"no Caffe2 fill stores a computed tensor of type {dtype}")
    if dtype == "float64" and not np.array_equal(value.astype(np.float32), value):
        raise Unspellable("Caffe2 stores float64 values with float32 precision")


def fill_record(name: str, value: Array, device: bytes = b"") -> bytes:
    """Return the OperatorDef that fills `name` with `value`, on an encoded DeviceOption."""
    fill, arguments = fill_arguments(value)
    pieces = [wire.field(2, to_bytes(name)), wire.field(4, fill.encode())]
    for argument in arguments:
        pieces += [wire.header(ARG_FIELD, len(argument)), argument]
    return b"".join([*pieces, wire.field(6, device) if device else b""])


def fill_arguments(value: Array) -> tuple[str, list[bytes]]:
    """Return the op type and the encoded arguments of the fill that stores `value`."""
    values: Any
    if value.dtype.kind == "f":
        keyed = np.empty(value.size, _KEYED_FLOAT)
        keyed["key"], keyed["value"] = _FLOAT_KEY, value.reshape(-1)
        values = b"".join((VALUES, keyed.data))
    elif value.dtype == np.uint8:
        values = VALUES + wire.field(7, value.tobytes())
    else:
        values = stored.encode("values", value.reshape(-1).tolist()).encoded
    return _FILL_FOR[value.dtype.name], [_shape_argument(value.shape), values]


@lru_cache(1024)
def _shape_argument(shape: tuple[int, ...]) -> bytes:
    return stored.encode("shape", shape).encoded
