"""SQL as text: quoting, and finding words outside strings and comments."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

_BEFORE_A_TABLE = ("from", "join", "query", "query_table")
"""After these, DuckDB takes a string for the name of a table, or for a query."""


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


@lru_cache(512)
def words(sql: str) -> frozenset[str]:
    """Return the names, keywords and stars of a query, in lower case.

    >>> sorted(words("SELECT 'text', `A b` /* a /* nested */ note */ FROM 'ops'"))
    ['a b', 'from', 'ops', 'select']
    """
    found, last = set[str](), ""
    for kind, text in _tokens(sql):
        text = text.strip().lower()
        if kind == "string_const" and last in _BEFORE_A_TABLE:
            found |= words(text[1:-1].replace("''", "'"))
        elif kind in ("identifier", "keyword"):
            quote = text[:1]
            found.add(text[1:-1].replace(2 * quote, quote) if quote in ('"', "`") else text)
        elif kind == "operator" and "*" in text:
            found.add("*")
        if kind != "comment" and text != "(" and (last, text) != ("distinct", "from"):
            last = text
    return frozenset(found)


def sources(sql: str) -> set[str]:
    """Return the tables and functions that a query names, in lower case. It costs a connection.

    >>> sorted(sources("SELECT a FROM B, c(1) AS d"))
    ['b', 'c']
    """
    import json

    import duckdb

    found: set[str] = set()

    def note(node: dict[str, object]) -> None:
        names = map(node.get, ("table_name", "function_name"))
        found.update(name.lower() for name in names if isinstance(name, str))

    with duckdb.connect(config={"threads": 1}) as connection:
        ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    json.loads(tree, object_hook=note)
    return found


def with_parameters(sql: str, expand: Callable[[str], str]) -> str:
    """Return the query with each `$name` replaced by `expand(name)`.

    >>> with_parameters("SELECT 1+$a, '$a' AS `$a`", str.upper)
    "SELECT 1+A, '$a' AS `$a`"
    """
    pieces, is_parameter = [""], False
    for kind, text in _tokens(sql):
        if is_parameter and (name := re.match(r"\w+", text)):
            pieces[-1], text = pieces[-1][:-1], expand(name[0]) + text[name.end() :]
        pieces.append(text)
        is_parameter = kind == "operator" and text.endswith("$")
    return "".join(pieces)


def _tokens(sql: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each token, as DuckDB reads it, with the space after it."""
    import duckdb

    encoded = sql.encode(errors="replace")
    starts = [(0, "space"), *((at, kind.name) for at, kind in duckdb.tokenize(encoded.decode()))]
    ends = [*(at for at, _ in starts[1:]), len(encoded)]
    for (start, kind), end in zip(starts, ends, strict=True):
        yield kind, encoded[start:end].decode()
