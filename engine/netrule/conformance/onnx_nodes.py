"""The nodes of an ONNX model that their schemas refuse."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from netrule.conformance.misfit import (
    Misfit,
    Schema,
    like_type,
    meant,
    missing_arguments,
    misspellings,
    ops_by_use,
    wrong_counts,
)
from netrule.conformance.onnx_tensors import attribute_tensor_misfits
from netrule.conformance.schemas import facts, onnx_range, onnx_versions
from netrule.formats.onnx import messages
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.quirks import (
    ADDED_BY_RUNTIMES,
    CHOICES,
    EARLY_IN_ONNX_RUNTIME,
    EXPERIMENTAL,
)
from netrule.formats.protobuf import to_text
from netrule.graph.columns import NONE
from netrule.graph.graph import Graph
from netrule.graph.settings import Settings

_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}
_FIELDS |= {9: "tensors", 10: "graphs", 11: "sparse_tensor", 12: "sparse_tensors"}
_TYPE_OF_FIELD = {field: number for number, field in _FIELDS.items()}
_TYPES = "untyped float int string tensor graph floats ints strings tensors graphs sparse_tensor"
_TYPE_NAMES = dict(enumerate([*_TYPES.split(), "sparse_tensors", "type", "types"]))
_LONGEST_CACHED = 512


def node_misfits(graph: Graph) -> Iterator[Misfit]:
    assert isinstance(graph.facts, OnnxFacts)
    header = graph.facts.file.header
    opsets = graph.facts.file.opsets or ({"": 1} if header.ir_version < 3 else {})
    with_gaps = dict(_with_empty_names(graph, graph.facts))
    for (index, *counts), ops in ops_by_use(graph).items():
        settings = graph.settings[index]
        if (node := settings.args.get("node")) is None:
            continue
        attributes = tuple(argument.encoded for argument in settings.stored)
        judge = _cached if sum(map(len, attributes)) <= _LONGEST_CACHED else _misfits
        kind = settings.type, settings.domain, opsets.get(settings.domain), node.is_call, attributes
        shared = judge(*kind, (counts[0], ()), (counts[1], ()), header.ir_version)
        for op in ops if shared or with_gaps else ():
            own = judge(*kind, *with_gaps[op], header.ir_version) if op in with_gaps else shared
            result = next(iter(graph.flow.outputs[op]), NONE) if own else NONE
            for cause, detail, *_ in own:
                if cause == "not_in_opset" and _is_extension(settings, opsets):
                    yield Misfit("unknown_type", f"{detail}; only some runtimes know it", op)
                else:
                    yield Misfit(cause, detail, op, result if cause == "tensor" else NONE)


def _is_extension(settings: Settings, opsets: Collection[str]) -> bool:
    """Whether a runtime has put this op in the standard domain, and the model is made for that."""
    is_early = settings.type in EARLY_IN_ONNX_RUNTIME and "com.microsoft" in opsets
    is_added = bool(re.fullmatch(ADDED_BY_RUNTIMES, settings.type))
    return not settings.domain and (is_early or is_added)


_Side = tuple[int, tuple[int, ...]]
"""How many inputs or outputs a node lists, and which of them are empty."""


def _with_empty_names(graph: Graph, file: OnnxFacts) -> Iterator[tuple[int, tuple[_Side, _Side]]]:
    """The graph drops empty names at the end of a list, but a schema counts them."""
    ops = graph.ops
    for op, (net, position) in enumerate(zip(ops.net.tolist(), ops.record.tolist(), strict=True)):
        record = b"" if position == NONE else file.nets[net].nodes[position]
        if (b"\x0a\0" in record or b"\x12\0" in record) and ops.rule[op] is None:
            node = messages.shallow("NodeProto").FromString(record)
            yield op, (_side(node.input), _side(node.output))


def _side(names: Sequence[bytes]) -> _Side:
    return len(names), tuple(slot for slot, name in enumerate(names) if not name)


def _misfits(
    type: str,
    domain: str,
    opset: int | None,
    is_call: bool,
    encoded: Sequence[bytes],
    inputs: _Side,
    outputs: _Side,
    ir_version: int,
) -> list[Misfit]:
    attributes = list(map(messages.shallow("AttributeProto").FromString, encoded))
    found = list(_malformed(attributes, ir_version))
    schemas = [v for v in onnx_versions(domain, type) if v["since"] <= (opset or 0)]
    if opset is None:
        name = f'the domain "{domain}"' if domain else "the standard domain"
        found.append(Misfit("unimported_domain", f"is of {name}, which the model does not import"))
    elif not type:
        found.append(Misfit("not_in_opset", "has no type"))
    elif not inputs[0] + outputs[0]:
        found.append(Misfit("arity", "has neither inputs nor outputs"))
    elif schemas and "deprecated" not in schemas[-1]:
        found += _by_schema(schemas[-1], attributes, inputs, outputs)
        found += _unknown_choices(type, attributes)
    elif misfit := _without_schema(type, domain, opset, is_call):
        found.append(misfit)
    return found


_cached = lru_cache(8192)(_misfits)


def _malformed(attributes: Sequence[Any], ir_version: int) -> Iterator[Misfit]:
    for name, count in Counter(attribute.name for attribute in attributes).items():
        if count > 1:
            yield Misfit("duplicate_argument", f'has the argument "{to_text(name)}" {count} times')
    for attribute in attributes:
        name = to_text(attribute.name)
        held = {
            _TYPE_OF_FIELD[f.name] for f, _ in attribute.ListFields() if f.name in _TYPE_OF_FIELD
        }
        if not name:
            yield Misfit("bad_argument", "has an argument without a name")
        elif not attribute.type and ir_version >= 2:
            yield Misfit("bad_argument", f'does not state the type of its argument "{name}"')
        elif len(held) > 1 or (held and attribute.type and attribute.type not in held):
            yield Misfit(
                "bad_argument", f'stores its argument "{name}" as another type than stated'
            )
        elif not held and attribute.type in (4, 5, 11):
            yield Misfit("bad_argument", f'has no value in its argument "{name}"')
        else:
            yield from attribute_tensor_misfits(attribute, ir_version)


def _unknown_choices(type: str, attributes: Sequence[Any]) -> Iterator[Misfit]:
    choices = CHOICES["*"] | CHOICES.get(type, {})
    for attribute in attributes:
        name, text = to_text(attribute.name), to_text(attribute.s)
        if name in choices and attribute.type == _TYPE_OF_FIELD["s"] and text not in choices[name]:
            known = ", ".join(filter(None, choices[name]))
            yield Misfit("bad_argument", f'has "{name}" as "{text}", which is none of {known}')


def _without_schema(type: str, domain: str, opset: int, is_call: bool) -> Misfit | None:
    newest = facts("onnx")["newest"].get(domain)
    first, last = onnx_range(domain, type)
    within = f"opset {opset}" + f' of "{domain}"' * bool(domain)
    if is_call and newest is None:
        return None
    if newest is None:
        detail = f'is of the domain "{domain}", which only some runtimes know'
        return Misfit("unknown_type", detail)
    if not domain and type in EXPERIMENTAL:
        return Misfit("unknown_type", "is an experimental op, which ONNX has withdrawn")
    if first is None and opset > newest:
        return Misfit("unknown_type", f"is unknown to netrule, for which {within} is too new")
    if first is None:
        prefix = f"{domain}:"
        types = [key.removeprefix(prefix) for key in facts("onnx")["ops"] if key.startswith(prefix)]
        return Misfit("not_in_opset", f"is in no opset of ONNX{like_type(type, types)}")
    when = f"came with opset {first}" if opset < first else f"went after opset {last}"
    return Misfit("not_in_opset", f"is not in the model's {within}: it {when}")


def _by_schema(
    schema: Schema, attributes: Sequence[Any], inputs: _Side, outputs: _Side
) -> Iterator[Misfit]:
    yield from wrong_counts(schema, inputs[0], outputs[0])
    for noun, (_, empty) in (("input", inputs), ("output", outputs)):
        for slot in sorted({*empty}.intersection(schema.get(f"needed_{noun}s", ()))):
            yield Misfit("arity", f"leaves out its {noun} {slot}, which is not optional")
    given = {to_text(attribute.name): attribute.type for attribute in attributes}
    known = schema.get("args", {})
    yield from missing_arguments(schema, given)
    if "takes_any_args" in schema:
        yield from misspellings(given, known)
    for name, type in given.items():
        if name in known and type and type != known[name]:
            found, wanted = _TYPE_NAMES.get(type, type), _TYPE_NAMES[known[name]]
            yield Misfit("bad_argument", f'has "{name}" as {found}, and takes it as {wanted}')
        elif name and name not in known and not ("takes_any_args" in schema or name[:2] == "__"):
            hint = f', though it has "{right}"' if (right := meant(name, known)) else ""
            yield Misfit("bad_argument", f'has no argument "{name}" at this opset{hint}')
