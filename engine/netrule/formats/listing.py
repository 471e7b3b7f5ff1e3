"""List the files of folder trees, with what shows whether they have changed."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from netrule.arguments import PathLike
from netrule.errors import NetruleError, unreadable
from netrule.formats.caffe2.file_names import (
    LOOSE_WORDS,
    Family,
    families,
    is_named_init,
    key,
)

ABSENT = "absent"


class Listing(NamedTuple):
    folder: Path
    """As the user spelt it."""
    stamps: dict[str, str]
    """Of each of its files, by name."""
    wanted: set[str]
    """The files that were asked for. A folder that cannot be listed counts as a file."""

    def families(self, folder: Path) -> Iterator[tuple[Family, list[str]]]:
        """Yield each family that has wanted files, with those. `folder` is its path for them."""
        for family in families(folder, self.stamps):
            if wanted := [name for name in family.names if name in self.wanted]:
                yield family, wanted


def stamp_of(path: PathLike) -> str:
    """Return text that changes when a file does, even if its modification time is set back."""
    try:
        return _stamp(os.stat(path))  # noqa: PTH116 (no Path for each of many files)
    except OSError, ValueError:
        return ABSENT


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def list_folder(folder: Path) -> tuple[dict[str, str], list[str]]:
    """Return the stamp of each file, and the folders, without hidden ones or links to folders."""
    stamps, folders = {}, []
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".")]
    except OSError as problem:
        raise unreadable(problem, folder) from None
    for entry in entries:
        try:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif stat.S_ISREG((status := entry.stat()).st_mode):
                stamps[entry.name] = _stamp(status)
        except OSError:
            stamps[entry.name] = ABSENT
    return stamps, sorted(folders)


def walk(
    paths: Iterable[Path], is_excluded: Callable[[Path, Path, bool], bool] | None = None
) -> dict[Path, Listing]:
    """Return each folder that `paths` reach, by its real path, once however often they do.

    `is_excluded` gets a path as the user spelt it, its real path, and whether it is a folder.
    """
    listings: dict[Path, Listing] = {}
    children: dict[Path, list[str]] = {}

    def visit(folder: Path, real: Path) -> Listing:
        if real not in listings:
            stamps, children[real] = list_folder(folder)
            listings[real] = Listing(folder, stamps, set())
        return listings[real]

    def want(listing: Listing, real: Path, names: Iterable[str]) -> None:
        if is_excluded:
            names = (n for n in names if not is_excluded(listing.folder / n, real / n, False))
        listing.wanted.update(names)

    def descend(root: Path) -> None:
        waiting = [(root, root.resolve())]
        while waiting:
            folder, real = waiting.pop()
            if is_excluded and is_excluded(folder, real, True):
                continue
            try:
                listing = visit(folder, real)
            except NetruleError:
                if folder is root:
                    raise
                listings[real.parent].stamps[real.name] = ABSENT
                listings[real.parent].wanted.add(real.name)
            else:
                want(listing, real, listing.stamps)
                waiting += [(folder / n, real / n) for n in reversed(children.get(real, []))]

    for path in paths:
        if stat.S_ISDIR(_mode(path)):
            descend(path)
        else:
            real = path.parent.resolve()
            with suppress(NetruleError):
                visit(path.parent, real)
            listing = listings.setdefault(real, Listing(path.parent, {}, set()))
            listing.stamps[path.name] = stamp_of(path)
            want(listing, real, _with_its_nets(path.name, listing.stamps))
    return listings


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except OSError as problem:
        raise unreadable(problem, path) from None


def _with_its_nets(name: str, others: Iterable[str]) -> list[str]:
    """An init net that is named by itself, as by a commit hook, stands for its models."""
    if not is_named_init(name):
        return [name]
    return [other for other in others if key(other, LOOSE_WORDS) == key(name, LOOSE_WORDS)]
