"""The types of the rule language: those of columns and functions, and their names in messages."""

from netrule.graph.tables import tables

SAME = ""
"""The type of a result that has its arguments' type."""

FUNCTIONS = {
    "len": ("list|text", "int"),
    "abs": ("number", SAME),
    "min": ("any any", SAME),
    "max": ("any any", SAME),
    "product": ("list", "float"),
    "smallest": ("list", "any"),
    "largest": ("list", "any"),
    "position": ("list any", "int"),
    "range": ("number", "int[]"),
    "range_from": ("number number", "int[]"),
    "reversed": ("list", SAME),
    "take": ("list list", SAME),
    "lower": ("text", "str"),
    "starts_with": ("text text", "bool"),
    "ends_with": ("text text", "bool"),
    "matches": ("text text", "bool"),
    "one_of": ("text text", "bool"),
}
"""What each argument of a function may be, and the type of its result."""

_PLAIN_TYPES = {"BIGINT": "int", "DOUBLE": "float", "VARCHAR": "str", "BOOLEAN": "bool"}
_NOUNS = {
    "str": "a text",
    "bool": "a condition",
    "int": "a number",
    "float": "a number",
    "op": "an op",
}


def describe(type: str) -> str:
    return "a list" if type.endswith("[]") else _NOUNS.get(type, f"a {type}")


def column_types(table: str) -> dict[str, str]:
    result = {}
    for name, column in tables()[table].columns.items():
        element = column.type.removesuffix("[]")
        result[name] = column.type.replace(element, _PLAIN_TYPES.get(element, element))
    return result
