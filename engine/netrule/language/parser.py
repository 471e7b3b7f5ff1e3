"""Parse declarations and patterns. lark is imported only for what the disk cache lacks."""

from functools import lru_cache
from typing import Any

from netrule.errors import error, suggest
from netrule.language import syntax
from netrule.language.outline import DECLARATIONS, Chunk
from netrule.language.syntax_hints import syntax_hint
from netrule.system.caching import cached


@lru_cache(4096)
def parse_declaration(chunk: Chunk) -> syntax.Declaration:
    if chunk.keyword not in DECLARATIONS:
        line, text = next(p for p in enumerate(chunk.text.split("\n"), 1) if _has_code(p[1]))
        word = text.split()[0]
        indent = "indent the lines that belong to a declaration"
        raise error(
            "syntax",
            f"a declaration starts in the first column with one of: {', '.join(DECLARATIONS)}",
            chunk.place(line, text.index(word) + 1, len(word)),
            syntax_hint(text, 1, 1) or suggest(word, DECLARATIONS) or indent
            if chunk.keyword
            else "take away the space before it",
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
    def build() -> Any:
        from netrule.language.grammar import parse

        return parse(chunk, start)

    return cached(build, start, chunk.text, chunk.doc, chunk.path, chunk.first_line)
