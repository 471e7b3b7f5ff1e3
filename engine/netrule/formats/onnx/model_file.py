"""One ONNX file, split into records without reading its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import GRAPH_FIELD, INITIALIZER_FIELD, NODE_FIELD
from netrule.formats.onnx.tensors import Initializer, read_initializer
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source, Span, Window

_IR_KEY, _GRAPH_KEY = wire.key(1, wire.VARINT), wire.key(GRAPH_FIELD)
_NODE_KEY, _INITIALIZER_KEY = wire.key(NODE_FIELD), wire.key(INITIALIZER_FIELD)
_FIELDS_SNIFFED = 32
_LONG_FIELD = 1 << 12


@dataclass(frozen=True, eq=False)
class GraphFile:
    header: Any
    """A GraphProto with every field but the nodes and the initializers."""
    nodes: list[bytes]
    initializers: list[Initializer]


@dataclass(frozen=True, eq=False)
class ModelFile:
    source: Source
    header: Any
    """A ModelProto with every field but the graph."""
    graph: GraphFile

    @cached_property
    def opsets(self) -> dict[str, int]:
        """The version of each domain. ONNX's own functions take only those that fit 32 bits.

        If a domain is imported twice, onnx.proto says the highest counts. ONNX Runtime takes the
        last, and so do we.
        """
        return {
            domain_of(to_text(entry.domain)): max(-(2**31), min(entry.version, 2**31 - 1))
            for entry in self.header.opset_import
        }


def domain_of(spelt: str) -> str:
    return "" if spelt == "ai.onnx" else spelt


def is_onnx(source: Source) -> bool:
    """Whether a file has a ModelProto's `ir_version`, where a NetDef would have its name."""
    return source.read(0, 1) == bytes([_IR_KEY]) or has_model_fields(source)


def has_model_fields(source: Source) -> bool:
    """A stricter test, which the raw data of a tensor does not pass by chance."""
    try:
        fields = zip(range(_FIELDS_SNIFFED), wire.walk(Span(source, 0, source.size)), strict=False)
        keys = {key for _, (key, *_) in fields}
    except wire.Malformed:
        return False
    return {_IR_KEY, _GRAPH_KEY} <= keys


@contextmanager
def reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (wire.Malformed, DecodeError) as problem:
        message = f"this is not an ONNX model, or is damaged: {problem}"
        raise error("not_a_model", message, path) from None


def read_model(source: Source) -> ModelFile:
    graphs, others = [], []
    with reporting_damage(source.name), source.window() as window:
        for key, start, body, end, payload in wire.fields(window, 0, source.size):
            if key == _GRAPH_KEY:
                graphs.append((body, end))
            else:
                others.append(wire.reencoded(source, key, start, end, payload))
        if not graphs:
            raise wire.Malformed("it has no graph")
        header = messages.raw("ModelProto").FromString(b"".join(others))
        return ModelFile(source, header, _read_graph(window, graphs))


def graph_file_in(data: bytes, path: str) -> GraphFile:
    with reporting_damage(path), Source(path, data).window() as window:
        return _read_graph(window, [(0, len(data))])


def _read_graph(window: Window, parts: list[tuple[int, int]]) -> GraphFile:
    """Read a GraphProto. Protobuf joins the parts of a field that occurs more than once."""
    nodes, initializers, others = [], [], []
    source, parse_node = window.source, messages.raw("NodeProto").FromString
    for part in parts:
        for key, start, body, end, payload in wire.fields(window, *part, _LONG_FIELD):
            if key == _NODE_KEY:
                node = source.read(body, end - body) if payload is None else payload
                parse_node(node)
                nodes.append(node)
            elif key == _INITIALIZER_KEY:
                initializers.append(read_initializer(window, body, end, payload))
            else:
                others.append(wire.reencoded(source, key, start, end, payload))
    return GraphFile(messages.raw("GraphProto").FromString(b"".join(others)), nodes, initializers)
