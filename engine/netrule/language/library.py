"""A rule file with everything that it imports, by name."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from netrule.errors import Diagnostic, NetruleError, error, suggest
from netrule.graph.signatures import Signatures, builtin_signatures
from netrule.graph.tables import tables
from netrule.language import syntax
from netrule.language.declared_ops import to_signature
from netrule.language.outline import Chunk, outline, read_text
from netrule.language.parser import parse_declaration
from netrule.language.value_types import FUNCTIONS
from netrule.resources import RULES
from netrule.system.caching import digest

SUFFIX = ".rules"
MAX_FILES = 200
_NAMED = ("relation", "rewrite", "check", "pack")


class RuleFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        self.digest = digest(str(path), text)
        self.chunks = outline(text, str(path))

    def of(self, *keywords: str) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.keyword in keywords]


class Library:
    """Names are shared by all of its files, except parameters, which belong to one file.

    Loading collects mistakes in `problems`, so that one run can report them all.
    """

    def __init__(self, *paths: Path) -> None:
        self.problems: list[Diagnostic] = []
        self.files: dict[str, RuleFile] = {}
        self.chunks: dict[str, Chunk] = {}
        self._by_lower_case: dict[str, Chunk] = {}
        self._seen: set[Path] = set()
        self.roots = [self._add(path) for path in paths]
        self.digest = digest(str(RULES), [file.digest for file in self.files.values()])
        """Of all its files' paths and texts."""

    def find(self, name: str) -> syntax.Declaration | None:
        return parse_declaration(self.chunks[name]) if name in self.chunks else None

    def names(self, *keywords: str) -> list[str]:
        return [name for name, chunk in self.chunks.items() if chunk.keyword in keywords]

    def parameters(self, path: str) -> dict[str, Chunk]:
        """Return the parameters that the file at `path` declares."""
        return {c.name: c for c in self.files[path].of("param")} if path in self.files else {}

    def parsed(self, chunks: list[Chunk]) -> Iterator[syntax.Declaration]:
        """Yield the declarations that parse, and note the mistakes of the rest."""
        for chunk in chunks:
            try:
                yield parse_declaration(chunk)
            except NetruleError as problem:
                self.problems += problem.diagnostics

    @cached_property
    def signatures(self) -> Signatures:
        """The built-in signatures, and those that the files declare."""
        known = builtin_signatures()
        for declaration in self.parsed([c for f in self.files.values() for c in f.of("signature")]):
            assert isinstance(declaration, syntax.OpSignature)
            try:
                known = Signatures([*known.values(), to_signature(declaration, known)])
            except NetruleError as problem:
                self.problems += problem.diagnostics
        return known

    def _add(self, path: Path) -> RuleFile:
        file = _builtin_file(path) if path.parent == RULES else RuleFile(path)
        if path.resolve() in self._seen:
            return file
        self._seen.add(path.resolve())
        self.files[str(path)] = file
        for declaration in self.parsed(file.of("import")):
            assert isinstance(declaration, syntax.Import)
            try:
                if len(self.files) >= MAX_FILES:
                    message = f"rules may come from at most {MAX_FILES} files"
                    raise error("too_large", message, declaration.place)
                self._add(_imported_path(declaration, path))
            except NetruleError as problem:
                self.problems += problem.diagnostics
        for chunk in file.of(*_NAMED):
            self._name(chunk)
        parameters: dict[str, Chunk] = {}
        for chunk in file.of("param"):
            if parameters.setdefault(chunk.name, chunk) is not chunk:
                self._note_duplicate(chunk, parameters[chunk.name])
        return file

    def _name(self, chunk: Chunk) -> None:
        taken = self._by_lower_case.get(chunk.name.lower())
        is_function = chunk.keyword == "relation" and chunk.name in FUNCTIONS
        if taken is None and chunk.name.lower() not in tables() and not is_function:
            self.chunks[chunk.name] = self._by_lower_case[chunk.name.lower()] = chunk
        else:
            self._note_duplicate(chunk, taken, "a function" if is_function else "a table")

    def _note_duplicate(self, chunk: Chunk, taken: Chunk | None, other: str = "") -> None:
        if chunk.name:
            owner = f"the {taken.keyword} at {taken.place()}" if taken else other
            place = chunk.place(
                1, chunk.text.index(chunk.name, len(chunk.keyword)) + 1, len(chunk.name)
            )
            message = f'"{chunk.name}" is already the name of {owner}'
            self.problems.append(Diagnostic("duplicate_name", message, place, "choose another"))


@cache
def _builtin_file(path: Path) -> RuleFile:
    return RuleFile(path)


@cache
def builtin_library() -> Library:
    return Library(*builtin_paths().values())


@cache
def builtin_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RULES.glob(f"*{SUFFIX}"))}


def _imported_path(declaration: syntax.Import, importer: Path) -> Path:
    name, place = declaration.name, declaration.place
    help: str | None
    if not declaration.is_path:
        if name in builtin_paths():
            return builtin_paths()[name]
        help = suggest(name, builtin_paths()) or f'for a file of yours: import "{name}{SUFFIX}"'
        raise error("unknown_import", f'no built-in rule file is called "{name}"', place, help)
    path = importer.parent / name
    if not name.lower().endswith(SUFFIX):
        help = f"for a built-in file: import {name}" if name in builtin_paths() else None
        raise error("unknown_import", f"an imported file's name ends in {SUFFIX}", place, help)
    if not path.is_file():
        raise error("unknown_import", f"there is no file {path}", place)
    return path
