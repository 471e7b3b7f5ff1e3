"""Fill ops that store a tensor: reading one on demand, and writing one."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.caffe2 import messages, stored
from netrule.formats.caffe2.messages import ARG_FIELD
from netrule.formats.caffe2.net_file import VALUES, NetFile
from netrule.formats.caffe2.storage import GIVEN
from netrule.formats.protobuf import to_bytes
from netrule.graph.columns import NONE, objects
from netrule.graph.settings import StoredArgument, Unspellable
from netrule.graph.tensors import Array, Quantized, Tensor, TensorType, type_of

_FILL_FOR = {dtype: fill for fill, dtype in GIVEN.items()}

# Caffe2 writes `floats` unpacked: a key byte before each value.
_FLOAT_KEY = wire.key(5, wire.FIXED32)
_KEYED_FLOAT = np.dtype([("key", "u1"), ("value", "<f4")])
_KEYED_ZERO = bytearray([_FLOAT_KEY, 0, 0, 0, 0])


class Form(NamedTuple):
    """All that a fill of a type in `GIVEN` says, but for its values. Many fills share one."""

    file: NetFile
    fill: str
    type: TensorType
    elements: int | None
    scale: float
    zero_point: int

    def tensor(self, values: bytes, op: int = NONE, name: str = "") -> Tensor:
        """Return the tensor of a fill with this `values` argument, without reading them."""
        given = _Given(self, values, op, name)
        return Tensor(self.type, given.load, self.fill, op, given.peek)


def read_form(
    file: NetFile, fill: str, args: Mapping[str, StoredArgument], flat: bool = False
) -> Form:
    dtype = GIVEN[fill]
    if fill == _FILL_FOR["float32"] and "dtype" in args:
        dtype = stored.DTYPES.get(args["dtype"].value, dtype)
    type = TensorType(dtype, (None,) if flat else stated_shape(args))
    scale = args["Y_scale"].value if "Y_scale" in args else 1.0
    zero_point = args["Y_zero_point"].value if "Y_zero_point" in args else 0
    return Form(file, fill, type, type.elements, scale, zero_point)


class _Given(NamedTuple):
    form: Form
    values: bytes
    op: int
    name: str

    def load(self) -> Array | Quantized:
        file, fill, type, elements, scale, zero_point = self.form
        dtype, shape = str(type.dtype), type.shape
        if elements and (data := self.peek(4 * elements)):
            return np.ndarray(shape, np.float32, data)  # type: ignore[arg-type]
        try:
            values = _decode_values(file.argument(self.values), dtype.removeprefix("q"))
            if shape != (None,):
                if values.size != elements:
                    raise ValueError(f"it has {values.size:,} values for {type}")
                values = values.reshape(shape)  # type: ignore[arg-type]
        except (ValueError, DecodeError) as problem:
            label = f'op {self.op} ({fill}), which fills "{self.name}",'
            message = f"{f'a {fill}' if self.op == NONE else label} is damaged: {problem}"
            raise error("bad_fill", message, file.name) from None
        return Quantized(values, scale, zero_point) if dtype.startswith("q") else values

    def peek(self, count: int) -> bytes:
        """Only floats that are in memory, and are written as Caffe2 does, are this near to hand."""
        form, data = self.form, bytearray(self.values)
        del data[: len(VALUES)]
        keys = data[::5]
        if not len(data) / 5 == keys.count(_FLOAT_KEY) == form.elements:
            return b""
        del data[::5]
        return bytes(data[:count]) if form.type.dtype == "float32" else b""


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


def fill_record(name: str, value: Array) -> bytes:
    """Return the OperatorDef that fills `name` with `value`."""
    return b"".join(fill_pieces(name, value))


def fill_pieces(name: str, value: Array) -> tuple[bytes, bytes]:
    """Return that record in two parts, so that its values need not be copied again."""
    start, values = _fill_start(value.dtype, value.shape), _encode_values(value)
    return wire.field(2, to_bytes(name)) + start + wire.header(ARG_FIELD, len(values)), values


@lru_cache(1024)
def _fill_start(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    type = wire.field(4, _FILL_FOR[dtype.name].encode())
    return type + wire.field(ARG_FIELD, stored.encode("shape", shape).encoded)


def _encode_values(value: Array) -> Any:
    if value.dtype.kind == "f":
        encoded = _KEYED_ZERO * value.size
        encoded[:0] = VALUES
        if value.size:
            floats = np.ndarray(value.size, "<f4", encoded, len(VALUES) + 1, (len(_KEYED_ZERO),))
            floats[...] = value.reshape(-1)
        return encoded
    if value.dtype == np.uint8:
        return VALUES + wire.field(7, value.tobytes())
    return stored.encode("values", value.reshape(-1).tolist()).encoded
