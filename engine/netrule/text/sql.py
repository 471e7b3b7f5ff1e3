"""SQL as text: quoting, and finding words outside strings and comments."""

from __future__ import annotations

import re
from collections.abc import Callable

_TOKEN = re.compile(
    r"""(?<!\w)[eE]'(?:\\.|''|[^'\\])*' | '(?:''|[^'])*' | --[^\n]* | /\*.*?\*/
    | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
    | "(?P<quoted>(?:""|[^"])*)" | \$(?P<parameter>\w+) | (?P<word>\w+|\*)""",
    re.VERBOSE | re.DOTALL,
)


def storable(text: str) -> str:
    """Return `text` with each byte that was not UTF-8 as an escape, since DuckDB takes none."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def literal(value: object) -> str:
    """Return an SQL constant.

    >>> literal("it's")
    "'it''s'"
    """
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, int):
        return f"({value})" if value < 0 else str(value)
    if isinstance(value, float):
        return f"'{value!r}'::DOUBLE"
    pieces = storable(str(value)).replace("'", "''").split("\0")
    return f"'{pieces[0]}'" if len(pieces) == 1 else "('" + "' || chr(0) || '".join(pieces) + "')"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def words(sql: str) -> set[str]:
    """Return the names, keywords and stars of a query, in lower case."""
    found = (token["word"] or token["quoted"] for token in _TOKEN.finditer(sql))
    return {word.lower() for word in found if word}


def with_parameters(sql: str, expand: Callable[[str], str]) -> str:
    """Return the query with each `$name` replaced by `expand(name)`."""
    return _TOKEN.sub(lambda t: expand(t["parameter"]) if t["parameter"] else t[0], sql)
