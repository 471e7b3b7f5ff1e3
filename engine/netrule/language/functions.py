"""The operators, functions and aggregates of `match` and `where`, in SQL."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from netrule.errors import Place, error
from netrule.language import syntax
from netrule.language.scope import Value, constant, subscript
from netrule.language.value_types import FUNCTIONS, SAME, describe

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NAME_HINTS = {
    "blob": 'a blob has columns, such as "x.name" and "x.shape"',
    "op": 'an op has columns, such as "op.type" and "op.kind"',
}


def _known(values: Any) -> Any:
    """Return a list, or NULL if an element is unknown: DuckDB's lists take two NULLs as equal."""
    return sa.case((sa.func.list_count(values) == sa.func.len(values), values))


def _product(values: Any) -> Any:
    is_empty = sa.func.len(values) == constant(0)
    return sa.case((is_empty, constant(1)), else_=sa.func.list_product(_known(values)))


def _one_of(text: Any, choices: Any) -> Any:
    listed = sa.func.regexp_split_to_array(sa.func.trim(choices), constant(r"\s*[|,]\s*"))
    return sa.func.list_has_any(listed, sa.func.list_value(text, constant("*")))


_FUNCTIONS_IN_SQL: dict[str, Callable[..., Any]] = {
    "len": sa.func.len,
    "abs": sa.func.abs,
    "min": lambda a, b: sa.case((a <= b, a), (a > b, b)),
    "max": lambda a, b: sa.case((a >= b, a), (a < b, b)),
    "product": _product,
    "smallest": lambda values: sa.func.list_min(_known(values)),
    "largest": lambda values: sa.func.list_max(_known(values)),
    "position": lambda values, item: sa.func.list_position(values, item) - constant(1),
    "range": sa.func.range,
    "range_from": sa.func.range,
    "reversed": sa.func.list_reverse,
    "take": lambda values, at: sa.func.list_select(values, _from_one(at)),
    "lower": sa.func.lower,
    "starts_with": sa.func.starts_with,
    "ends_with": sa.func.ends_with,
    "matches": sa.func.regexp_matches,
    "one_of": _one_of,
}

AGGREGATES = ("count", "sum", "min", "max", "list")


def _from_one(indices: Any) -> Any:
    return sa.func.list_transform(indices, sa.literal_column("lambda i: i + 1"))


def check_comparable(left: Value, right: Value, place: Place) -> None:
    types = left.type, right.type
    if "any" not in types and describe(left.type) != describe(right.type):
        message = f"{describe(left.type)} is never equal to {describe(right.type)}"
        help = _NAME_HINTS.get(left.type) or _NAME_HINTS.get(right.type)
        if left.type.endswith("[]") != right.type.endswith("[]"):
            help = help or "a list is written [3, 3], and its first element is found with [0]"
        elif "blob" in types and not {"int", "float"}.isdisjoint(types):
            help = 'the values of a constant are tested in "require"'
        elif "bool" in types:
            help = help or "write true or false"
        raise error("wrong_type", message, place, help)
    if all(type.endswith("[]") for type in types):
        check_comparable(_element(left, place), _element(right, place), place)


def check_alike(first: Value, other: Value, place: Place) -> None:
    """Refuse values of two types where one list or one result must hold either."""
    if "any" not in (first.type, other.type) and describe(first.type) != describe(other.type):
        message = f"this is {describe(other.type)}, but goes with {describe(first.type)}"
        raise error("wrong_type", message, place)


def check_number(value: Value, place: Place) -> None:
    if value.type not in ("int", "float", "any"):
        help = 'arithmetic on tensors goes in "let" or "require"' * (value.type == "blob")
        raise error("wrong_type", f"{describe(value.type)} is not a number", place, help or None)


