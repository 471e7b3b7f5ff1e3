"""The forms that the Python API takes for paths, and for one or several things."""

import os
from collections.abc import Iterable

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def listed(given: Paths) -> list[PathLike]:
    """Return one name or path, or several, as a list."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def texts(given: Paths) -> list[str]:
    return [os.fspath(item) for item in listed(given)]
