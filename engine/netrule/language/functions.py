"""The operators, functions and aggregates of `match` and `where`, in SQL."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from netrule.errors import Place, error
from netrule.graph.tables import ENTITY_TABLES
from netrule.language import syntax
from netrule.language.scope import Value, constant, subscript

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NOUNS = {
    "str": "a text",
    "bool": "a condition",
    "int": "a number",
    "float": "a number",
    "op": "an op",
}
_SAME = ""


def _known(values: Any) -> Any:
    """Return a list, or NULL if an element is unknown: DuckDB's lists take two NULLs as equal."""
    return sa.case((sa.func.list_count(values) == sa.func.len(values), values))


def _one_of(text: Any, choices: Any) -> Any:
    listed = sa.func.regexp_split_to_array(sa.func.trim(choices), constant(r"\s*[|,]\s*"))
    return sa.func.list_has_any(listed, sa.func.list_value(text, constant("*")))


FUNCTIONS: dict[str, tuple[int, str, Callable[..., Any]]] = {
    "len": (1, "int", sa.func.len),
    "abs": (1, _SAME, sa.func.abs),
    "min": (2, _SAME, lambda a, b: sa.case((a <= b, a), (a > b, b))),
    "max": (2, _SAME, lambda a, b: sa.case((a >= b, a), (a < b, b))),
    "product": (1, "float", lambda values: sa.func.list_product(_known(values))),
    "smallest": (1, "any", lambda values: sa.func.list_min(_known(values))),
    "largest": (1, "any", lambda values: sa.func.list_max(_known(values))),
    "position": (2, "int", lambda values, item: sa.func.list_position(values, item) - constant(1)),
    "range": (1, "int[]", sa.func.range),
    "range_from": (2, "int[]", sa.func.range),
    "reversed": (1, _SAME, sa.func.list_reverse),
    "take": (2, _SAME, lambda values, at: sa.func.list_select(values, _from_one(at))),
    "lower": (1, "str", sa.func.lower),
    "starts_with": (2, "bool", sa.func.starts_with),
    "ends_with": (2, "bool", sa.func.ends_with),
    "matches": (2, "bool", sa.func.regexp_matches),
    "one_of": (2, "bool", _one_of),
}
"""The number of arguments, the type of the result, and the SQL of each function."""

AGGREGATES = ("count", "sum", "min", "max", "list")


def _from_one(indices: Any) -> Any:
    return sa.func.list_transform(indices, sa.literal_column("lambda i: i + 1"))


def describe(type: str) -> str:
    return "a list" if type.endswith("[]") else _NOUNS.get(type, f"a {type}")


def check_comparable(left: Value, right: Value, place: Place) -> None:
    types = left.type, right.type
    id_and_number = "int" in types and any(type in ENTITY_TABLES for type in types)
    if "any" not in types and describe(left.type) != describe(right.type) and not id_and_number:
        message = f"{describe(left.type)} is never equal to {describe(right.type)}"
        help = 'a blob\'s name is "x.name"' if "blob" in types and "str" in types else None
        raise error("wrong_type", message, place, help)


def compare(how: Callable[[Any, Any], Any], left: Value, right: Value) -> Any:
    sides = [_known(side.sql) if side.shape else side.sql for side in (left, right)]
    if left.stored_as_float32 or right.stored_as_float32:
        # So that `epsilon == 1e-5` holds, though the file keeps only 24 bits of it.
        sides = [sa.cast(side, sa.REAL) for side in sides]
    return how(*sides)


def operate(node: syntax.Operation, operands: Sequence[Value]) -> Value:
    first, last = operands[0], operands[-1]
    match node.operator:
        case "if":
            chosen = sa.case((first.sql, operands[1].sql), (sa.not_(first.sql), last.sql))
            return _derived(chosen, operands[1:])
        case "??":
            return _derived(sa.func.coalesce(first.sql, last.sql), operands)
        case "in" if last.type == "str":
            return Value(sa.func.contains(last.sql, first.sql), "bool")
        case "in":
            check_comparable(first, _element(last, node.place), node.place)
            values = _known(last.sql) if last.shape else last.sql
            return Value(sa.func.list_contains(values, first.sql), "bool")
        case "index":
            index = node.operands[1]
            if isinstance(index, syntax.Literal) and type(index.value) is int:
                at = constant(index.value + (index.value >= 0))
            else:
                at = last.sql + sa.cast(last.sql >= constant(0), sa.Integer)
            element = _element(first, node.place)
            source = (
                first.source
                if last.source in (None, first.source) and isinstance(index, syntax.Literal)
                else None
            )
            return replace(element, sql=subscript(first.sql, at), source=source)
        case symbol if symbol in _COMPARISONS:
            check_comparable(first, last, node.place)
            return Value(compare(_COMPARISONS[symbol], first, last), "bool")
        case "+" if first.type == "str" or first.type.endswith("[]"):
            return replace(
                _derived(first.sql.op("||")(last.sql.self_group()).self_group(), operands)
            )
    for operand in operands:
        if operand.type not in ("int", "float", "any"):
            help = (
                'arithmetic on tensors goes in "let" or "require"'
                if operand.type == "blob"
                else None
            )
            raise error("wrong_type", f"{describe(operand.type)} is not a number", node.place, help)
    if node.operator == "negate":
        return Value(-first.sql, first.type)
    result = sa.Grouping(sa.Grouping(first.sql).op(node.operator)(sa.Grouping(last.sql)))
    return Value(
        result,
        "float" if node.operator == "/" or "float" in (first.type, last.type) else first.type,
    )


def _element(values: Value, place: Place) -> Value:
    if not values.type.endswith("[]") and values.type != "any":
        raise error("wrong_type", f"{describe(values.type)} is not a list", place)
    return Value(values.sql, values.type.removesuffix("[]"), const=values.const)


def _derived(sql: Any, operands: Sequence[Value]) -> Value:
    type = next((operand.type for operand in operands if operand.type != "any"), "any")
    return Value(sql, type, shape=any(operand.shape for operand in operands))


def call(node: syntax.Call, arguments: Sequence[Value]) -> Value:
    count, type, build = FUNCTIONS[node.name]
    if len(arguments) != count:
        message = f"{node.name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}"
        raise error("wrong_arity", message, node.place)
    sql = build(*(argument.sql for argument in arguments))
    return _derived(sql, arguments[:1]) if type == _SAME else Value(sql, type)


def aggregate(name: str, value: Value) -> Value:
    if name == "count":
        return Value(sa.func.count(value.sql), "int")
    if name == "list":
        ordered = sa.func.list_sort(sa.func.list(value.sql))
        return Value(sa.func.coalesce(ordered, sa.func.list_value()), f"{value.type}[]")
    result = getattr(sa.func, name)(value.sql)
    if name == "sum":
        # One unknown term makes the sum unknown, and no terms make it 0.
        complete = sa.func.count(value.sql) == sa.func.count()
        total = sa.func.coalesce(result, constant(0))
        result = sa.case(
            (complete, sa.cast(total, sa.BigInteger) if value.type == "int" else total)
        )
    return Value(result, value.type)
