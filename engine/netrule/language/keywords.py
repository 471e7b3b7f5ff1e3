"""Decide which names are keywords, and which line breaks separate clauses.

Most keywords are such only where nothing else could stand, so `to`, `set` and `use` remain free as
the names of arguments and variables.
"""

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

from netrule.language.outline import DECLARATIONS

_KEPT_IN_TREE = "report repeat once use refuse given inexact and or not in true false none"
_RESERVED = "match where let require into const if else for and or not in true false none"
_BEFORE_A_NAME = "keep remove evaluate rename set given sql help report repeat once use refuse"
_SECTIONS = "match where let require into sql help report repeat once use refuse"
_JOINS = {"COMMA", "COLON", "EQUAL", "COMPARE", "DIVIDE", "FALLBACK", "MINUS", "PLUS", "VBAR"}
_STARTS_A_VALUE = {"NAME", "STRING", "LONG_STRING", "KIND"}


def _types(words: str) -> dict[str, str]:
    return {w: w.upper() if w in _KEPT_IN_TREE.split() else f"_{w.upper()}" for w in words.split()}


_reserved, _before_a_name = _types(_RESERVED), _types(_BEFORE_A_NAME)
_infix = set(_types("and or if else").values())
_no_break_before = set(_types(_SECTIONS).values()) | _infix
_no_break_after = _no_break_before | _JOINS


class Keywords(PostLex):
    always_accept = ("_NL",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        for index, token in enumerate(tokens):
            if token.type == "NAME":
                token.type = _keyword(tokens, index) or "NAME"
        depth = 0
        for index, token in enumerate(tokens):
            depth += (token.type in ("LPAR", "LSQB")) - (token.type in ("RPAR", "RSQB"))
            inside = 0 < index < len(tokens) - 1
            if token.type != "_NL" or (
                inside
                and depth <= 0
                and tokens[index - 1].type not in _no_break_after
                and tokens[index + 1].type not in _no_break_before
            ):
                yield token


def _keyword(tokens: list[Token], index: int) -> str | None:
    def type_at(offset: int) -> str:
        return tokens[index + offset].type if 0 <= index + offset < len(tokens) else ""

    word = str(tokens[index])
    if type_at(-1) == "DOT" or type_at(1) == "EQUAL":
        return None
    if index == 0 and word in DECLARATIONS and type_at(1) in (*_STARTS_A_VALUE, "LPAR", "QUOTED"):
        return f"_{word.upper()}"
    if word in ("like", "to") and type_at(-2) == "_RENAME":
        return f"_{word.upper()}"
    if word == "inexact" and type_at(-2) == "_REWRITE":
        return "INEXACT"
    if word in _before_a_name and type_at(1) in _STARTS_A_VALUE:
        return None if str(tokens[index + 1]) in _reserved else _before_a_name[word]
    return _reserved.get(word)
