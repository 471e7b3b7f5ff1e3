"""Compile a relation, or a rewrite that is used as one."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from netrule.errors import Diagnostic, NetruleError, error, suggest
from netrule.graph.tables import ENTITY_TABLES, SHAPE_COLUMNS
from netrule.language import syntax as s
from netrule.language.compiled import (
    MAX_LAYERS,
    SQL_TYPES,
    Columns,
    CompiledRelation,
    Needs,
    Query,
    given_name,
)
from netrule.language.query import QueryBuilder
from netrule.language.scope import Value, model_of, named
from netrule.language.signs import shared_ends
from netrule.language.value_types import describe
from netrule.resources import RULES
from netrule.text.sql import identifier, sources, with_parameters, words

if TYPE_CHECKING:
    from netrule.language.compiler import Compiler


class RelationCompiler:
    """`unfinished` holds the columns of the relations that are being compiled."""

    def __init__(self, compiler: Compiler, unfinished: dict[str, Columns]) -> None:
        self._compiler, self._unfinished = compiler, unfinished

    def compile(self, relation: s.Relation | s.Rewrite) -> CompiledRelation:
        message = f"relations may build on each other at most {MAX_LAYERS} deep"
        if len(self._unfinished) >= MAX_LAYERS:
            raise error("too_deep", message, relation.place)
        if isinstance(relation, s.Rewrite):
            relation = self._as_relation(relation)
            types = {column.name: "any" for column in relation.columns}
        else:
            types = {column.name: _declared_type(column) for column in relation.columns}
        compiled = self._relation(relation, types)
        used = {name for clause in compiled.clauses for name in clause.needs.relations}
        # Those that SQL names are not compiled yet, and may name this one in turn.
        self._unfinished[relation.name] = compiled.columns
        try:
            others = sorted(used - self._unfinished.keys())
            below = [self._compiler.compiled_relation(name) for name in others]
        finally:
            del self._unfinished[relation.name]
        layers = 1 + max((each.layers for each in below), default=0)
        if layers > MAX_LAYERS:
            raise error("too_deep", message, relation.place)
        return compiled._replace(layers=layers)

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
        others = {"_", *self._compiler.library.parameters(rule.place.path)}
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
            if problems:
                raise NetruleError(*problems)
            ends = shared_ends(relation, self._compiler.signatures, self._compiler.relation)
        finally:
            del self._unfinished[relation.name]
        return CompiledRelation(relation.name, Columns(types, given, ends), clauses, is_sql=False)

    def _is_recursive(self, body: s.Body) -> bool:
        return any(
            isinstance(node, s.Call) and node.name in self._unfinished for node in body.walk()
        )

    def _body(
        self, relation: s.Relation, body: s.Body, types: dict[str, str], given: list[str]
    ) -> Query:
        builder = QueryBuilder(self._compiler)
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
        return builder.query(selected, body.place, ordered=False)

    def _sql_body(self, relation: s.Relation, sql: s.Literal, given: list[str]) -> Query:
        needs = Needs()

        def expand(name: str) -> str:
            if name in given:
                return given_name(name)
            if parameter := self._compiler.parameter(name, sql.place.path):
                needs.parameters.add(parameter[0])
                return f"{identifier(parameter[0])}()"
            help = suggest(name, [*given, *self._compiler.library.parameters(sql.place.path)])
            raise error(
                "unbound_variable", f"${name} is no given column or parameter", sql.place, help
            )

        text = with_parameters(sql.value, expand)
        found = self._compiler.needs_of_sql(text)
        namesakes = {column.name for column in relation.columns} & {*found.relations}
        own = {relation.name, *(name for name in namesakes if name.lower() not in sources(text))}
        needs = replace(
            found,
            parameters=needs.parameters,
            relations=[r for r in found.relations if r not in own],
        )
        if Path(sql.place.path).parent == RULES:
            # The tests show that built-in SQL names the columns that it reads.
            needs.named = words(text)
            needs.shapes &= not needs.named.isdisjoint({"*", "columns", *SHAPE_COLUMNS})
        else:
            ids = (_declared_type(column) for column in relation.columns if not column.given)
            needs.verified_ids = {type for type in ids if type in ENTITY_TABLES}
            needs.tables |= {ENTITY_TABLES[type] for type in needs.verified_ids}
        return Query(text, replace(needs, negated=set(needs.relations)), sql.place)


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
