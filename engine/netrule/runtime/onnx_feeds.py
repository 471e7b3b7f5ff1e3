"""What is fed to an ONNX model, whose declared types are binding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netrule.formats.onnx.tensors import NATIVE, numpy_dtype
from netrule.graph.tensors import UNKNOWN, Array, type_of
from netrule.ops.dims import trusted_size
from netrule.runtime.feeds import Feeds


class OnnxFeeds(Feeds):
    """A sequence is a list of arrays, a map is a dict, and an empty optional is None."""

    _free_axes, _but_for = 0, ""

    def convert_all(self, given: Mapping[int, Any]) -> dict[int, Any]:
        values = super().convert_all(given)
        symbols: dict[str, tuple[int, int]] = {}
        for blob, value in values.items():
            declared = self._program.declared.get(blob, UNKNOWN)
            if declared.shape is None:
                continue
            for dim, size in zip(declared.shape, value.shape, strict=True):
                if isinstance(dim, str) and trusted_size(dim):
                    first, source = symbols.setdefault(dim, (size, blob))
                    if size != first:
                        other = f'{first} in "{self._program.names[source]}"'
                        raise self._refusal(blob, f'has "{dim}" = {size}, which is {other}')
        return values

    def convert(self, blob: int, value: Any) -> Any:
        dtype = self._program.declared.get(blob, UNKNOWN).dtype
        if self._program.declared.get(blob) == UNKNOWN:
            if value is None or isinstance(value, dict):
                return value
            if isinstance(value, list | tuple):
                return [self._array(blob, item) for item in value]
        array = self._array(blob, value)
        if dtype == "string":
            return self._text(blob, array)
        if dtype is None and type_of(array).dtype not in NATIVE:
            return array
        if dtype is None or (dtype in NATIVE and not dtype.startswith("complex")):
            return super().convert(blob, array)
        if array.dtype.name == dtype:
            return array
        if array.dtype.kind not in ("biufc" if dtype in NATIVE else "biuf"):
            raise self._refusal(blob, f"must hold {dtype}, not {type_of(array).dtype}")
        converted = array.astype(numpy_dtype(dtype))
        if "int" in dtype and not np.array_equal(converted.astype(np.int64), array):
            raise self._refusal(
                blob, f"must be {dtype}, which cannot hold its {array.dtype} values"
            )
        return converted

    def _text(self, blob: int, array: Array) -> Array:
        items = array.ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise self._refusal(blob, f"must hold strings, not {array.dtype.name}")
        try:
            text = [item.decode() if isinstance(item, bytes) else item for item in items]
        except UnicodeDecodeError:
            raise self._refusal(blob, "holds bytes that are not UTF-8") from None
        return np.array(text, object).reshape(array.shape)
