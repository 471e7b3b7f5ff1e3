"""What rule files declare."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netrule.arguments import PathLike
from netrule.errors import Place
from netrule.language import syntax
from netrule.language.compiled import Query
from netrule.language.compiler import Compiler
from netrule.language.parser import parse_declaration
from netrule.querying.choosing import compiler_for

_ORDER = ("pack", "rewrite", "check", "relation", "signature")


class Entry(NamedTuple):
    keyword: str
    name: str
    form: str
    """The name, with a relation's columns, a check's severity or a rewrite's `inexact`."""
    parameters: Sequence[str]
    """Those that it uses, itself or through others, as `name=default` or as `name`."""
    doc: str
    place: Place

    @property
    def summary(self) -> str:
        """The first sentence of its comment."""
        return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(self.doc.split()), maxsplit=1)[0]


def list_rules(*files: PathLike) -> list[Entry]:
    """Return the declarations of rule files, or without any the built-in ones, packs first."""
    compiler = compiler_for(files)
    roots = {root.path.resolve(): root for root in compiler.library.roots}.values()
    chunks = [chunk for keyword in _ORDER for root in roots for chunk in root.of(keyword)]
    return [_entry(compiler, chunk.keyword, parse_declaration(chunk)) for chunk in chunks]


def queries_of(compiler: Compiler, names: Iterable[str]) -> dict[str, Sequence[Query]]:
    """Return the queries of rules, packs and relations, then those of the relations they use."""
    found: dict[str, Sequence[Query]] = {}
    waiting = list(names)
    for name in waiting:
        keyword = compiler.keyword(name)
        if keyword == "pack":
            waiting += [rule for phase in compiler.phases(name) for rule in phase.rules]
        elif keyword and name not in found:
            if keyword == "relation":
                found[name] = compiler.compiled_relation(name).clauses
            else:
                rule = compiler.check(name) if keyword == "check" else compiler.rewrite(name)
                found[name] = [rule.query]
            waiting += [used for query in found[name] for used in query.needs.relations]
    return found


def _entry(compiler: Compiler, keyword: str, declaration: syntax.Declaration) -> Entry:
    name = form = declaration.name
    match declaration:
        case syntax.Relation(columns=columns):
            form += f"({', '.join('given ' * column.given + column.name for column in columns)})"
        case syntax.Check(severity=severity):
            form += f" {severity.name}"
        case syntax.Rewrite(inexact=True):
            form += " inexact"
    queries = (query for used in queries_of(compiler, [name]).values() for query in used)
    macros = {macro for query in queries for macro in query.needs.parameters}
    used = (compiler.parameter_of(macro) for macro in sorted(macros))
    parameters = [p.name + (f"={p.default.source}" if p.default else "") for p in used]
    return Entry(keyword, name, form, parameters, declaration.doc, declaration.place)
