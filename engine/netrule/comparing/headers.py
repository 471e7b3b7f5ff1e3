"""Compare what an ONNX file has besides its graph: opsets and functions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from netrule.comparing.result import Change, Ref
from netrule.formats.onnx.arguments import OnnxDialect
from netrule.formats.protobuf import to_text
from netrule.graph.graph import Graph


def header_changes(old: Graph, new: Graph) -> Iterator[Change]:
    before, after = old.dialect, new.dialect
    if isinstance(before, OnnxDialect) and isinstance(after, OnnxDialect):
        # An opset that no op uses has no effect, and one that only one model uses comes with an op.
        for domain in sorted(_domains(old) & _domains(new)):
            versions = before.opsets.get(domain), after.opsets.get(domain)
            if versions[0] != versions[1]:
                ref = Ref(domain or "ai.onnx")
                yield Change("changed", "opset", ref, ref, f"{versions[0]} -> {versions[1]}")
        yield from _function_changes(_functions(before), _functions(after))


def _domains(graph: Graph) -> set[str]:
    return {graph.settings[index].domain for index in graph.ops.settings[graph.ops.alive].tolist()}


def _function_changes(old: Mapping[Ref, object], new: Mapping[Ref, object]) -> Iterator[Change]:
    for ref in {**old, **new}:
        if ref not in new:
            yield Change("removed", "function", ref, None)
        elif ref not in old:
            yield Change("added", "function", None, ref)
        elif old[ref] != new[ref]:
            yield Change("changed", "function", ref, ref, "its body differs")


def _functions(dialect: OnnxDialect) -> dict[Ref, object]:
    return {
        Ref(".".join(to_text(part) for part in (f.domain, f.name, f.overload) if part)): _body(f)
        for f in dialect.header.functions
    }


def _body(function: Any) -> object:
    """Return a function with numbers in place of the names of its values."""
    numbers: dict[bytes, int] = defaultdict(count(1).__next__, {b"": 0})

    def numbered(*lists: Any) -> object:
        return [[numbers[name] for name in names] for names in lists]

    def encoded(attributes: Any) -> object:
        return sorted(attribute.SerializeToString() for attribute in attributes)

    interface = numbered(function.input, function.output), encoded(function.attribute_proto)
    return interface, [
        (n.domain, n.op_type, n.overload, numbered(n.input, n.output), encoded(n.attribute))
        for n in function.node
    ]
