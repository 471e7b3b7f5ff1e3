"""Compile a library's declarations, each on first use and once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from netrule.database import sql_text
from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.graph.signatures import Signatures
from netrule.graph.tables import ENTITY_TABLES, SHAPE_COLUMNS, tables
from netrule.language import syntax as s
from netrule.language.actions import RewriteCompiler
from netrule.language.compiled import (
    SQL_TYPES,
    Columns,
    CompiledCheck,
    CompiledRelation,
    CompiledRewrite,
    Needs,
    Phase,
    Query,
    given_name,
)
from netrule.language.declared_ops import constant
from netrule.language.functions import FUNCTIONS, describe
from netrule.language.library import Library, builtin_library
from netrule.language.parser import parse_declaration
from netrule.language.query import QueryBuilder, column_types
from netrule.language.scope import Value, model_of, named, render
from netrule.resources import RULES

SEVERITIES = ("error", "warning", "note")
MAX_LAYERS = 40
"""How deep relations, or packs, may build on each other."""
MAX_PHASES = 1000
MODEL_COLUMN = "the model"
_VERB_TAKES = {
    "repeat": ("rewrite",),
    "once": ("rewrite",),
    "use": ("pack",),
    "refuse": ("check",),
    "report": ("check", "rewrite"),
}
_T = TypeVar("_T")


class Compiler:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.parameters: dict[str, s.Param] = {}
        """The parameters that compiled rules use, by their macro's name."""
        self._done: dict[tuple[str, str], Any] = {}
        self._unfinished: dict[str, Columns] = {}
        self._layers: dict[str, int] = {}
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

    def parameter(self, name: str, path: str) -> tuple[str, str] | None:
        if (chunk := self.library.parameters(path).get(name)) is None:
            return None
        declaration = parse_declaration(chunk)
        assert isinstance(declaration, s.Param)
        macro = f"{Path(path).stem}.{name}"
        while self.parameters.setdefault(macro, declaration) is not declaration:
            macro += "'"
        default = "" if declaration.default is None else constant(declaration.default)
        if not isinstance(default, str | int | float):
            place = (declaration.default or declaration).place
            raise error("wrong_type", "a parameter is a text, a number, true or false", place)
        return macro, type(default).__name__

    def compiled_relation(self, name: str) -> CompiledRelation:
        return self._once("relation", name, self._layered_relation)

    def rewrite(self, name: str) -> CompiledRewrite:
        return self._once(
            "rewrite", name, lambda rule: RewriteCompiler(rule, QueryBuilder(self)).compile()
        )

    def check(self, name: str) -> CompiledCheck:
        return self._once("check", name, self._check)

    def _once(self, form: str, name: str, build: Callable[[Any], _T]) -> _T:
        with self._lock:
            if (form, name) not in self._done:
                try:
                    self._done[form, name] = build(self.library.find(name))
                except NetruleError as problem:
                    self._done[form, name] = problem
            result: _T = self._done[form, name]
        if isinstance(result, NetruleError):
            raise result
        return result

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
        builder = QueryBuilder(self, known)
        builder.add_clauses(clauses)
        values = {
            pattern.label.name if pattern.label else f"op {number}": builder.pattern_ops[pattern]
            for number, pattern in enumerate(clauses, 1)
            if isinstance(pattern, s.Op)
        }
        values |= builder.scope.variables
        values |= {node.source: builder.value(node) for node in extra}
        selected = [value.sql.label(named(name)) for name, value in values.items()]
        if (model := builder.scope.model()) is not None:
            selected.insert(0, model.label(named(MODEL_COLUMN)))
        sql = render(builder.scope.select(*selected or [sa.true()]).distinct()) + "\nORDER BY ALL"
        return Query(sql, builder.needs, place), {
            name: value.type for name, value in values.items()
        }

    def _check(self, check: s.Check) -> CompiledCheck:
        builder = QueryBuilder(self)
        problems: list[Diagnostic] = []
        if check.severity.name not in SEVERITIES:
            help = suggest(check.severity.name, SEVERITIES)
            message = f"the severity is one of {', '.join(SEVERITIES)}"
            problems.append(Diagnostic("unknown_name", message, check.severity.place, help))
        nothing = s.Literal(check.place, None)
        parts = {"subject": check.subject, "message": check.message, "help": check.help or nothing}
        values: dict[str, Value] = {}
        try:
            builder.add_clauses(check.body.clauses)
        except NetruleError as problem:
            problems += problem.diagnostics
        for name, node in parts.items():
            try:
                values[name] = builder.value(node)
            except NetruleError as problem:
                problems += problem.diagnostics
        if not problems and values["subject"].type not in ENTITY_TABLES:
            message = "a finding is about an op, a blob, a port, a net or a model, not "
            message += describe(values["subject"].type)
            problems.append(Diagnostic("wrong_type", message, check.subject.place))
        if problems:
            raise NetruleError(*problems)
        selected = [value.sql.label(name) for name, value in values.items()]
        sql = render(builder.scope.select(*selected).distinct()) + "\nORDER BY ALL"
        return CompiledCheck(check, Query(sql, builder.needs, check.place), values["subject"].type)

    # Relations

    def _layered_relation(self, relation: s.Relation | s.Rewrite) -> CompiledRelation:
        message = f"relations may build on each other at most {MAX_LAYERS} deep"
        if len(self._unfinished) >= MAX_LAYERS:
            raise error("too_deep", message, relation.place)
        if isinstance(relation, s.Rewrite):
            relation = self._as_relation(relation)
            types = {column.name: "any" for column in relation.columns}
        else:
            types = {column.name: _declared_type(column) for column in relation.columns}
        compiled = self._relation(relation, types)
        used = (name for clause in compiled.clauses for name in clause.needs.relations)
        self._layers[relation.name] = 1 + max((self._layers.get(n, 0) for n in used), default=0)
        if self._layers[relation.name] > MAX_LAYERS:
            raise error("too_deep", message, relation.place)
        return compiled

    def _as_relation(self, rule: s.Rewrite) -> s.Relation:
        """Return a rewrite's matches, with a column for each label and variable."""
        terms: list[s.Node] = []
        for clause in rule.body.clauses:
            if isinstance(clause, s.Assignment):
                terms.append(clause.target)
            elif isinstance(clause, s.Op | s.Call):
                terms += clause.children()
        terms = [term.value if isinstance(term, s.Keyword) else term for term in terms]
        kinds = {kind for op in rule.body.clauses if isinstance(op, s.Op) for kind in op.kinds}
        others = {"_", *self.library.parameters(rule.place.path)}
        columns = {
            term.name: s.RelationColumn(term.place, term.name, False, None)
            for term in sorted(terms, key=lambda term: (term.place.line, term.place.column))
            if isinstance(term, s.Variable) and term not in kinds and term.name not in others
        }
        return s.Relation(rule.place, rule.name, rule.doc, [*columns.values()], [rule.body], None)

    def _relation(self, relation: s.Relation, types: dict[str, str]) -> CompiledRelation:
        if len(types) < len(relation.columns):
            raise error("duplicate_name", "two columns have one name", relation.place)
        given = [column.name for column in relation.columns if column.given]
        if relation.sql:
            query = self._sql_body(relation, relation.sql, given)
            return CompiledRelation(relation.name, Columns(types, given), [query], is_sql=True)
        # Inside its own recursion, a relation is a plain table that holds its given columns.
        self._unfinished[relation.name] = Columns(types)
        clauses: list[Query] = []
        problems: list[Diagnostic] = []
        try:
            for body in sorted(relation.bodies, key=self._is_recursive):
                try:
                    clauses.append(self._body(relation, body, types, given))
                except NetruleError as problem:
                    problems += problem.diagnostics
        finally:
            del self._unfinished[relation.name]
        if problems:
            raise NetruleError(*problems)
        return CompiledRelation(relation.name, Columns(types, given), clauses, is_sql=False)

    def _is_recursive(self, body: s.Body) -> bool:
        return any(
            isinstance(node, s.Call) and node.name in self._unfinished for node in body.walk()
        )

    def _body(
        self, relation: s.Relation, body: s.Body, types: dict[str, str], given: list[str]
    ) -> Query:
        builder = QueryBuilder(self)
        builder.scope.owner = relation.name if given else ""
        for name in given:
            builder.scope.variables[name] = Value(sa.literal_column(given_name(name)), types[name])
        ids = [(value.sql, value.type) for value in builder.scope.variables.values()]
        builder.scope.given_model = model_of(ids)
        builder.add_clauses(body.clauses)
        if _never_ends(relation, body):
            help = 'add a bound, as in "where n < 100"'
            raise error("bad_recursion", "this makes new values without end", body.place, help)
        for atom in body.walk():
            if isinstance(atom, s.Call) and atom.name == relation.name:
                terms = dict(zip(types, atom.arguments, strict=False)) | {
                    k.name: k.value for k in atom.keywords
                }
                if any(name not in terms or terms[name].source != name for name in given):
                    message = "a recursive use passes each given column on unchanged"
                    raise error("bad_recursion", message, atom.place)
        selected = []
        for column in relation.columns:
            value = builder.scope.variables.get(column.name)
            if value is None:
                help = (
                    suggest(column.name, builder.scope.names())
                    or f'write "{column.name} = none" if it has no value'
                )
                raise error(
                    "unbound_variable",
                    f'this match does not bind "{column.name}"',
                    body.place,
                    help,
                )
            if types[column.name] == "any":
                types[column.name] = value.type
            type = types[column.name]
            if value.type != "any" and describe(value.type) != describe(type):
                message = (
                    f'"{column.name}" is {describe(value.type)} here, but must be {describe(type)}'
                )
                raise error("wrong_type", message, body.place)
            if (type, value.type) == ("int", "float"):
                help = f'declare it as "{column.name}: float"'
                raise error(
                    "wrong_type",
                    f'"{column.name}" is a float here, but not in the first match',
                    body.place,
                    help,
                )
            typed = (
                sa.Grouping(value.sql).op("::")(sa.literal_column(SQL_TYPES[type]))
                if type in SQL_TYPES
                else value.sql
            )
            selected.append(typed.label(named(column.name)))
        return Query(render(builder.scope.select(*selected)), builder.needs, body.place)

    def _sql_body(self, relation: s.Relation, sql: s.Literal, given: list[str]) -> Query:
        needs = Needs()

        def expand(name: str) -> str:
            if name in given:
                return given_name(name)
            if parameter := self.parameter(name, sql.place.path):
                needs.parameters.add(parameter[0])
                return f"{sql_text.identifier(parameter[0])}()"
            help = suggest(name, [*given, *self.library.parameters(sql.place.path)])
            raise error(
                "unbound_variable", f"${name} is no given column or parameter", sql.place, help
            )

        text = sql_text.with_parameters(sql.value, expand)
        own = {relation.name, *(column.name for column in relation.columns)}
        found = self.needs_of_sql(text)
        needs = replace(
            found,
            parameters=needs.parameters,
            relations=[r for r in found.relations if r not in own],
        )
        if Path(sql.place.path).parent != RULES:
            ids = (_declared_type(column) for column in relation.columns if not column.given)
            needs.verified_ids = {type for type in ids if type in ENTITY_TABLES}
            needs.tables |= {ENTITY_TABLES[type] for type in needs.verified_ids}
        return Query(text, replace(needs, negated=set(needs.relations)), sql.place)

    def needs_of_sql(self, sql: str) -> Needs:
        """Return the tables and relations that a query names, or that a column is named like."""
        words = sql_text.words(sql)
        relations = [name for name in self.library.names("relation") if name.lower() in words]
        shapes = "blobs" in words and not words.isdisjoint({"*", "columns", *SHAPE_COLUMNS})
        return Needs(words & tables().keys(), relations, shapes=shapes)

    def recursion_group(self, name: str) -> list[CompiledRelation]:
        """Return the relations that `name` depends on and that depend on it."""
        group = [self.compiled_relation(n) for n in self._used_by(name) if name in self._used_by(n)]
        names = {relation.name for relation in group}
        for relation in group:
            for clause in relation.clauses:
                if looped := sorted(clause.needs.negated & names):
                    how = "SQL" if relation.is_sql else '"not", "or" or an aggregate'
                    message = f"{relation.name} uses {looped[0]} through {how}"
                    message += ", but is needed to compute it"
                    raise error("bad_recursion", message, clause.place, "split the relation in two")
        return group

    def _used_by(self, name: str) -> list[str]:
        found: dict[str, None] = {}
        waiting = [name]
        while waiting:
            for clause in self.compiled_relation(waiting.pop()).clauses:
                waiting += [used for used in clause.needs.relations if used not in found]
                found |= dict.fromkeys(clause.needs.relations)
        return list(found)

    # Packs

    def phases(self, name: str, within: tuple[str, ...] = ()) -> list[Phase]:
        """Return the phases of a pack, or those that run one rule."""
        declaration = self.library.find(name)
        if not isinstance(declaration, s.Pack):
            return [Phase("report" if isinstance(declaration, s.Check) else "repeat", [name])]
        phases: list[Phase] = []
        problems: list[Diagnostic] = []
        for phase in declaration.phases:
            takes = _VERB_TAKES[phase.verb]
            for rule in phase.names:
                if self.keyword(rule.name) not in takes:
                    help = self.import_hint(rule.name) or suggest(
                        rule.name, self.library.names(*takes)
                    )
                    message = f'"{phase.verb}" takes a {" or a ".join(takes)}, and '
                    other = self.keyword(rule.name)
                    message += (
                        f"{rule.name} is a {other}" if other else f'none is called "{rule.name}"'
                    )
                    problems.append(Diagnostic("unknown_name", message, rule.place, help))
                elif rule.name in (name, *within):
                    problems.append(
                        Diagnostic("bad_recursion", "a pack cannot use itself", rule.place)
                    )
                elif phase.verb == "use":
                    if len(within) >= MAX_LAYERS or len(phases) > MAX_PHASES:
                        message = (
                            f"packs nest at most {MAX_LAYERS} deep, with {MAX_PHASES:,} phases"
                        )
                        raise error("too_large", message, rule.place)
                    phases += self.phases(rule.name, (name, *within))
            if phase.verb != "use":
                phases.append(Phase(phase.verb, [rule.name for rule in phase.names]))
        if problems:
            raise NetruleError(*problems)
        return phases

    def import_hint(self, name: str) -> str | None:
        chunk = builtin_library().chunks.get(name)
        if chunk is None or name in self.library.chunks:
            return None
        return f'add "import {Path(chunk.path).stem}" to the file'


