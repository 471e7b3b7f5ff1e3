"""The bytes of a model file, read on demand."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from netrule.errors import error, unreadable

_KEPT_IN_MEMORY = 1 << 20
_NARROWEST_WINDOW, _WIDEST_WINDOW = 1 << 12, 1 << 18
_COPY_STEP = 8 << 20


class Source:
    """A file, or bytes in memory.

    A large file is opened for each read, and checked to be unchanged. It is never mapped, since a
    mapped file that shrinks kills the process.
    """

    def __init__(self, name: str, content: bytes | Path, lazy: bool = False) -> None:
        """With `lazy`, not even a small file is read now."""
        self.name = name
        self.path: Path | None = None
        self._data: bytes | None = None
        if isinstance(content, bytes):
            self._data, self.size = content, len(content)
            return
        self.path = content.absolute()
        try:
            status = content.stat()
        except OSError as problem:
            raise unreadable(problem, name) from None
        if not stat.S_ISREG(status.st_mode):
            raise error("unreadable_file", "this is not a regular file", name)
        self._stamp, self.size = _stamp(status), status.st_size
        if self.size <= _KEPT_IN_MEMORY and not lazy:
            self._data = self.read(0, self.size)

    def read(self, offset: int, length: int) -> bytes:
        """Return up to `length` bytes from `offset`."""
        if self._data is not None or self.path is None:
            return (self._data or b"")[offset : offset + length]
        with self.opened() as file:
            file.seek(offset)
            return file.read(min(length, self.size - offset))

    @contextmanager
    def opened(self, buffering: int = -1) -> Iterator[BinaryIO]:
        """Give the open file, and afterwards check that it is still what it was."""
        assert self.path
        try:
            with self.path.open("rb", buffering) as file:
                yield file
                self.check_unchanged(file)
        except OSError as problem:
            raise unreadable(problem, self.name) from None

    def check_unchanged(self, file: BinaryIO) -> None:
        if _stamp(os.fstat(file.fileno())) != self._stamp:
            raise error(
                "file_changed",
                "the file has changed since it was loaded",
                self.name,
                "weights stay in their file until they are needed, so load the model again",
            )

    @contextmanager
    def window(self) -> Iterator[Window]:
        if self._data is not None:
            yield Window(self, None, self._data)
        else:
            with self.opened(buffering=0) as file:
                yield Window(self, file, b"")


class Window:
    """The part of a source that a pass over it has reached: `data`, from offset `start` on."""

    def __init__(self, source: Source, file: BinaryIO | None, data: bytes) -> None:
        self.source, self._file, self.data, self.start = source, file, data, 0

    def cover(self, offset: int, length: int) -> tuple[bytes, int]:
        """Return `data` and `start`, once they have a range or reach the end of the source."""
        end, length = self.start + len(self.data), min(length, self.source.size - offset)
        if self._file and (offset < self.start or offset + length > end):
            # Read little after a jump, since the next field is likely to be skipped too.
            ahead = min(2 * len(self.data), _WIDEST_WINDOW) if offset <= end else 0
            self._file.seek(offset)
            self.data, self.start = self._file.read(max(length, ahead, _NARROWEST_WINDOW)), offset
            if len(self.data) < length:
                self.source.check_unchanged(self._file)
                self.data = self.source.read(offset, length)
        return self.data, self.start


class Span(NamedTuple):
    """A range of a source."""

    source: Source
    offset: int
    length: int

    def read(self) -> bytes:
        return self.source.read(self.offset, self.length)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.length, _COPY_STEP):
            yield self.source.read(self.offset + start, min(_COPY_STEP, self.length - start))


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
