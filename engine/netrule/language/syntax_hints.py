"""Advice for the syntax errors that newcomers make, chosen by the text around the error."""

import re

_CHECK_FORM = 'a check ends in its finding, as in: report op "{op} is unused"'

# Each pattern sees the declaration with "¦" at the error. The first that is found wins.
_HINTS = {
    r"¦//|¦--|¦/\*|/¦/": 'a comment starts with "#"',
    r"^from ¦?|^¦from ": 'write "import fold", or import "mine.rules"',
    r"^import \w+¦[./]": 'a file of yours goes in quotes: import "mine.rules"',
    r"^¦rule ": 'a rule is a "rewrite" or a "check"',
    r"^check \w+ *¦:": "a severity follows the name, as in: check lone_relu warning:",
    r"^(rewrite|check|relation|pack|param) (¦[A-Z]|\w+¦-)": "a name is written like_this",
    r"^[^:]*\n\s*¦(match|sql|repeat|once)": 'the first line ends in ":"',
    r"\b(match|where|let|require|into|report|sql|repeat|once) *¦:": 'leave out the ":"',
    r"-¦>|=¦>|¦(replace|with|then)\b": 'what a match becomes follows "into", on a new line',
    r",\s*¦(where|let|require|into|report)\b": "leave out the comma before it",
    r"¦where\b": '"where" follows "match", and comes before "let" and "require"',
    r"¦\|\||\|¦\|": 'write "or"',
    r"¦is\b": 'write "== none" or "!= none"',
    r"[<>]=?[^,\n]*¦[<>]": 'compare two values at a time, as in "1 < n, n < 4"',
    r"¦\*\* *\d|¦\^": "there is no power operator; multiply, or use sqrt, exp and log",
    r"\.\w+¦\(": 'functions stand alone, as in sqrt(k) and starts_with(x.name, "a")',
    r"\b(delete|drop|erase) ¦": 'write "remove"',
    r"report \w+ ¦f\"": 'leave out the "f": braces work in every message',
    r"report ¦\"": _CHECK_FORM,
    r"sql\s+¦\w": 'SQL goes in quotes: sql "SELECT ..."',
    r"^pack[^¦]*\n\s*¦\w+\s*(,|$)": 'a phase starts with a verb, as in "repeat fold_batch_norm"',
}
_AT_THE_END = {"rewrite": 'a rewrite ends in its actions, as in "into y = x"', "check": _CHECK_FORM}


def syntax_hint(text: str, line: int, column: int) -> str | None:
    """Return advice for an error at a 1-based place in the text of a declaration."""
    lines = [part[:1000] for part in text.split("\n")[:line]]
    lines[-1] = f"{lines[-1][: column - 1]}¦{lines[-1][column - 1 :]}"
    marked = "\n".join([*lines[:1], *lines[1:][-2:]])
    return next((hint for found, hint in _HINTS.items() if re.search(found, marked)), None)


def hint_at_the_end(keyword: str) -> str | None:
    return _AT_THE_END.get(keyword)
