"""ONNX's op schemas as data, so that checking a node needs no `import onnx`."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

import onnx

_UNBOUNDED = 2**31 - 1


def onnx_schemas() -> str:
    """Return the text of `schema/onnx_schemas.json`: each type's versions, oldest first."""
    ops: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        versions, facts = ops[f"{schema.domain}:{schema.name}"], _facts(schema)
        if not versions or versions[-1] | {"since": schema.since_version} != facts:
            versions.append(facts)
    newest = {name: last for name, (_, last) in sorted(onnx.defs.C.schema_version_map().items())}
    types = {n: _first_ir_version(n) for n in onnx.TensorProto.DataType.values() if n}
    head = json.dumps({"ir_version": onnx.IR_VERSION, "ir_versions": types, "newest": newest})
    lines = (f'"{name}": {json.dumps(ops[name])}' for name in sorted(ops))
    return head[:-1] + ', "ops": {\n' + ",\n".join(lines) + "\n}}\n"


def _first_ir_version(element_type: int) -> int:
    tensor = onnx.TensorProto(data_type=element_type, dims=[0])
    context = onnx.checker.C.CheckerContext()
    for version in range(1, onnx.IR_VERSION):
        context.ir_version = version
        with suppress(onnx.checker.ValidationError):
            onnx.checker.check_tensor(tensor, context)
            return version
    return int(onnx.IR_VERSION)


def _facts(schema: Any) -> dict[str, Any]:
    if schema.deprecated:
        return {"since": schema.since_version, "deprecated": True}
    attributes = sorted(schema.attributes.items())
    facts = {"since": schema.since_version}
    for side, slots in (("input", schema.inputs), ("output", schema.outputs)):
        most = getattr(schema, f"max_{side}")
        facts[f"{side}s"] = [getattr(schema, f"min_{side}"), None if most == _UNBOUNDED else most]
        facts[f"needed_{side}s"] = [i for i, s in enumerate(slots) if s.option.name == "Single"]
        facts[f"{side}_counts"] = _counts(schema, side)
    facts["args"] = {name: int(attribute.type) for name, attribute in attributes}
    facts["required"] = [name for name, attribute in attributes if attribute.required]
    facts["takes_any_args"] = "Unrecognized" not in _refusal(schema, extra=1)
    return {key: value for key, value in facts.items() if value}


def _counts(schema: Any, side: str) -> list[int] | None:
    """Return the counts that are allowed, if some within the range are not."""
    fewest, most = getattr(schema, f"min_{side}"), getattr(schema, f"max_{side}")
    if most == _UNBOUNDED:
        return None
    counts = range(fewest, most + 1)
    allowed = [n for n in counts if "not in allowed" not in _refusal(schema, {side: n})]
    return allowed if len(allowed) < len(counts) else None


def _refusal(schema: Any, counts: dict[str, int] | None = None, **attributes: int) -> str:
    """Return what the checker says of a node. Python sees some rules in no other way."""
    sizes = {"input": schema.min_input, "output": schema.min_output} | (counts or {})
    inputs, outputs = ([f"{side}{i}" for i in range(count)] for side, count in sizes.items())
    node = onnx.helper.make_node(schema.name, inputs, outputs, domain=schema.domain, **attributes)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {schema.domain: schema.since_version}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as problem:
        return str(problem)
    return ""
