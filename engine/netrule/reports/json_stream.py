"""Write JSON whose long lists are never whole in memory."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from netrule.text.inert import json_text


def write_json(document: dict[str, Any], file: BinaryIO) -> None:
    """An iterator in `document` becomes a list with one item to a line."""
    file.writelines(piece.encode() for piece in _pieces(document, "\n"))
    file.write(b"\n")


def _pieces(value: Any, margin: str) -> Iterator[str]:
    inner, comma = f"{margin}  ", ""
    if isinstance(value, dict):
        yield "{"
        for key, item in value.items():
            yield f"{comma}{inner}{json_text(key)}: "
            yield from _pieces(item, inner)
            comma = ","
        yield f"{margin if comma else ''}}}"
    elif isinstance(value, list | Iterator):
        yield "["
        for item in value:
            if isinstance(value, list):
                yield f"{comma}{inner}"
                yield from _pieces(item, inner)
            else:
                yield f"{comma}{inner}{json_text(item)}"
            comma = ","
        yield f"{margin if comma else ''}]"
    else:
        yield json_text(value)
