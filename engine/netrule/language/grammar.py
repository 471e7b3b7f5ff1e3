"""Parse a declaration with lark, and put its syntax errors in the rule author's words."""

import io
import pickle
from functools import cache
from typing import Any

import lark
from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError

from netrule.errors import NetruleError, error, suggest
from netrule.language.keywords import Keywords
from netrule.language.outline import DECLARATIONS, Chunk
from netrule.language.syntax_hints import hint_at_the_end, syntax_hint
from netrule.language.tree import TreeBuilder
from netrule.resources import PACKAGE
from netrule.system.caching import cached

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


def parse(chunk: Chunk, start: str) -> Any:
    try:
        tree = _lark().parse(chunk.text, start)
    except UnexpectedCharacters as problem:
        raise _bad_character(chunk, problem) from None
    except UnexpectedToken as problem:
        raise _bad_token(chunk, problem) from None
    if _depth(tree) > MAX_DEPTH:
        raise error("too_deep", f"expressions may nest at most {MAX_DEPTH} deep", chunk.place())
    try:
        return TreeBuilder(chunk, lambda inner: parse(inner, "placeholder")).transform(tree)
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
    hint = hints.get(problem.char) or syntax_hint(chunk.text, problem.line, problem.column)
    return error("syntax", f"{problem.char!r} cannot stand here", place, hint)


def _bad_token(chunk: Chunk, problem: UnexpectedToken) -> NetruleError:
    token = problem.token
    accepted = set(problem.accepts or problem.expected)
    words = [
        word for word in (*_KEYWORDS, *_VERBS) if {word.upper(), f"_{word.upper()}"} & accepted
    ]
    line, column = token.line or 1, token.column or 1
    place = chunk.place(line, column, 1 if token.type == "_NL" else len(token))
    is_end = token.type == "$END"
    if is_end:
        line = token.end_line or line
        place = chunk.place(line, token.end_column or column)
    hint = None if is_end else syntax_hint(chunk.text, line, column)
    before = place.text[: column - 1].split()
    # `mach y = ...` fails at `y`, since `mach` alone is a fine clause.
    if len(before) == 1 and before[0] not in (*_KEYWORDS, *_VERBS, *DECLARATIONS) and not is_end:
        start = place.text.index(before[0]) + 1
        meant = syntax_hint(chunk.text, line, start) or suggest(before[0], (*_KEYWORDS, *_VERBS))
        if meant and before[0].isalpha():
            word = chunk.place(line, start, len(before[0]))
            return error("syntax", f'"{before[0]}" is not a keyword', word, meant)
    if "NUMBER" in accepted:
        expected = ["a name, a value or an op"]
    else:
        expected = [f'"{word}"' for word in words]
        expected += [text for name, text in _DESCRIPTIONS.items() if name in accepted]
    is_described = token.type in ("$END", "_NL", "STRING")
    found = _DESCRIPTIONS[token.type] if is_described else f'"{token}"'
    if closers := {"RPAR", "RSQB"} & accepted:
        if "NUMBER" not in accepted and "COMMA" in accepted:
            expected = [_DESCRIPTIONS[name] for name in ("COMMA", *sorted(closers))]
        is_comma = token.type in ("NAME", "KIND", "NUMBER", "_CONST")
        hint = hint or (
            "is a comma missing?" if is_comma else "is a bracket before this left open?"
        )
    hint = hint or (suggest(token, words) if token.type in ("NAME", "KIND") else None)
    if chunk.shown:
        hint = "braces in a message hold one expression; write {{ and }} for plain ones"
    hint = hint or (hint_at_the_end(chunk.keyword) if is_end else None)
    if len(expected) > 4:
        return error("syntax", f"{found} cannot stand here", place, hint)
    return error("syntax", f"expected {' or '.join(expected)}, but found {found}", place, hint)


@cache
def _lark() -> Lark:
    # lark's own cache would load any pickle that it finds.
    saved = cached(_saved_lark, "grammar", lark.__version__)
    return Lark.load(io.BytesIO(pickle.dumps(saved)))


def _saved_lark() -> Any:
    parser = Lark(
        (PACKAGE / "language" / "grammar.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        postlex=Keywords(),
        start=["declaration", "query", "placeholder"],
        propagate_positions=True,
        maybe_placeholders=True,
    )
    file = io.BytesIO()
    parser.save(file)
    return pickle.loads(file.getvalue())
