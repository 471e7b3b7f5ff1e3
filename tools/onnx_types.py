"""The element types that ONNX's ops take and give, as data."""

import json
from collections import defaultdict
from typing import Any

import onnx

from netrule.ops.onnx.shapes import RULES

_NUMBERS = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}


def onnx_types() -> str:
    """Return the text of `schema/onnx_types.json`, for the ops that have a shape rule.

    Each slot has a variable, and each variable a bit for every type number that it allows.
    """
    ops: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain and schema.name in RULES:
            ops[schema.name].append(
                {
                    "since": schema.since_version,
                    "inputs": [slot.type_str for slot in schema.inputs],
                    "outputs": [slot.type_str for slot in schema.outputs],
                    "allowed": {
                        slot.type_str: sum(1 << _NUMBERS[t] for t in slot.types if t in _NUMBERS)
                        for slot in (*schema.inputs, *schema.outputs)
                    },
                }
            )
    return (
        "{\n" + ",\n".join(f'"{name}": {json.dumps(ops[name])}' for name in sorted(ops)) + "\n}\n"
    )