@cache
def builtin_compiler() -> Compiler:
    return Compiler(builtin_library())


def _never_ends(relation: s.Relation, body: s.Body) -> bool:
    """Whether a body only adds to or multiplies the relation's own values."""
    own = [c for c in body.clauses if isinstance(c, s.Call) and c.name == relation.name]
    steps = [clause.value for clause in body.clauses if isinstance(clause, s.Assignment)]
    parts = [node for step in steps for node in step.walk()]
    operators = {node.operator for node in parts if isinstance(node, s.Operation)}
    is_plain = not any(isinstance(node, s.Call | s.Attribute | s.Aggregate) for node in parts)
    only_steps = len(own) == 1 and len(steps) + 1 == len(body.clauses)
    return only_steps and is_plain and "+" in operators and operators <= {"+", "*"}


def _declared_type(column: s.RelationColumn) -> str:
    if column.type is None:
        return column.name if column.name in ENTITY_TABLES else "any"
    name = column.type.name
    type = name if name in SQL_TYPES else f"{name.removesuffix('s')}[]"
    if type not in SQL_TYPES or not (name in SQL_TYPES or name.endswith("s")):
        plain = [known for known in SQL_TYPES if "[" not in known]
        help = (
            suggest(name, plain) or f"the types are {', '.join(plain)}, and their plurals for lists"
        )
        raise error("unknown_name", f'"{name}" is not a type', column.type.place, help)
    return type
