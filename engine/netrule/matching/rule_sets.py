"""Turn what a user names, a built-in pack or rule or a file, into rules that are ready to run."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb

from netrule.arguments import PathLike
from netrule.database.database import Database
from netrule.errors import Diagnostic, NetruleError, error, suggest
from netrule.graph.signatures import Signatures
from netrule.language import syntax
from netrule.language.compiled import SQL_TYPES, CompiledRewrite, Needs, Phase, Query
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.language.library import SUFFIX, Library, builtin_paths
from netrule.matching.session import Session
from netrule.system.caching import cached
from netrule.text.sql import identifier


class RuleSet(NamedTuple):
    compiler: Compiler
    phases: Sequence[Phase]

    def names(self, keyword: str | None = None) -> list[str]:
        """Return the rules that it runs, once each: all, or its rewrites or its checks."""
        names = dict.fromkeys(name for phase in self.phases for name in phase.rules)
        return [name for name in names if keyword in (None, self.compiler.keyword(name))]

    def rewrites(self) -> Iterable[CompiledRewrite]:
        return map(self.compiler.rewrite, self.names("rewrite"))


def load_rules(name: PathLike) -> RuleSet:
    """Return a built-in pack or rule, or the rules of a file."""
    builtin = builtin_compiler()
    if isinstance(name, str) and builtin.keyword(name) in ("pack", "rewrite", "check"):
        return RuleSet(builtin, builtin.phases(name))
    path = Path(name)
    if not path.is_file() and path.suffix.lower() != SUFFIX:
        help = suggest(str(name), builtin.library.names("pack", "rewrite", "check"))
        message = f'"{name}" is no built-in pack or rule, and no file'
        raise error("unknown_rules", message, help=help or "see `netrule rules list`")
    return file_rules(compile_file(path))


def with_declared(known: Signatures, compilers: Iterable[Compiler]) -> Signatures:
    """Return `known`, with any signatures that rule files add."""
    declared = [s for c in compilers for s in c.signatures.values() if s is not known.get(s.kind)]
    return Signatures([*known.values(), *declared]) if declared else known


def file_rules(compiler: Compiler) -> RuleSet:
    """Return what a compiled file runs: those of its packs that its other packs do not use.

    Without packs, it repeats its own rewrites and then reports its own checks.
    """
    (file,) = compiler.library.roots
    packs = [compiler.library.find(chunk.name) for chunk in file.of("pack")]
    phases = [phase for pack in packs if isinstance(pack, syntax.Pack) for phase in pack.phases]
    used = {pack.name for phase in phases if phase.verb == "use" for pack in phase.names}
    if names := [chunk.name for chunk in file.of("pack") if chunk.name not in used]:
        return RuleSet(compiler, [phase for name in names for phase in compiler.phases(name)])
    own = (("repeat", file.of("rewrite")), ("report", file.of("check")))
    return RuleSet(
        compiler, [Phase(verb, [c.name for c in chunks]) for verb, chunks in own if chunks]
    )


def compile_file(*paths: Path, with_builtins: bool = False) -> Compiler:
    """Compile rule files, and raise all of their mistakes at once."""
    compiler = Compiler(Library(*paths))
    library = compiler.library
    _ = library.signatures
    try_out = partial(_try_out_all, compiler, with_builtins)
    if library.problems:
        try_out()
    cached(try_out, "tried out", library.digest, with_builtins, duckdb.__version__)
    return compiler


def _try_out_all(compiler: Compiler, with_builtins: bool) -> None:
    library = compiler.library
    own = [
        f for f in library.files.values() if with_builtins or f.path not in builtin_paths().values()
    ]
    declarations = list(library.parsed([chunk for file in own for chunk in file.chunks]))
    # DuckDB binds each query against empty tables, with "" for parameters that have no default.
    required = {
        d.name: ""
        for f in library.files.values()
        for d in library.parsed(f.of("param"))
        if isinstance(d, syntax.Param) and d.default is None
    }
    session = Session(Database([], locked=True), compiler, required, dry=True)
    problems: list[Diagnostic] = list(library.problems)
    for declaration in declarations:
        try:
            # One whose name is taken has been reported, and cannot be looked up.
            if (
                isinstance(declaration, syntax.Param)
                or library.find(declaration.name) is declaration
            ):
                _try_out(session, declaration)
        except NetruleError as problem:
            problems += problem.diagnostics
    if problems:
        places = {
            d: (d.place.path, d.place.line, d.place.column) if d.place else ("", 0, 0)
            for d in problems
        }
        raise NetruleError(*sorted(places, key=places.__getitem__))


def _try_out(session: Session, declaration: syntax.Declaration) -> None:
    compiler, name = session.compiler, declaration.name
    match declaration:
        case syntax.Param():
            compiler.parameter(name, declaration.place.path)
        case syntax.Pack():
            compiler.phases(name)
        case syntax.Relation():
            relation = compiler.compiled_relation(name)
            for clause in relation.clauses:
                session.provide(clause.needs)
            session.provide(Needs(relations=[name]))
            if given := relation.columns.given:
                # DuckDB binds a macro only where it is used.
                types = (SQL_TYPES.get(relation.columns.types[column]) for column in given)
                nulls = ", ".join(f"NULL::{type}" if type else "NULL" for type in types)
                call = f"FROM {identifier(name)}({nulls})"
                session.bind(Query(call, Needs(), relation.clauses[0].place))
            elif not relation.is_sql:
                for clause in relation.clauses:
                    session.bind(clause)
        case syntax.Rewrite():
            session.bind(compiler.rewrite(name).query)
        case syntax.Check():
            session.bind(compiler.check(name).query)
