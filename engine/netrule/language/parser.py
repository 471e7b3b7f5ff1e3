"""Parse a declaration with lark, and put its syntax errors in the rule author's words."""

from __future__ import annotations

from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError

from netrule.errors import NetruleError, error, suggest
from netrule.language import syntax
from netrule.language.keywords import Keywords
from netrule.language.outline import DECLARATIONS, Chunk
from netrule.language.tree import TreeBuilder

MAX_DEPTH = 100

_DESCRIPTIONS = {
    "$END": "the end of the declaration",
    "_NL": "a new line",
    "NAME": "a name",
    "KIND": "an op",
    "STRING": "text in double quotes",
    "COLON": '":"',
    "COMMA": '","',
    "EQUAL": '"="',
    "LPAR": '"("',
    "RPAR": '")"',
    "RSQB": '"]"',
}
_KEYWORDS = ("match", "where", "let", "require", "into", "sql", "report", "help", "like", "to")
_VERBS = ("repeat", "once", "use", "refuse", "remove", "evaluate", "rename", "set", "keep", "const")


@lru_cache(4096)
def parse_declaration(chunk: Chunk) -> syntax.Declaration:
    if chunk.keyword not in DECLARATIONS:
        line = next(n for n, text in enumerate(chunk.text.split("\n"), 1) if _has_code(text))
        raise error(
            "syntax",
            f"a declaration starts in the first column with one of: {', '.join(DECLARATIONS)}",
            chunk.place(line, 1, len(chunk.keyword)),
            suggest(chunk.keyword, DECLARATIONS) or "indent the lines that belong to a declaration",
        )
    declaration: syntax.Declaration = _parse(chunk, "declaration")
    return declaration


def parse_query(text: str) -> syntax.Body:
    """Parse a pattern, as after `match`, with any `where` clauses."""
    body: syntax.Body = _parse(Chunk("", "", text, "", "<pattern>", 1), "query")
    return body


def _has_code(line: str) -> bool:
    return bool(line.partition("#")[0].strip())


def _parse(chunk: Chunk, start: str) -> Any:
    try:
        tree = _lark().parse(chunk.text, start)
    except UnexpectedCharacters as problem:
        raise _bad_character(chunk, problem) from None
    except UnexpectedToken as problem:
        raise _bad_token(chunk, problem) from None
    if _depth(tree) > MAX_DEPTH:
        raise error("too_deep", f"expressions may nest at most {MAX_DEPTH} deep", chunk.place())
    try:
        return TreeBuilder(chunk, lambda inner: _parse(inner, "placeholder")).transform(tree)
    except VisitError as problem:
        raise problem.orig_exc from None


def _depth(tree: Tree[Token]) -> int:
    depth, level = 0, [tree]
    while level:
        depth += 1
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    return depth


def _bad_character(chunk: Chunk, problem: UnexpectedCharacters) -> NetruleError:
    hints = {
        '"': 'close the text on the same line, or use """ around SQL',
        "&": 'write "and"',
        "!": 'write "not"',
        ";": "separate clauses with a comma or a new line",
    } | dict.fromkeys("'\u201c\u201d\u2018\u2019", "text goes in straight double quotes")
    place = chunk.place(problem.line, problem.column)
    return error("syntax", f"{problem.char!r} cannot stand here", place, hints.get(problem.char))


def _bad_token(chunk: Chunk, problem: UnexpectedToken) -> NetruleError:
    token = problem.token
    accepted = set(problem.accepts or problem.expected)
    words = [
        word for word in (*_KEYWORDS, *_VERBS) if {word.upper(), f"_{word.upper()}"} & accepted
    ]
    line, column = token.line or 1, token.column or 1
    place = chunk.place(line, column, 1 if token.type == "_NL" else len(token))
    before = place.text[: column - 1].split()
    # `mach y = ...` fails at `y`, since `mach` alone is a fine clause.
    stray = len(before) == 1 and before[0] not in (*_KEYWORDS, *_VERBS, *DECLARATIONS)
    if stray and (hint := suggest(before[0], (*_KEYWORDS, *_VERBS))):
        word = chunk.place(line, place.text.index(before[0]) + 1, len(before[0]))
        return error("syntax", f'"{before[0]}" is not a keyword', word, hint)
    if "NUMBER" in accepted:
        expected = ["a name, a value or an op"]
    else:
        expected = [f'"{word}"' for word in words]
        expected += [text for name, text in _DESCRIPTIONS.items() if name in accepted]
    found = _DESCRIPTIONS[token.type] if token.type in ("$END", "_NL") else f'"{token}"'
    hint = suggest(token, words) if token.type in ("NAME", "KIND") else None
    unclosed = {"RPAR", "RSQB"} & accepted and token.type != "NAME"
    hint = hint or ("is a bracket before this left open?" if unclosed else None)
    return error("syntax", f"expected {' or '.join(expected)}, but found {found}", place, hint)


@cache
def _lark() -> Lark:
    return Lark(
        (files("netrule.language") / "grammar.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        postlex=Keywords(),
        start=["declaration", "query", "placeholder"],
        propagate_positions=True,
        maybe_placeholders=True,
    )
