"""The one error family, and the diagnostics that it carries."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """A file, and where known a 1-based line and column with the text of that line."""

    path: str
    line: int = 0
    column: int = 0
    width: int = 1
    text: str = ""

    def __str__(self) -> str:
        return _unbroken(":".join(str(p) for p in (self.path, self.line, self.column) if p))


@dataclass(frozen=True)
class Diagnostic:
    """A stable id, the fact in the user's own names, its place, and a way out."""

    id: str
    message: str
    place: Place | None = None
    help: str | None = None
    severity: str = "error"

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        # A line break within quotes is part of a name.
        message = re.sub(r'"[^"]*"', lambda name: _unbroken(name[0]), self.message)
        lines = [f"{where}{self.severity}[{self.id}]: {message}"]
        margin = "  "
        if self.place and self.place.text:
            margin = " " * len(str(self.place.line))
            caret = " " * (self.place.column - 1) + "^" * self.place.width
            source = self.place.text.replace("\t", " ")
            lines += [f"{margin} |", f"{self.place.line} | {source}", f"{margin} | {caret}"]
        if self.help:
            lines.append(f"{margin} = help: {self.help}")
        return "\n".join(lines)


def _unbroken(text: str) -> str:
    return text.replace("\n", "\\n")


class NetruleError(Exception):
    """A job that could not be done. `diagnostics` holds every independent reason."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def error(
    id: str, message: str, place: Place | str | None = None, help: str | None = None
) -> NetruleError:
    """Return an error with one diagnostic. A `place` given as text is a file's path."""
    return NetruleError(
        Diagnostic(id, message, Place(place) if isinstance(place, str) else place, help)
    )


def unreadable(problem: OSError, path: object) -> NetruleError:
    return error("unreadable_file", str(problem.strerror or problem), str(path))


def unwritable(problem: OSError, path: object, help: str | None = None) -> NetruleError:
    message = f"cannot write this: {problem.strerror or problem}"
    return error("unwritable_file", message, str(path), help)


def as_error(problem: Exception, path: object) -> NetruleError:
    """Even a fault of netrule's own must not end a job on thousands of other files."""
    if isinstance(problem, NetruleError):
        return problem
    raise_if_interrupt(problem)
    if isinstance(problem, MemoryError):
        return error("failed", "there is not enough memory for this", str(path))
    message = f"netrule has a fault that this brings out: {type(problem).__name__}: {problem}"
    return error("failed", message, str(path))


def raise_if_interrupt(problem: Exception) -> None:
    """Raise KeyboardInterrupt for a Ctrl-C that DuckDB has turned into an error."""
    text = "" if isinstance(problem, NetruleError) else str(problem)
    if text == "Query interrupted" or "executing the UDF: KeyboardInterrupt" in text:
        raise KeyboardInterrupt from None


def suggest(word: str, known: Iterable[str]) -> str | None:
    """Return a "did you mean" hint, if one of `known` is close to `word`.

    >>> suggest("epsilom", ["epsilon", "layout"])
    'did you mean "epsilon"?'
    """
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f'did you mean "{by_lower_case[close[0]]}"?' if close else None