def common_type(values: Sequence[Value]) -> str:
    types = [value.type for value in values if value.type != "any"]
    return min(types, key=lambda t: (t == "any[]", not t.startswith("float")), default="any")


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
            if first.type not in ("bool", "any"):
                message = f"this is {describe(first.type)}, not a condition"
                raise error("wrong_type", message, node.operands[0].place)
            check_alike(operands[1], last, node.operands[2].place)
            branches = [(first.sql, operands[1].sql), (sa.not_(first.sql), last.sql)]
            otherwise = node.operands[2]
            if isinstance(otherwise, syntax.Literal) and otherwise.value is None:
                del branches[1]
            return _derived(sa.case(*branches), operands[1:])
        case "??":
            check_alike(first, last, node.operands[1].place)
            return _derived(sa.func.coalesce(first.sql, last.sql), operands)
        case "in" if last.type == "str":
            check_alike(last, first, node.operands[0].place)
            return Value(sa.func.contains(last.sql, first.sql), "bool")
        case "in":
            check_comparable(first, _element(last, node.place), node.place)
            values = _known(last.sql) if last.shape else last.sql
            if first.stored_as_float32:
                values = sa.Grouping(sa.Grouping(values).op("::")(sa.literal_column("REAL[]")))
            return Value(sa.func.list_contains(values, first.sql), "bool")
        case "index":
            index = node.operands[1]
            if last.type not in ("int", "any"):
                raise error("wrong_type", "an index is a whole number", index.place)
            if isinstance(index, syntax.Literal) and last.type == "int":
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
            check_alike(first, last, node.operands[1].place)
            if first.type == "str":
                return Value(_infix(first.sql, "||", last.sql), "str")
            # DuckDB takes an unknown list for an empty one.
            both = sa.and_(first.sql.is_not(None), last.sql.is_not(None))
            return _derived(sa.case((both, _infix(first.sql, "||", last.sql))), operands)
    for operand, written in zip(operands, node.operands, strict=True):
        check_number(operand, written.place)
    if node.operator == "negate":
        return Value(_infix(constant(0), "-", first.sql), first.type)
    type = "float" if node.operator == "/" or "float" in (first.type, last.type) else first.type
    # DuckDB would take a small literal for 32 bits, and overflow.
    is_constant = type == "int" and not first.source
    left = sa.cast(first.sql, sa.BigInteger) if is_constant else first.sql
    if node.operator not in ("%", "//"):
        return Value(_infix(left, node.operator, last.sql), type)
    # SQL rounds towards zero. These round down, as they do in "let".
    rest = _infix(_infix(_infix(left, "%", last.sql), "+", last.sql), "%", last.sql)
    whole = _infix(_infix(left, "-", rest), "//", last.sql)
    return Value(rest if node.operator == "%" else whole, type)


def _infix(left: Any, symbol: str, right: Any) -> Any:
    return sa.Grouping(sa.Grouping(left).op(symbol)(sa.Grouping(right)))


def _element(values: Value, place: Place) -> Value:
    if not values.type.endswith("[]") and values.type != "any":
        raise error("wrong_type", f"{describe(values.type)} is not a list", place)
    return Value(values.sql, values.type.removesuffix("[]"), const=values.const)


def _derived(sql: Any, operands: Sequence[Value]) -> Value:
    return Value(sql, common_type(operands), shape=any(operand.shape for operand in operands))


def call(node: syntax.Call, arguments: Sequence[Value]) -> Value:
    takes, type = FUNCTIONS[node.name]
    count = len(takes.split())
    if node.keywords:
        raise error("wrong_arity", f"{node.name} takes no named arguments", node.keywords[0].place)
    if len(arguments) != count:
        message = f"{node.name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}"
        is_aggregate = node.name in AGGREGATES
        help = f"the aggregate is written: {node.name}(x.rank for reads(op, x))" * is_aggregate
        if is_aggregate and [argument.type[-2:] for argument in arguments] == ["[]"]:
            help = f"for a list, write {'largest' if node.name == 'max' else 'smallest'}"
        raise error("wrong_arity", message, node.place, help or None)
    for wanted, argument, written in zip(takes.split(), arguments, node.arguments, strict=True):
        nouns = [f"a {noun}" for noun in wanted.split("|")]
        if "any" not in (wanted, argument.type) and describe(argument.type) not in nouns:
            message = f"{node.name} takes {' or '.join(nouns)} here, not {describe(argument.type)}"
            raise error("wrong_type", message, written.place, _NAME_HINTS.get(argument.type))
    if takes == "any any":
        check_comparable(arguments[0], arguments[1], node.place)
    sql = _FUNCTIONS_IN_SQL[node.name](*(argument.sql for argument in arguments))
    sources = arguments if takes == "any any" else arguments[:1]
    return _derived(sql, sources) if type == SAME else Value(sql, type)


def repeats(node: syntax.Node) -> int:
    """Return how often, at most, the SQL of an expression repeats a part of it."""
    if isinstance(node, syntax.Call):
        return 3 if node.name in ("min", "max", "product", "smallest", "largest") else 1
    if isinstance(node, syntax.Operation):
        return {"if": 2, "index": 2, "%": 3, "//": 4}.get(node.operator, 1)
    return 1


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
