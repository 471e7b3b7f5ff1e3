"""The forms that the Python API takes for paths, and for one or several things."""

from __future__ import annotations

import os
from collections.abc import Iterable

PathLike = str | os.PathLike[str]


def texts(given: PathLike | Iterable[PathLike]) -> list[str]:
    """Return one name or path, or several, as a list."""
    return [
        os.fspath(item) for item in ([given] if isinstance(given, str | os.PathLike) else given)
    ]
