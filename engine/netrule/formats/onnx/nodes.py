"""Standard nodes that rules write out by type, checked against ONNX's own schemas."""

from collections.abc import Mapping
from typing import Any

from netrule.errors import suggest
from netrule.formats.onnx import attributes
from netrule.graph.settings import Unspellable

_TYPES = {"INT": "int", "FLOAT": "float", "STRING": "str"}
_TYPES |= {f"{name}S": f"{type}s" for name, type in _TYPES.items()}


def check_is_standard(type: str, opset: int) -> None:
    """Refuse a user's own op in the standard domain, since no runtime would load the model."""
    from onnx import defs

    if not defs.has(type, opset):
        raise Unspellable(f'opset {opset} has no {type}, and its signature has no domain("...")')


def encoded_attributes(
    type: str, opset: int, given: Mapping[str, Any], counts: tuple[int, int]
) -> list[bytes]:
    """Return the attributes of a node, without those that are None."""
    from onnx import defs

    if not defs.has(type, opset):
        raise Unspellable(f"opset {opset} has no {type}")
    schema = defs.get_schema(type, opset)
    if not (
        schema.min_input <= counts[0] <= schema.max_input
        and schema.min_output <= counts[1] <= schema.max_output
    ):
        raise Unspellable(f"ONNX's {type} cannot have {counts[0]} inputs and {counts[1]} outputs")
    for name, attribute in schema.attributes.items():
        if attribute.required and given.get(name) is None:
            raise Unspellable(f'ONNX\'s {type} needs the attribute "{name}"')
    encoded = []
    for name, value in given.items():
        if name not in schema.attributes:
            hint = suggest(name, schema.attributes)
            message = f'ONNX\'s {type} has no attribute "{name}"'
            raise Unspellable(f"{message}; {hint}" if hint else message)
        if value is None:
            continue
        try:
            stored_type = _TYPES[schema.attributes[name].type.name]
            plain = int(value) if isinstance(value, bool) else value
            encoded.append(attributes.encode(name, plain, stored_type).encoded)
        except KeyError, TypeError, ValueError, AttributeError:
            raise Unspellable(f'ONNX\'s {type} cannot store {value!r} as "{name}"') from None
    return encoded
