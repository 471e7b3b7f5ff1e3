"""Results go to standard output, and messages to standard error. Users' text stays text."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from netrule.text.inert import one_line, printable

FOUND, FAILED = 1, 2
"""The exit status for findings or a difference, and for a job that could not be done."""


def show(text: object = "", file: TextIO | None = None) -> None:
    """Print a result, with escapes for whatever could command a terminal."""
    stream = file or sys.stdout
    safe = printable(str(text))
    print(safe.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


def say(text: object) -> None:
    # A message that nobody reads must not change the exit status.
    try:
        show(text, sys.stderr)
    except BrokenPipeError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Drop all further output, which Python would fail to flush again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with numbers on the right. No value is ever cut short."""
    from rich.cells import cell_len

    values = [tuple(row) for row in rows]
    cells = [[_cell(value) for value in row] for row in (headers, *values)]
    columns = range(len(headers))
    widths = [max(cell_len(row[index]) for row in cells) for index in columns]
    numeric = [any(type(row[index]) in (int, float) for row in values) for index in columns]
    cells.insert(1, ["-" * width for width in widths])

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = zip(row, gaps, numeric, strict=True)
        return "  ".join(
            gap + cell if right else cell + gap for cell, gap, right in padded
        ).rstrip()

    show("\n".join(map(line, cells)))


def _cell(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "true", False: "false"}[value]
    return one_line(str(value))
