"""Keep computed arrays in memory up to a budget, and those past it in unnamed temporary files."""

import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from netrule.errors import error
from netrule.graph.tensors import Array, Tensor, type_of

MEMORY_BUDGET = 192 << 20
"""The bytes of large arrays that `kept` leaves in memory at any time, in the whole process."""
SMALLEST_COUNTED = 1 << 16
_FILE_BYTES = 256 << 20
_PART_BYTES = 16 << 20

_lock = threading.RLock()
_held: dict[int, int] = {}
_open_files: weakref.WeakSet[_File] = weakref.WeakSet()


def kept(value: Any) -> Any:
    """Return `value`, or a Tensor that reads it back if it is a large array and memory is full."""
    if not isinstance(value, np.ndarray) or value.nbytes < SMALLEST_COUNTED:
        return value
    with _lock:
        if id(value) in _held or value.dtype.hasobject:
            return value
        if sum(_held.copy().values()) + value.nbytes <= MEMORY_BUDGET:
            _held[id(value)] = value.nbytes
            weakref.finalize(value, _held.pop, id(value))
            return value
        try:
            file = next((f for f in _open_files if f.size < _FILE_BYTES), None) or _File()
            return file.store(value)
        except OSError as problem:
            message = f"cannot keep computed tensors in a temporary file: {problem.strerror}"
            raise error("unwritable_file", message, help="set TMPDIR to a larger disk") from None


def loaded(value: Any) -> Any:
    """Return the value that `kept` was given."""
    return value.load() if isinstance(value, Tensor) and value.load else value


class _File:
    """Its space is freed when the last tensor in it is."""

    def __init__(self) -> None:
        self._file, self.size = tempfile.TemporaryFile(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        _open_files.add(self)

    def store(self, value: Array) -> Tensor:
        offset, dtype, shape, length = self.size, value.dtype, value.shape, value.nbytes
        self._file.seek(offset)
        # In parts, so that a transposed view is never copied whole.
        for part in np.array_split(value, min(len(value), length // _PART_BYTES + 1)):
            self._file.write(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        self._file.flush()
        self.size += length

        def load() -> Array:
            with _lock:
                self._file.seek(offset)
                return np.frombuffer(self._file.read(length), dtype).reshape(shape)

        return Tensor(type_of(value), load)
