"""Compile the expressions of `match` and `where` to SQLAlchemy Core."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import sqlalchemy as sa

from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.graph.signatures import Signatures
from netrule.graph.tables import ENTITY_TABLES, SHAPE_COLUMNS, tables
from netrule.language import functions, tensor_functions, vocabularies
from netrule.language import syntax as s
from netrule.language.compiled import Columns, Needs
from netrule.language.kinds import argument_hint
from netrule.language.scope import Scope, Value, constant, macro, named
from netrule.language.value_types import FUNCTIONS, column_types, describe

MAX_NESTING = 8
MAX_TERMS = 5000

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
SIZE_LISTS = ("shape", "dims", "as_shape", "as_dims")
MISTAKEN = Value(constant(None), "any")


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


class ExpressionBuilder(ABC):
    """`scope` is the SELECT under construction, whose variables an expression can use."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.needs = Needs()
        self.scope = Scope(signs=self.needs)
        self._terms = 0

    @abstractmethod
    def add_clauses(self, clauses: Sequence[s.Node]) -> list[s.Node]:
        """Add clauses to `scope`, such as those under `not` or in an aggregate."""

    def _binds(self, clause: s.Node) -> bool:
        return isinstance(clause, s.Op | s.Assignment) or self._is_atom(clause)

    def _is_atom(self, node: s.Node) -> bool:
        return isinstance(node, s.Call) and self.names.relation(node.name) is not None

    def condition(self, node: s.Node) -> Any:
        value = self.value(node)
        if value.type not in ("bool", "any"):
            message = f'"{node.source}" is {describe(value.type)}, not a condition'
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
        return result if result is MISTAKEN else replace(result, terms=terms)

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
                values = [self.value(operand) for operand in operands]
                self._check_texts(node, values)
                return functions.operate(node, values)
            case s.Aggregate():
                return self._aggregate(node)
            case s.Group(items=clauses):
                return self._exists(clauses)
            case s.Op() | s.Call() if self._binds(node):
                return self._exists([node])
            case s.Call(name=name):
                if name not in FUNCTIONS:
                    message = f'there is no relation or function "{name}"'
                    place = replace(node.place, width=len(name))
                    raise error("unknown_name", message, place, self._hint_for_call(name))
                return functions.call(node, [self.value(argument) for argument in node.arguments])
        raise error("syntax", f'"{node.source}" cannot stand here', node.place)

    def _check_texts(self, node: s.Operation, values: Sequence[Value]) -> None:
        is_listed = node.operator == "in" and isinstance(node.operands[1], s.ListOf)
        if node.operator in ("==", "!=") or is_listed:
            for operand, other in zip(node.operands, reversed(values), strict=True):
                vocabularies.check_texts(operand, other, self.names.signatures)

    def _hint_for_call(self, name: str) -> str | None:
        if name in functions.AGGREGATES:
            return f"an aggregate is written: {name}(x.rank for reads(op, x))"
        if name in tensor_functions.FUNCTIONS:
            return f'{name} works on tensors, so it goes in "let" or "require"'
        known = [*self.names.relation_names(), *FUNCTIONS, *self.names.signatures]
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
            sql = sa.select(result.sql).select_from(rows).scalar_subquery()
            signs = scope.signs if node.function in ("min", "max") else None
            return replace(result, sql=sql, signs=signs)

        return self._nested(node.body, build)

    def attribute(self, owner: Value, name: str, place: Place) -> Value:
        """Return a column of the row that describes an id, or an argument of an op."""
        if owner is MISTAKEN:
            return owner
        if owner.type not in ENTITY_TABLES:
            message = f'{describe(owner.type)} has no "{name}"'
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
            texts = vocabularies.of_argument(name, owner.signatures)
            is_float = type == "float"
            return vocabularies.StoredValue(
                stored, type, owner.source, stored_as_float32=is_float, vocabulary=texts
            )
        table = ENTITY_TABLES[owner.type]
        types = column_types(table)
        if name not in types:
            what = "|".join(sig.kind for sig in owner.signatures) or describe(owner.type)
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
        texts = vocabularies.of_column(table, name)
        return vocabularies.StoredValue(
            found, types[name], owner.source, shape=name in SIZE_LISTS, vocabulary=texts
        )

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
