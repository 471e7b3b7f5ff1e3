"""Write files so that a failure leaves the old ones whole."""

import os
import secrets
import signal
import stat
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from netrule.errors import error, unwritable

Writer = Callable[[BinaryIO], object]

_MOST_OF_A_NAME = 50
"""Even at four bytes a character, this leaves a hidden name under 255 bytes."""
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class _Ended(BaseException):
    """Unwinds a write, so that a signal which would end the process at once leaves no draft."""


def write_files(files: Mapping[Path, Writer], sources: Collection[Path] = ()) -> None:
    """Write every file beside its place, and only then move them all in. Never replace a source.

    The last file is the one that makes a model. It is absent while the others change, so that not
    even a kill pairs old files with new ones.
    """
    drafts: dict[Path, Path] = {}
    fatal = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with _deferring(fatal, unwinds=True), ExitStack() as undo:
        for path in files:
            with _reporting(path):
                _check_place(path, sources)
        for path, write in files.items():
            with _reporting(path):
                for folder in reversed([p for p in path.parents if not p.exists()]):
                    undo.callback(_try, folder.rmdir)
                    folder.mkdir(exist_ok=True)
                drafts[path] = _hidden_beside(path, "new")
                undo.callback(_try, drafts[path].unlink)
                _write_draft(drafts[path], path, write)
        with _deferring(_ENDING_SIGNALS, unwinds=False):
            _move_in(drafts)
            undo.pop_all()


def _check_place(path: Path, sources: Collection[Path]) -> None:
    if _is_stream(path):
        message = "netrule writes only to files"
        help = "without -o, a report goes to standard output"
        raise error("unwritable_file", message, str(path), help)
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in sources):
        message = "this is an input, and netrule never writes onto one"
        raise error("output_is_input", message, str(path), "choose another output")
    if not path.is_file():
        raise error("unwritable_file", "this exists, and is not a regular file", str(path))


def _is_stream(path: Path) -> bool:
    """/dev/stdout is a link that may lead to a regular file, and a rename would destroy it."""
    target = path.absolute().parent / path.readlink() if path.is_symlink() else path
    return str(path) == "-" or target.parent in _STREAM_FOLDERS


def _write_draft(draft: Path, path: Path, write: Writer) -> None:
    with draft.open("xb") as file:
        # A private file stays private. Some file systems have no modes.
        _try(lambda: draft.chmod(stat.S_IMODE(path.stat().st_mode) & 0o777))
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _move_in(drafts: Mapping[Path, Path]) -> None:
    old = [path for path in reversed([*drafts]) if len(drafts) > 1 and os.path.lexists(path)]
    aside = {path: _hidden_beside(path, "old") for path in old}
    with ExitStack() as undo:
        for path, place in aside.items():
            with _reporting(path):
                path.replace(place)
            undo.callback(_put_back, place, path)
        for path, draft in drafts.items():
            with _reporting(path):
                draft.replace(path)
            undo.callback(_try, path.unlink)
        undo.pop_all()
    for place in aside.values():
        _try(place.unlink)


def _put_back(place: Path, path: Path) -> None:
    with _reporting(path, help=f"its old content is in {place}"):
        place.replace(path)


def _hidden_beside(path: Path, age: str) -> Path:
    """After a crash, the end of the name tells which file this is."""
    return path.with_name(f".netrule-{age}-{secrets.token_hex(6)}-{path.name[-_MOST_OF_A_NAME:]}")


def advice_after_crash(folder: Path) -> str | None:
    """Say how to get the old model back, if a write to `folder` ended between two renames."""
    if old := sorted(path.name for path in folder.glob(".netrule-old-*")):
        names = ", ".join(old)
        return f"a write here was cut short; run it again, or rename the old files back: {names}"
    return None


def _try(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()


@contextmanager
def _reporting(path: Path, help: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise unwritable(problem, path, help) from None


@contextmanager
def _deferring(numbers: Collection[signal.Signals], unwinds: bool) -> Iterator[None]:
    """Deliver signals after the block. A mask would not do: any other thread could take them."""

    def note(number: int, frame: object) -> None:
        arrived.append(number)
        if unwinds:
            raise _Ended

    arrived: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in numbers if threading.current_thread() is threading.main_thread() else ():
                # None is a handler that Python did not install, and cannot put back.
                if signal.getsignal(number) is not None:
                    handlers.callback(signal.signal, number, signal.signal(number, note))
            yield
    finally:
        for arrival in arrived:
            signal.raise_signal(arrival)
