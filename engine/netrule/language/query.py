"""Compile the clauses of `match` and `where` to SQLAlchemy Core."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.graph.tables import ENTITY_TABLES, SHAPE_COLUMNS, tables
from netrule.language import functions, patterns, vocabularies
from netrule.language import syntax as s
from netrule.language.compiled import Query
from netrule.language.expressions import MISTAKEN, SIZE_LISTS, ExpressionBuilder, Names, Unbound
from netrule.language.kinds import resolve_kind
from netrule.language.scope import (
    Source,
    Value,
    constant,
    macro,
    model_of,
    named,
    render,
    subscript,
)
from netrule.language.signs import signs_of
from netrule.text.sql import words

MAX_CLAUSES = 100


class QueryBuilder(ExpressionBuilder):
    """Builds one statement. `scope` is the SELECT that clauses are being added to."""

    def __init__(self, names: Names, known: Mapping[str, tuple[Any, str]] | None = None) -> None:
        super().__init__(names)
        self.pattern_ops: dict[s.Op, Value] = {}
        for name, (value, type) in (known or {}).items():
            self.scope.variables[name] = Value(constant(value), type, optional=value is None)

    def add_clauses(self, clauses: Sequence[s.Node]) -> list[s.Node]:
        """Add clauses, whatever their order. Return them in an order that binds before it uses."""
        if len(clauses) > MAX_CLAUSES:
            message = f"a match may have at most {MAX_CLAUSES} clauses"
            for clause in clauses:
                self._bind_blindly(clause)
            raise error("too_large", message, clauses[MAX_CLAUSES].place)
        waiting = sorted(clauses, key=lambda c: (not self._binds(c), isinstance(c, s.Assignment)))
        added: list[s.Node] = []
        problems: list[Diagnostic] = []
        while waiting:
            unbound: list[Diagnostic] = []
            for clause in list(waiting):
                try:
                    self._add_clause(clause)
                    added.append(clause)
                except Unbound as problem:
                    unbound += problem.diagnostics
                    continue
                except NetruleError as problem:
                    problems += problem.diagnostics
                    self._bind_blindly(clause)
                waiting.remove(clause)
                if unbound:
                    break
            else:
                problems += self._causes(unbound, waiting)
                break
        if problems:
            raise NetruleError(*problems)
        self._note_signs(clauses)
        return added

    def query(self, selected: Sequence[Any], place: Place, ordered: bool = True) -> Query:
        """Return the finished query. If `ordered`, its rows are distinct and sorted."""
        statement = self.scope.select(*selected)
        sql = render(statement.distinct()) + "\nORDER BY ALL" if ordered else render(statement)
        return Query(sql, replace(self.needs, named=words(sql)), place)

    def _note_signs(self, clauses: Sequence[s.Node]) -> None:
        self.scope.signs.include(signs_of(clauses, self.names.signatures, self.names.relation))
        for clause in clauses:
            match clause:
                case s.Operation(
                    operator="!=", operands=[s.Variable(name=name), s.Literal(value=None)]
                ):
                    if (value := self.scope.find(name)) and value.signs:
                        self.scope.signs.include(value.signs)

    def _causes(self, unbound: list[Diagnostic], waiting: Sequence[s.Node]) -> list[Diagnostic]:
        """Leave out the variables that are unbound only because their own clause is stuck."""
        stuck = [v for clause in waiting if self._binds(clause) for v in _targets(clause)]
        names = {variable.name for variable in stuck}
        for variable in stuck:
            if not self.scope.find(variable.name):
                self.scope.variables[variable.name] = MISTAKEN
        return [d for d in unbound if d.place and s.Node(d.place).source not in names] or unbound

    def _bind_blindly(self, clause: s.Node) -> None:
        """Bind the variables of a clause with a mistake, so that it causes no further ones."""
        for node in clause.walk():
            if isinstance(node, s.Variable) and not self.scope.find(node.name):
                self.scope.variables[node.name] = MISTAKEN

    def _add_clause(self, clause: s.Node) -> None:
        if isinstance(clause, s.Op):
            self._add_op(clause)
        elif isinstance(clause, s.Call) and self._is_atom(clause):
            self._add_atom(clause)
        elif isinstance(clause, s.Assignment):
            self._bind(clause.target, self.value(clause.value))
        else:
            self.scope.conditions.append(self.condition(clause))

    def _bind(self, variable: s.Variable, value: Value) -> None:
        if variable.name == "_":
            return
        if known := self._find(variable):
            functions.check_comparable(known, value, variable.place)
            if known.type.removesuffix("[]") in ENTITY_TABLES or known.optional or value.optional:
                self.scope.equate(known, value)
            else:
                self.scope.conditions.append(functions.compare(operator.eq, known, value))
            if variable.name in self.scope.variables:
                self.scope.variables[variable.name] = _better(known, value)
        else:
            self.scope.variables[variable.name] = value

    def _add_atom(self, atom: s.Call) -> None:
        columns = self.names.relation(atom.name)
        assert columns is not None
        if len(atom.arguments) > len(columns.types):
            message = f"{atom.name} has {len(columns.types)} columns: {', '.join(columns.types)}"
            raise error("wrong_arity", message, atom.place)
        terms = dict(zip(columns.types, atom.arguments, strict=False))
        for keyword in atom.keywords:
            if keyword.name in terms:
                raise error("duplicate_name", f'"{keyword.name}" is given twice', keyword.place)
            if keyword.name not in columns.types:
                message = f'{atom.name} has no column "{keyword.name}"'
                help: str | None = suggest(keyword.name, columns.types)
                raise error("unknown_name", message, keyword.place, help)
            terms[keyword.name] = keyword.value
        if missing := [name for name in columns.given if name not in terms]:
            raise error("unbound_variable", f'{atom.name} must be given "{missing[0]}"', atom.place)
        for term in terms.values():
            if isinstance(term, s.Variable) and (term.const or term.rest):
                help = "columns that you leave out match anything"
                raise error(
                    "syntax", 'only an op\'s input takes "const" or "..."', term.place, help
                )
        values = {
            name: self.value(term)
            for name, term in terms.items()
            if name in columns.given or not isinstance(term, s.Variable)
        }

        alias = self.scope.alias(atom.name)
        if atom.name in tables():
            table = self._table(atom.name).alias(alias)
            self.needs.shapes |= atom.name == "blobs" and not SHAPE_COLUMNS.isdisjoint(terms)
        else:
            self.needs.relations.append(atom.name)
            if self.scope.outer:
                self.needs.negated.add(atom.name)
            self.scope.signs.rows.add(atom.name)
            plain: list[Any] = [sa.column(named(name)) for name in columns.types]
            if columns.given:
                call = macro(atom.name, *(values[name].sql for name in columns.given))
                table = call.table_valued(*plain, name=alias, joins_implicitly=True)
            else:
                table = sa.table(named(atom.name), *plain).alias(alias)
        model = model_of([(table.c[n], t) for n, t in columns.types.items()])
        source = self.scope.add(table, model, is_call=bool(columns.given))
        for name, term in terms.items():
            type = columns.types[name]
            row = table if ENTITY_TABLES.get(name) == atom.name else None
            is_derived = atom.name not in tables() and type in ("int[]", "str[]")
            may_hold_none = is_derived or name in SIZE_LISTS
            texts = vocabularies.of_column(atom.name, name)
            value = vocabularies.StoredValue(
                table.c[name], type, source, row, shape=may_hold_none, vocabulary=texts
            )
            if name not in values:
                assert isinstance(term, s.Variable)
                self._bind(term, replace(value, optional=term.optional))
                continue
            functions.check_comparable(value, values[name], term.place)
            if name in columns.given:
                self.scope.connect(values[name], value)
            else:
                self.scope.conditions.append(self._equals(value, term, values[name]))

    def _add_op(self, pattern: s.Op) -> None:
        if pattern.like:
            raise error("syntax", '"**" belongs in "into"', pattern.like.place)
        kinds = [resolve_kind(name, self.names.signatures) for name in pattern.kinds]
        signatures = [kind.signature for kind in kinds if kind.signature]
        inputs = None if pattern.inputs is None else patterns.blob_variables(pattern.inputs)
        patterns.check_arity(pattern, kinds, inputs)
        label = pattern.label.name if pattern.label else (kinds[0].name.lower() if kinds else "op")
        unknown = [
            k
            for k in pattern.keywords
            if isinstance(k.value, s.Variable) and not self._find(k.value)
        ]
        wanted = {k: self.value(k.value) for k in pattern.keywords if k not in unknown}

        table = self._table("ops")
        can_swap = len(inputs or ()) == 2 and not any(v.rest or v.optional for v in inputs or ())
        if can_swap and any(signature.commutative for signature in signatures):
            table = patterns.either_way(table)
        row = table.alias(self.scope.alias(label))
        source = self.scope.add(row, row.c.model)
        op = self.pattern_ops[pattern] = Value(row.c.op, "op", source, row, signatures)
        if kinds:
            self.scope.conditions.append(sa.or_(*(patterns.has_kind(row, kind) for kind in kinds)))
        if pattern.label:
            self._bind(pattern.label, op)
        if inputs is not None:
            self._bind_blobs(inputs, row, source, "inputs")
        self._bind_blobs(pattern.outputs, row, source, "outputs")
        for keyword in pattern.keywords:
            value = self.attribute(
                op, keyword.name, replace(keyword.place, width=len(keyword.name))
            )
            if isinstance(keyword.value, s.Variable) and keyword in unknown:
                self._bind(keyword.value, value)
            else:
                functions.check_comparable(value, wanted[keyword], keyword.place)
                self.scope.conditions.append(self._equals(value, keyword.value, wanted[keyword]))

    def _bind_blobs(
        self, variables: Sequence[s.Variable], row: Any, source: Source, side: str
    ) -> None:
        blobs, count = row.c[side], sa.func.len(row.c[side])
        fewest = sum(not (variable.optional or variable.rest) for variable in variables)
        conditions = self.scope.conditions
        if fewest:
            conditions.append(count >= constant(fewest))
        # An op may have more outputs than its pattern names; the rewriter guards those.
        if side == "inputs" and not any(variable.rest for variable in variables):
            conditions.append(count <= constant(len(variables)))
        for number, variable in enumerate(variables, 1):
            if variable.const and side == "outputs":
                raise error("syntax", "an output cannot be const", variable.place)
            bounds = (number, -1) if variable.rest else (number,)
            if variable.const:
                flag = subscript(row.c.constant_inputs, *bounds)
                flag = sa.func.list_bool_and(flag) if variable.rest else flag
                conditions.append(sa.func.coalesce(flag, sa.true()))
            type = "blob[]" if variable.rest else "blob"
            value = Value(subscript(blobs, *bounds), type, source)
            self._bind(variable, replace(value, const=variable.const, optional=variable.optional))

    def _equals(self, left: Value, node: s.Node, right: Value) -> Any:
        if isinstance(node, s.Literal) and node.value is None:
            return left.sql.is_(None)
        vocabularies.check_texts(node, left, self.names.signatures)
        return functions.compare(operator.eq, left, right)


def _targets(clause: s.Node) -> list[s.Variable]:
    """Return the variables that a clause would bind."""
    if isinstance(clause, s.Assignment):
        return [clause.target]
    return [n for n in clause.children() if isinstance(n, s.Variable)]


def _better(known: Value, new: Value) -> Value:
    """Return the more informative of two values that a clause has made equal."""
    best = new if new.row is not None and (known.row is None or new.signatures) else known
    return replace(best, const=known.const or new.const, optional=known.optional and new.optional)
