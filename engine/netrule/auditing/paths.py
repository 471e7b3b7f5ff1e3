"""Name files as a configuration or a baseline does: from its own folder."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from unicodedata import normalize

from netrule.arguments import PathLike
from netrule.errors import error

_UP = "^/"
"""Stands for `../`, which a pattern for hidden files would match."""


def named_from(folder: str, spelt: PathLike, real: PathLike) -> str:
    """Of a file's two paths, take the nearer, since a link to data leads elsewhere on each machine.

    >>> named_from("/repo/ci", "/repo/models/a.onnx", "/mnt/data/a.onnx")
    '../models/a.onnx'
    """
    names = (os.path.relpath(path, folder).replace(os.sep, "/") for path in (real, spelt))
    return min(names, key=lambda name: name.split("/").count(".."))


def matcher(patterns: Iterable[str], config: Path) -> Callable[[PathLike, PathLike, bool], bool]:
    """Return a test, as in `.gitignore`, of a spelt path, its real one, and if it is a folder."""
    from pathspec import GitIgnoreSpec

    folder = os.path.realpath(config.parent)
    try:
        spec = GitIgnoreSpec.from_lines(_composed(_anchored(line, folder)) for line in patterns)
    except ValueError as problem:
        raise error("bad_config", str(problem), str(config)) from None
    # Files may be let in again below a folder that is excluded.
    has_exceptions = any(pattern.include is False for pattern in spec.patterns)

    def matches(spelt: PathLike, real: PathLike, is_folder: bool) -> bool:
        name = named_from(folder, spelt, real) + "/" * is_folder
        may_match = name != "./" and not (is_folder and has_exceptions)
        return may_match and spec.match_file(_composed(name).replace("../", _UP))

    return matches


def _composed(text: str) -> str:
    """A keyboard gives an accented letter as one character, and a Mac's file name may have two."""
    return normalize("NFC", text)


def _anchored(pattern: str, folder: str) -> str:
    """Let a pattern start as a path in a shell does, which in `.gitignore` would match nothing."""
    sign, rest = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    for start in ("./", f"{folder}/"):
        if rest.startswith(start):
            rest = f"/{rest.removeprefix(start) or '**'}"
    return sign + (f"/{rest.replace('../', _UP)}" if rest.startswith("../") else rest)
