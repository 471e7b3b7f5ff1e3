"""Turn what the user feeds into arrays that kernels can rely on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netrule.errors import NetruleError, error
from netrule.graph.program import Program
from netrule.graph.tensors import Array, Quantized, TensorType, type_of

_NUMERIC = frozenset("biuf")


class Feeds:
    """Converts fed values to the element types that a program expects."""

    _free_axes = 1
    _but_for = " (with any first size; to allow others, give a shape with ? to --input)"

    def __init__(self, program: Program) -> None:
        self._program = program
        self._declared = {
            blob: np.dtype(type.dtype)
            for blob, type in program.declared.items()
            if type.dtype in np.sctypeDict
        }
        stored = {tensor.type.dtype for tensor in program.tensors.values()}
        self._is_single_precision = bool(stored & {"float32", "quint8"}) and "float64" not in stored

    def convert_all(self, given: Mapping[int, Any]) -> dict[int, Any]:
        values = {blob: self.convert(blob, value) for blob, value in given.items()}
        for blob, value in values.items():
            declared = self._program.declared.get(blob)
            if declared and declared.shape is not None:
                self._check_shape(blob, declared, type_of(value))
        return values

    def _check_shape(self, blob: int, declared: TensorType, given: TensorType) -> None:
        """Rules may have relied on the declared sizes, so others could give wrong results."""
        wanted, shape = declared.shape or (), given.shape or ()
        sizes = list(zip(wanted, shape, strict=False))[self._free_axes :]
        if len(wanted) != len(shape) or any(isinstance(d, int) and d != size for d, size in sizes):
            raise self._refusal(blob, f"must be {declared}{self._but_for}, and is {given}")

    def convert(self, blob: int, value: Any) -> Array | Quantized:
        """Return `value` as an array in this machine's byte order, copying only if need be."""
        if isinstance(value, Quantized):
            return value
        array = self._array(blob, value)
        if array.dtype.kind not in _NUMERIC:
            return self._strings(blob, array)
        wanted = self._declared.get(blob)
        if wanted is None:
            # NumPy and Python make float64 unasked; Caffe2's nets nearly all compute in float32.
            is_double = array.dtype.kind == "f" and array.dtype.itemsize >= 8
            if is_double and (self._is_single_precision or isinstance(value, list | tuple | float)):
                wanted = np.dtype(np.float32)
            elif array.dtype.isnative and array.flags.aligned:
                return array
            else:
                wanted = array.dtype.newbyteorder("=")
        converted: Array = array.astype(wanted, copy=not array.flags.aligned)
        if wanted.kind != "f" and converted is not array and not np.array_equal(converted, array):
            raise self._refusal(
                blob, f"must be {wanted}, which cannot hold its {array.dtype} values"
            )
        return converted

    def _array(self, blob: int, value: Any) -> Array:
        try:
            return np.asarray(value)
        except (ValueError, TypeError) as problem:
            raise self._refusal(blob, f"is not an array: {problem}") from None

    def _strings(self, blob: int, array: Array) -> Array:
        if blob in self._declared or not all(isinstance(item, str | bytes) for item in array.flat):
            expected = self._declared.get(blob, "real numbers, booleans or strings")
            raise self._refusal(blob, f"must hold {expected}, not {array.dtype.name}")
        return array

    def _refusal(self, blob: int, cause: str) -> NetruleError:
        return error(
            "bad_input", f'input "{self._program.names[blob]}" {cause}', self._program.path
        )
