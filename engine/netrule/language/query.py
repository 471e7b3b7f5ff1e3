"""Compile clauses and expressions to SQLAlchemy Core."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import sqlalchemy as sa

from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.graph.signatures import Signatures
from netrule.graph.tables import ENTITY_TABLES, SHAPE_COLUMNS, tables
from netrule.language import functions, patterns, tensor_functions
from netrule.language import syntax as s
from netrule.language.compiled import Columns, Needs
from netrule.language.kinds import argument_hint, resolve_kind
from netrule.language.scope import Scope, Source, Value, constant, macro, model_of, named, subscript

MAX_CLAUSES = 100
MAX_NESTING = 8
MAX_TERMS = 5000

_PLAIN_TYPES = {"BIGINT": "int", "DOUBLE": "float", "VARCHAR": "str", "BOOLEAN": "bool"}
_SETTINGS_COLUMNS = {
    "bool": ("i", "bool"),
    "int": ("i", "int"),
    "float": ("f", "float"),
    "number": ("f", "float"),
    "str": ("s", "str"),
    "dtype": ("s", "str"),
    "ints": ("ints", "int[]"),
    "floats": ("floats", "float[]"),
    "strs": ("strings", "str[]"),
}
_SIZE_LISTS = ("shape", "dims", "as_shape", "as_dims")
_MISTAKEN = Value(constant(None), "any")


class Names(Protocol):
    """The names that a rule can use, besides its own variables."""

    @property
    def signatures(self) -> Signatures: ...

    def relation(self, name: str) -> Columns | None: ...

    def relation_names(self) -> list[str]: ...

    def import_hint(self, name: str) -> str | None:
        """Say which built-in file declares a name, if that is not imported."""

    def parameter(self, name: str, path: str) -> tuple[str, str] | None:
        """Return the macro and the type of a parameter of the file at `path`."""


class Unbound(NetruleError):
    """A variable that no clause has bound so far."""


def column_types(table: str) -> dict[str, str]:
    result = {}
    for name, column in tables()[table].columns.items():
        element = column.type.removesuffix("[]")
        result[name] = column.type.replace(element, _PLAIN_TYPES.get(element, element))
    return result


class QueryBuilder:
    """Builds one statement. `scope` is the SELECT that clauses are being added to."""

    def __init__(self, names: Names, known: Mapping[str, tuple[Any, str]] | None = None) -> None:
        self.names = names
        self.needs = Needs()
        self.scope = Scope()
        self._terms = 0
        self.pattern_ops: dict[s.Op, Value] = {}
        for name, (value, type) in (known or {}).items():
            self.scope.variables[name] = Value(constant(value), type, optional=value is None)

    # Clauses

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
        return added

    def _causes(self, unbound: list[Diagnostic], waiting: Sequence[s.Node]) -> list[Diagnostic]:
        """Leave out the variables that are unbound only because their own clause is stuck."""
        stuck = [v for clause in waiting if self._binds(clause) for v in _targets(clause)]
        names = {variable.name for variable in stuck}
        for variable in stuck:
            if not self.scope.find(variable.name):
                self.scope.variables[variable.name] = _MISTAKEN
        return [d for d in unbound if d.place and s.Node(d.place).source not in names] or unbound

    def _binds(self, clause: s.Node) -> bool:
        return isinstance(clause, s.Op | s.Assignment) or self._is_atom(clause)

    def _is_atom(self, node: s.Node) -> bool:
        return isinstance(node, s.Call) and self.names.relation(node.name) is not None

    def _bind_blindly(self, clause: s.Node) -> None:
        """Bind the variables of a clause with a mistake, so that it causes no further ones."""
        for node in clause.walk():
            if isinstance(node, s.Variable) and not self.scope.find(node.name):
                self.scope.variables[node.name] = _MISTAKEN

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
                raise _unknown(message, keyword.place, keyword.name, columns.types)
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
            else:
                self.needs.rows.add(atom.name)
            plain: list[Any] = [sa.column(named(name)) for name in columns.types]
            if columns.given:
                call = macro(atom.name, *(values[name].sql for name in columns.given))
                table = call.table_valued(*plain, name=alias, joins_implicitly=True)
            else:
                table = sa.table(named(atom.name), *plain).alias(alias)
        source = self.scope.add(
            table, model_of([(table.c[n], t) for n, t in columns.types.items()])
        )
        for name, term in terms.items():
            type = columns.types[name]
            row = table if ENTITY_TABLES.get(name) == atom.name else None
            is_derived = atom.name not in tables() and type in ("int[]", "str[]")
            may_hold_none = is_derived or name in _SIZE_LISTS
            value = Value(table.c[name], type, source, row, shape=may_hold_none)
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
            if not self.scope.outer:
                self.needs.kinds.append(frozenset(kind.name for kind in kinds))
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
        return functions.compare(operator.eq, left, right)

    # Expressions

    def condition(self, node: s.Node) -> Any:
        value = self.value(node)
        if value.type not in ("bool", "any"):
            message = f'"{node.source}" is {functions.describe(value.type)}, not a condition'
            raise error("wrong_type", message, node.place, 'compare it, as with "!= none"')
        return value.sql

    def value(self, node: s.Node) -> Value:
        before = self._terms
        result = self._value(node)
        if isinstance(node, s.Variable):
            self._terms += result.terms
            return result
        # A variable stands for its whole expression, and some functions repeat their arguments.
        terms = 1 + (self._terms - before) * functions.repeats(node)
        self._terms = before + terms
        if terms > MAX_TERMS:
            message = f"written out in full, this has more than {MAX_TERMS:,} terms"
            raise error("too_large", message, node.place, "put a part of it in a relation")
        return result if result is _MISTAKEN else replace(result, terms=terms)

    def _value(self, node: s.Node) -> Value:
        match node:
            case s.Literal(value=value):
                return Value(constant(value), "any" if value is None else type(value).__name__)
            case s.Variable(name=name):
                if found := self._find(node):
                    return found
                unbound = 'bind it in a pattern or a relation, outside any "not" or aggregate'
                help = suggest(name, self.scope.names()) or unbound
                raise Unbound(
                    Diagnostic("unbound_variable", f'nothing binds "{name}"', node.place, help)
                )
            case s.Attribute(owner=owner, name=name):
                return self.attribute(self.value(owner), name, node.name_place)
            case s.ListOf(items=items):
                values = [self.value(item) for item in items]
                for item, each in zip(items[1:], values[1:], strict=True):
                    functions.check_alike(values[0], each, item.place)
                element = functions.common_type(values)
                listed = sa.func.list_value(*(value.sql for value in values))
                is_known = all(isinstance(item, s.Literal) for item in items)
                return Value(listed, f"{element}[]", shape=not is_known)
            case s.Template(parts=parts):
                texts = [self._text(self.value(part)) for part in parts]
                return Value(sa.func.concat(*texts), "str")
            case s.Operation(operator="==" | "!=", operands=[left, s.Literal(value=None)]):
                is_none = self.value(left).sql.is_(None)
                return Value(is_none if node.operator == "==" else sa.not_(is_none), "bool")
            case s.Operation(operator="and" | "or" | "not", operands=operands):
                combine: Callable[..., Any] = getattr(sa, f"{node.operator}_")
                return Value(combine(*map(self.condition, operands)), "bool")
            case s.Operation(operands=operands):
                self._check_kind_names(node)
                return functions.operate(node, [self.value(operand) for operand in operands])
            case s.Aggregate():
                return self._aggregate(node)
            case s.Group(items=clauses):
                return self._exists(clauses)
            case s.Op() | s.Call() if self._binds(node):
                return self._exists([node])
            case s.Call(name=name):
                if name not in functions.FUNCTIONS:
                    message = f'there is no relation or function "{name}"'
                    place = replace(node.place, width=len(name))
                    raise error("unknown_name", message, place, self._hint_for_call(name))
                return functions.call(node, [self.value(argument) for argument in node.arguments])
        raise error("syntax", f'"{node.source}" cannot stand here', node.place)

    def _check_kind_names(self, node: s.Operation) -> None:
        """Refuse `op.kind == "Cnov"`, which would quietly never hold."""
        match node.operator, node.operands:
            case "==" | "!=" | "in", [s.Attribute(name="kind"), s.Literal() | s.ListOf() as texts]:
                for text in texts.walk():
                    is_whole = text is not texts or node.operator != "in"
                    if is_whole and isinstance(text, s.Literal) and isinstance(text.value, str):
                        resolve_kind(s.Variable(text.place, text.value), self.names.signatures)

    def _hint_for_call(self, name: str) -> str | None:
        if name in functions.AGGREGATES:
            return f"an aggregate is written: {name}(x.rank for reads(op, x))"
        if name in tensor_functions.FUNCTIONS:
            return f'{name} works on tensors, so it goes in "let" or "require"'
        known = [*self.names.relation_names(), *functions.FUNCTIONS, *self.names.signatures]
        return self.names.import_hint(name) or suggest(name, known)

    def _find(self, variable: s.Variable) -> Value | None:
        if found := self.scope.find(variable.name):
            return found
        if parameter := self.names.parameter(variable.name, variable.place.path):
            self.needs.parameters.add(parameter[0])
            return Value(macro(parameter[0]), parameter[1])
        return None

    def _text(self, value: Value) -> Any:
        if value.type == "blob":
            value = self.attribute(value, "name", Place(""))
        elif value.type == "op":
            parts = (self.attribute(value, name, Place("")).sql for name in ("position", "type"))
            return sa.func.format(constant("op {} ({})"), *parts)
        return sa.func.coalesce(sa.cast(value.sql, sa.String), constant("none"))

    def _nested(self, clauses: Sequence[s.Node], build: Callable[[Scope], Value]) -> Value:
        if self.scope.depth == MAX_NESTING:
            message = f'"not" and aggregates may nest at most {MAX_NESTING} deep'
            raise error("too_deep", message, clauses[0].place, "put a part of it in a relation")
        if self.scope.outer is None and self.scope.model() is None:
            # With nothing else to tie it to one model, it is asked of each in turn.
            models = self._table("models").alias(self.scope.alias("model"))
            self.scope.add(models, models.c.model)
        outer, self.scope = self.scope, Scope(self.scope)
        try:
            self.add_clauses(clauses)
            return build(self.scope)
        except NetruleError as problem:
            waits = all(diagnostic.id == "unbound_variable" for diagnostic in problem.diagnostics)
            raise Unbound(*problem.diagnostics) if waits else problem from None
        finally:
            self.scope = outer

    def _exists(self, clauses: Sequence[s.Node]) -> Value:
        return self._nested(
            clauses, lambda scope: Value(scope.select(constant(1)).exists(), "bool")
        )

    def _aggregate(self, node: s.Aggregate) -> Value:
        if node.function not in functions.AGGREGATES:
            message = f'there is no aggregate "{node.function}"'
            help = f"the aggregates are {', '.join(functions.AGGREGATES)}"
            raise error(
                "unknown_name", message, replace(node.place, width=len(node.function)), help
            )

        def build(scope: Scope) -> Value:
            # Each distinct binding of the named variables counts once.
            value = self.value(node.value)
            if node.function == "sum":
                functions.check_number(value, node.value.place)
            keys = [v.sql.label(named(f"by {name}")) for name, v in scope.variables.items()]
            rows = (
                scope.select(value.sql.label("value"), *keys)
                .distinct()
                .subquery(scope.alias("each"))
            )
            result = functions.aggregate(node.function, replace(value, sql=rows.c.value))
            return replace(result, sql=sa.select(result.sql).select_from(rows).scalar_subquery())

        return self._nested(node.body, build)

    def attribute(self, owner: Value, name: str, place: Place) -> Value:
        """Return a column of the row that describes an id, or an argument of an op."""
        if owner is _MISTAKEN:
            return owner
        if owner.type not in ENTITY_TABLES:
            message = f'{functions.describe(owner.type)} has no "{name}"'
            help: str | None = 'if it is an id, give its column a type, as in "reader: op"'
            raise error(
                "wrong_type", message, place, help if owner.type in ("int", "any") else None
            )
        arguments = {n: a for signature in owner.signatures for n, a in signature.args.items()}
        if name in arguments and arguments[name].type in _SETTINGS_COLUMNS:
            column, type = _SETTINGS_COLUMNS[arguments[name].type]
            key = self.attribute(owner, "settings", place)
            stored = self._look_up("settings", "settings", key, column, name)
            if arguments[name].type == "number":
                stored = sa.func.coalesce(
                    stored, self._look_up("settings", "settings", key, "i", name)
                )
            stored = stored != constant(0) if type == "bool" else stored
            return Value(stored, type, owner.source, stored_as_float32=type == "float")
        table = ENTITY_TABLES[owner.type]
        types = column_types(table)
        if name not in types:
            what = "|".join(sig.kind for sig in owner.signatures) or functions.describe(owner.type)
            noun = "argument or column" if owner.signatures else "column"
            help = argument_hint(name, owner.signatures) or suggest(name, [*arguments, *types])
            if owner.type == "op" and not owner.signatures and self._is_argument(name):
                help = 'to read an argument, give the op\'s kind in a pattern, as in "op: Conv"'
            raise error("unknown_name", f'{what} has no {noun} "{name}"', place, help)
        is_inferred = name.startswith("as_") or not owner.const
        self.needs.shapes |= table == "blobs" and name in SHAPE_COLUMNS and is_inferred
        if owner.row is not None:
            found = owner.row.c[name]
        else:
            found = self._look_up(table, owner.type, owner, name)
        return Value(found, types[name], owner.source, shape=name in _SIZE_LISTS)

    def _is_argument(self, name: str) -> bool:
        return any(name in signature.args for signature in self.names.signatures.values())

    def _look_up(
        self, table: str, key: str, by: Value, column: str, name: str | None = None
    ) -> Any:
        """Return a column of the row of `table` whose `key` is `by`, and whose name is `name`."""
        identity = (table, by.sql, name) if by.source else None
        if by.source is None or identity not in by.source.lookups:
            row = self._table(table).alias(self.scope.alias(name or table.removesuffix("s")))
            matches = sa.and_(
                row.c[key] == by.sql, *([row.c.name == constant(name)] if name else [])
            )
            if by.source is None:
                return (
                    sa.select(row.c[column]).where(matches).correlate_except(row).scalar_subquery()
                )
            by.source.lookups[identity] = row
            by.source.joined = by.source.joined.outerjoin(row, matches)
        return by.source.lookups[identity].c[column]

    def _table(self, name: str) -> Any:
        self.needs.tables.add(name)
        return sa.table(name, *(sa.column(column) for column in tables()[name].columns))


def _targets(clause: s.Node) -> list[s.Variable]:
    """Return the variables that a clause would bind."""
    if isinstance(clause, s.Assignment):
        return [clause.target]
    return [n for n in clause.children() if isinstance(n, s.Variable)]


def _better(known: Value, new: Value) -> Value:
    """Return the more informative of two values that a clause has made equal."""
    best = new if new.row is not None and (known.row is None or new.signatures) else known
    return replace(best, const=known.const or new.const, optional=known.optional and new.optional)


def _unknown(message: str, place: Place, word: str, known: Any) -> NetruleError:
    return error("unknown_name", message, place, suggest(word, known))
