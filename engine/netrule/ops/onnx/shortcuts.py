"""Apply `shapes.py` to a node, after the checks that ONNX makes against the op's schema."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from netrule.formats.onnx import attributes, messages
from netrule.formats.onnx.tensors import DTYPE_NUMBERS, DTYPES
from netrule.ops.onnx.shapes import RULES, Doubt
from netrule.ops.onnx.values import OMITTED_VALUE, Value
from netrule.resources import schema_file

_OLDEST_OPSET = 7
_LARGEST_SIZE = 2**62


class Shortcut:
    """The rule for nodes of one type, opset and attributes. Raises Doubt if there is none."""

    def __init__(self, type: str, opset: int, encoded: Sequence[bytes], args: Mapping[str, Any]):
        self._facts, self._types = _schema(type, opset)
        stated, required = self._facts.get("args", {}), self._facts.get("required", ())
        if len(args) < len(encoded) or not args.keys() >= set(required):
            raise Doubt
        if list(map(stated.get, args)) != list(map(attributes.plain_type, encoded)):
            raise Doubt
        self._rule, self._args = RULES[type], {**args, "opset": opset, "outputs": 1}
        self._given = _stated_dtype(type, args, encoded)
        self._dtypes: dict[tuple[Any, ...], list[str]] = {}

    def outputs(self, count: int, inputs: Sequence[Value]) -> list[tuple[str, Any]]:
        """Return the element type and the shape of each output, or raise Doubt."""
        key = (count, *["" if x is OMITTED_VALUE else x.type.dtype for x in inputs])
        dtypes = self._dtypes.get(key) or self._dtypes.setdefault(key, self._check(count, key[1:]))
        present = [None if x is OMITTED_VALUE else x for x in inputs]
        for x in present:
            if x and (x.shape is None or x.is_open):
                raise Doubt
        found = self._rule(self._args if count == 1 else self._args | {"outputs": count}, *present)
        shapes = found if isinstance(found, list) else [found]
        if len(shapes) != count:
            raise Doubt
        for shape in shapes:
            for size in shape or ():
                if isinstance(size, int) and not 0 <= size < _LARGEST_SIZE:
                    raise Doubt
        return list(zip(dtypes, shapes, strict=True))

    def _check(self, count: int, dtypes: Sequence[Any]) -> list[str]:
        """Return the element types of the outputs, for inputs that fit the schema."""
        facts, types = self._facts, self._types
        bound: dict[str, str] = {}
        for side, length in (("input", len(dtypes)), ("output", count)):
            fewest, most = facts[f"{side}s"]
            if not fewest <= length <= (most or length):
                raise Doubt
        for slot, dtype in enumerate(dtypes):
            if dtype == "" and facts["inputs"][1] and slot not in facts.get("needed_inputs", ()):
                continue
            variable = types["inputs"][min(slot, len(types["inputs"]) - 1)]
            if dtype not in self._allowed(variable) or bound.setdefault(variable, dtype) != dtype:
                raise Doubt
        found = []
        for slot in range(count):
            variable = types["outputs"][min(slot, len(types["outputs"]) - 1)]
            allowed = self._allowed(variable)
            found.append(bound.get(variable) or (allowed[0] if len(allowed) == 1 else self._given))
            if found[-1] not in allowed:
                raise Doubt
        return found

    def _allowed(self, variable: str) -> list[str]:
        return _dtypes_in(self._types["allowed"][variable])


def _stated_dtype(type: str, args: Mapping[str, Any], encoded: Sequence[bytes]) -> Any:
    """Return the element type of the output, where an attribute gives it."""
    if type != "ConstantOfShape":
        return DTYPES.get(args.get("to", 0))
    if not encoded:
        return "float32"
    tensor = messages.raw("AttributeProto").FromString(encoded[0]).t
    return DTYPES.get(tensor.data_type) if list(tensor.dims) == [1] else None


@cache
def _dtypes_in(bits: int) -> list[str]:
    return [dtype for dtype, number in DTYPE_NUMBERS.items() if bits >> number & 1]


def _schema(type: str, opset: int) -> tuple[Any, Any]:
    """Return an op's entries in `onnx_schemas.json` and `onnx_types.json`."""
    schemas = schema_file("onnx_schemas.json")
    if type not in RULES or not _OLDEST_OPSET <= opset <= schemas["newest"][""]:
        raise Doubt
    facts, types = (
        [version for version in versions if version["since"] <= opset]
        for versions in (schemas["ops"][f":{type}"], schema_file("onnx_types.json")[type])
    )
    if not facts or facts[-1].get("deprecated"):
        raise Doubt
    return facts[-1], types[-1]
