"""Split a rule file into declarations without parsing them.

A declaration starts in the first column. Parsing each alone reports every one's mistakes in one
run, and lets a command parse only the rules that it uses.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from netrule.errors import Place, error

DECLARATIONS = ("import", "param", "signature", "relation", "rewrite", "check", "pack")
MAX_FILE_BYTES = 1 << 20

_SKIPPED = r'"""[\s\S]*?"""|"(?:\\.|[^"\\\n])*"|#[^\n]*'
_HEAD = r"^(?P<keyword>[^\s#)\]][^\s:(]*)[^\S\n]*(?P<name>\w*)"
_START = re.compile(f"{_SKIPPED}|{_HEAD}", re.MULTILINE)
_FORMAT = re.compile(r'rewrite [\w ]+:\s*match models\(format="(\w+)"\),')
_CONTINUES = {"match", "where", "let", "require", "into", "sql", "report", "help"}


@dataclass(frozen=True, eq=False)
class Chunk:
    """The text of one declaration."""

    keyword: str
    name: str
    text: str
    doc: str
    path: str
    first_line: int
    shown: str = ""
    """The line to quote in messages, if `text` is only a part of it."""

    @property
    def format(self) -> str | None:
        """The one file format that a rewrite's first clause asks for, known without parsing."""
        found = _FORMAT.match(self.text)
        return found[1] if found else None

    def place(self, line: int = 1, column: int = 1, width: int = 1) -> Place:
        """Return the place in the file of a line and column of `text`."""
        source = self.shown or self.text.split("\n", line)[line - 1]
        width = max(1, min(width, len(source) - column + 1))
        return Place(self.path, self.first_line + line - 1, column, width, source)


def read_text(path: Path) -> str:
    """Return a rule file, or a file of rule tests."""
    try:
        if not path.is_file():
            raise error("unreadable_file", "there is no such file", str(path))
        if path.stat().st_size > MAX_FILE_BYTES:
            raise error("too_large", f"it may have at most {MAX_FILE_BYTES:,} bytes", str(path))
        return path.read_text(encoding="utf-8-sig")
    except OSError as problem:
        raise error("unreadable_file", str(problem.strerror), str(path)) from None
    except UnicodeDecodeError as problem:
        place = Place(str(path), problem.object.count(b"\n", 0, problem.start) + 1)
        raise error("bad_encoding", "this is not UTF-8 text", place, "save it as UTF-8") from None


def outline(text: str, path: str) -> list[Chunk]:
    starts = [m for m in _START.finditer(text) if m["keyword"] and m["keyword"] not in _CONTINUES]
    offsets = [start.start() for start in starts]
    lines = text.split("\n")
    chunks = []
    preamble = text[: offsets[0]] if offsets else text
    if re.sub(r"#.*", "", preamble).strip():
        chunks.append(Chunk("", "", preamble, "", path, 1))
    line = preamble.count("\n")
    for start, end in zip(starts, [*offsets[1:], len(text)], strict=False):
        first_doc_line = line
        while first_doc_line and lines[first_doc_line - 1].startswith("#"):
            first_doc_line -= 1
        comments = lines[first_doc_line:line]
        doc = "\n".join(comment[1:].removeprefix(" ").rstrip() for comment in comments)
        body = text[start.start() : end]
        chunks.append(Chunk(start["keyword"], start["name"], body, doc, path, line + 1))
        line += body.count("\n")
    return chunks
