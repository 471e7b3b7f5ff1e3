"""Compile a library's declarations, each on first use and once.

SQLAlchemy is slow to import, so the modules that use it wait until the disk cache lacks something.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from netrule.errors import NetruleError, Place, error
from netrule.graph.signatures import Signatures
from netrule.graph.tables import tables
from netrule.language import syntax as s
from netrule.language.compiled import (
    Columns,
    CompiledCheck,
    CompiledRelation,
    CompiledRewrite,
    Needs,
    Phase,
    Query,
)
from netrule.language.declared_ops import constant
from netrule.language.library import Library, builtin_library
from netrule.language.outline import Chunk
from netrule.language.packs import phases_of
from netrule.language.parser import parse_declaration, parse_query
from netrule.language.value_types import FUNCTIONS, column_types
from netrule.system.caching import cached
from netrule.text.sql import words


class Compiler:
    def __init__(self, library: Library) -> None:
        self.library = library
        self._done: dict[tuple[str, str], Any] = {}
        self._unfinished: dict[str, Columns] = {}
        self._lock = threading.RLock()

    @property
    def signatures(self) -> Signatures:
        return self.library.signatures

    def keyword(self, name: str) -> str | None:
        return self.library.chunks[name].keyword if name in self.library.chunks else None

    def relation_names(self) -> list[str]:
        return [*tables(), *self.library.names("relation", "rewrite")]

    def relation(self, name: str) -> Columns | None:
        if name in tables():
            return Columns(column_types(name))
        with self._lock:
            if name in self._unfinished:
                return self._unfinished[name]
        return self.compiled_relation(name).columns if self._is_relation(name) else None

    def _is_relation(self, name: str) -> bool:
        return self.keyword(name) in ("relation", "rewrite") and name not in FUNCTIONS

    @cached_property
    def _macros(self) -> dict[str, Chunk]:
        """Each parameter, by the name of the macro that gives its value."""
        macros: dict[str, Chunk] = {}
        for path in self.library.files:
            for name, chunk in self.library.parameters(path).items():
                macro = f"{Path(path).stem}.{name}"
                while macros.setdefault(macro, chunk) is not chunk:
                    macro += "'"
        return macros

    def parameter_of(self, macro: str) -> s.Param:
        declaration = parse_declaration(self._macros[macro])
        assert isinstance(declaration, s.Param)
        return declaration

    def parameter(self, name: str, path: str) -> tuple[str, str] | None:
        if (chunk := self.library.parameters(path).get(name)) is None:
            return None
        macro = next(macro for macro, other in self._macros.items() if other is chunk)
        declaration = self.parameter_of(macro)
        default = "" if declaration.default is None else constant(declaration.default)
        if not isinstance(default, str | int | float):
            place = (declaration.default or declaration).place
            raise error("wrong_type", "a parameter is a text, a number, true or false", place)
        return macro, type(default).__name__

    def compiled_relation(self, name: str) -> CompiledRelation:
        def build() -> CompiledRelation:
            from netrule.language.relations import RelationCompiler

            return RelationCompiler(self, self._unfinished).compile(self._declaration(name))

        return self._once("relation", name, lambda: self._cached(build, "relation", name))

    def rewrite(self, name: str) -> CompiledRewrite:
        def build() -> CompiledRewrite:
            from netrule.language.actions import RewriteCompiler
            from netrule.language.query import QueryBuilder

            return RewriteCompiler(self._declaration(name), QueryBuilder(self)).compile()

        def load() -> CompiledRewrite:
            rule = self._cached(build, "rewrite", name)
            # Signatures are told apart by identity, and the cache holds copies.
            builds = [
                each._replace(signature=each.signature and self.signatures[each.signature.kind])
                for each in rule.builds
            ]
            return rule._replace(builds=builds)

        return self._once("rewrite", name, load)

    def check(self, name: str) -> CompiledCheck:
        def build() -> CompiledCheck:
            from netrule.language.searches import compile_check

            return compile_check(self, self._declaration(name))

        return self._once("check", name, lambda: self._cached(build, "check", name))

    def _declaration(self, name: str) -> Any:
        return self.library.find(name)

    def _cached[T](self, build: Callable[[], T], form: str, name: str) -> T:
        return cached(build, form, name, self.library.digest)

    def _once[T](self, form: str, name: str, build: Callable[[], T]) -> T:
        with self._lock:
            if (form, name) not in self._done:
                try:
                    self._done[form, name] = build()
                except NetruleError as problem:
                    self._done[form, name] = problem
            result: T = self._done[form, name]
        if isinstance(result, NetruleError):
            raise result
        return result

    def pattern(self, text: str) -> tuple[Query, dict[str, str]]:
        """Return `matches` of a pattern that is written as after `match`, with any `where`."""

        def build() -> tuple[Query, dict[str, str]]:
            body = parse_query(text)
            return self.matches(body.clauses, body.place)

        return cached(build, "pattern", text, self.library.digest)

    def matches(
        self,
        clauses: Sequence[s.Node],
        place: Place,
        extra: Iterable[s.Node] = (),
        known: Mapping[str, tuple[Any, str]] | None = None,
    ) -> tuple[Query, dict[str, str]]:
        """Return a query for the clauses, and the type of each column.

        There is a column for each pattern's op, each variable, and each expression of `extra`.
        MODEL_COLUMN comes first, unless the clauses read no table. `known` gives variables
        a value and a type from the start.
        """
        from netrule.language.searches import compile_matches

        return compile_matches(self, clauses, place, extra, known)

    def binding_order(
        self, clauses: Sequence[s.Node], known: Mapping[str, tuple[Any, str]]
    ) -> list[s.Node]:
        """Return clauses in an order that binds each variable before it is used."""
        from netrule.language.query import QueryBuilder

        return QueryBuilder(self, known).add_clauses(clauses)

    def needs_of_sql(self, sql: str) -> Needs:
        """Return the tables and relations that a query names, or that a column is named like."""
        named = words(sql)
        relations = [name for name in self.library.names("relation") if name.lower() in named]
        # SQL can read a column without naming it, as in `FROM blobs` or `to_json(row)`.
        return Needs(tables().keys() & named, relations, shapes="blobs" in named)

    def recursion_group(self, name: str) -> list[CompiledRelation]:
        """Return the relations that `name` depends on and that depend on it."""
        group = [self.compiled_relation(n) for n in self.used_by(name) if name in self.used_by(n)]
        names = {relation.name for relation in group}
        for relation in group:
            for clause in relation.clauses:
                if looped := sorted(clause.needs.negated & names):
                    how = "SQL" if relation.is_sql else '"not", "or" or an aggregate'
                    message = f"{relation.name} uses {looped[0]} through {how}"
                    message += ", but is needed to compute it"
                    raise error("bad_recursion", message, clause.place, "split the relation in two")
        return group

    def used_by(self, name: str) -> list[str]:
        """Return the relations that `name` builds on, however indirectly."""
        found: dict[str, None] = {}
        waiting = [name]
        while waiting:
            for clause in self.compiled_relation(waiting.pop()).clauses:
                waiting += [used for used in clause.needs.relations if used not in found]
                found |= dict.fromkeys(clause.needs.relations)
        return list(found)

    def phases(self, name: str) -> list[Phase]:
        """Return the phases of a pack, or those that run one rule."""
        return phases_of(self, name)

    def import_hint(self, name: str) -> str | None:
        chunk = builtin_library().chunks.get(name)
        if chunk is None or name in self.library.chunks:
            return None
        return f'add "import {Path(chunk.path).stem}" to the file'


@cache
def builtin_compiler() -> Compiler:
    return Compiler(builtin_library())
