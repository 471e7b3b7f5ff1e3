"""A disk cache for what is costly to work out and the same in every run, such as compiled rules.

An entry's name is a digest of all that it was made from, the engine included, so none is ever
stale. Whatever is wrong with the folder or with an entry only costs the time to work it out again.
"""

import hashlib
import io
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from netrule.resources import PACKAGE

MAX_BYTES = 64 << 20
_MAX_ENTRY_BYTES = 4 << 20
_BLOCK_BYTES = 4096
_WRITES_BETWEEN_PRUNINGS = 200
_SUFFIX = ".netrule-cache"
_DATA_MODULES = {
    "lark.lexer",
    "netrule.errors",
    "netrule.graph.signatures",
    "netrule.graph.tables",
    "netrule.language.compiled",
    "netrule.language.keywords",
    "netrule.language.syntax",
}
_writes = itertools.count()


def digest(*parts: object) -> str:
    """Return a digest of plain values: texts, numbers, and tuples or lists of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def cached[T](build: Callable[[], T], kind: str, *key: object) -> T:
    """Return what `build` gives, or gave before. `key` is all that it uses besides the engine."""
    path = _folder() / (digest(ENGINE_DIGEST, sys.version, kind, key) + _SUFFIX)
    with suppress(OSError, pickle.UnpicklingError):
        stored: T = _read(path)
        return stored
    value = build()
    with suppress(OSError, RecursionError):
        if _is_unedited(kind, len(sys.modules)):
            _write(path, pickle.dumps(value))
    return value


def _folder() -> Path:
    if chosen := os.environ.get("NETRULE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("netrule", appauthor=False)


class _DataUnpickler(pickle.Unpickler):
    """Makes plain records only, so that no entry can run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module in _DATA_MODULES and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no data class")


def _read(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        # Neither another user nor a checkout makes a file that is private to this user.
        status = os.fstat(file.fileno())
        if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            raise PermissionError(path)
        checksum, data = file.read(hashlib.sha256().digest_size), file.read(_MAX_ENTRY_BYTES)
    if checksum != _checksum(path, data):
        raise pickle.UnpicklingError("the entry is damaged")
    return _DataUnpickler(io.BytesIO(data)).load()


def _write(path: Path, data: bytes) -> None:
    import tempfile

    if len(data) > _MAX_ENTRY_BYTES:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if next(_writes) % _WRITES_BETWEEN_PRUNINGS == 0 or len(data) > MAX_BYTES // 256:
        _prune(path.parent)
    descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(_checksum(path, data) + data)
    Path(draft).replace(path)


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _prune(folder: Path) -> None:
    """Remove the oldest entries, until the rest fit in MAX_BYTES."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            entries.append((path.lstat(), path))
    room = MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)


def _source_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name in ("__pycache__", "rules"):
                continue
            if entry.is_dir():
                yield from _source_files(entry.path)
            elif entry.name.endswith((".py", ".lark", ".toml", ".json")):
                yield entry.path


@cache
def _is_unedited(kind: str, modules: int) -> bool:
    """Whether the engine is as on import. Each new module or kind of entry reads more of it."""
    return _engine_times() == _ENGINE_TIMES


def _engine_times() -> list[int]:
    return [os.stat(path).st_mtime_ns for path in _ENGINE_FILES]  # noqa: PTH116 - half the time


def _engine_digest() -> str:
    total, start = hashlib.sha256(), len(str(PACKAGE))
    for path in _ENGINE_FILES:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - half the time
            total.update(b"%b\0%b\0" % (os.fsencode(path[start:]), file.read()))
    return total.hexdigest()


# Taken on import, so that they describe the code that this process runs.
_ENGINE_FILES = list(_source_files(str(PACKAGE)))
_ENGINE_TIMES = _engine_times()
ENGINE_DIGEST = _engine_digest()
"""A digest of the engine's code and of the schema, without the rules."""
