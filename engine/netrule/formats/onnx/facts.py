"""The rows that an ONNX file adds to the tables: its header, functions, metadata and data files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrule.formats.onnx import messages
from netrule.formats.onnx.external import ExternalData, extent
from netrule.formats.onnx.model_file import GraphFile, ModelFile, domain_of
from netrule.formats.protobuf import to_text
from netrule.graph.columns import NONE
from netrule.graph.graph import Graph

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class OnnxFacts:
    file: ModelFile
    nets: Sequence[GraphFile]
    external: ExternalData

    def rows(self, table: str, graph: Graph) -> Iterable[Row]:
        find = getattr(self, f"_{table}", None)
        rows: Iterable[Row] = find(graph) if find else ()
        return rows

    def _models(self, graph: Graph) -> Iterator[Row]:
        header = self.file.header
        texts = _texts(header, "producer_name", "producer_version", "domain", "doc_string")
        yield texts | {"ir_version": header.ir_version, "model_version": header.model_version}

    def _opsets(self, graph: Graph) -> Iterator[Row]:
        return ({"domain": name, "version": number} for name, number in self.file.opsets.items())

    def _functions(self, graph: Graph) -> Iterator[Row]:
        for number, function in enumerate(self.file.header.functions):
            attributes = (*function.attribute, *(a.name for a in function.attribute_proto))
            yield _signature(function) | {
                "function": number,
                "doc_string": to_text(function.doc_string),
                "attributes": list(map(to_text, attributes)),
            }

    def _function_ops(self, graph: Graph) -> Iterator[Row]:
        for number, function in enumerate(self.file.header.functions):
            for position, node in enumerate(function.node):
                place = {"function": number, "position": position}
                yield _signature(node) | place | {"type": to_text(node.op_type)}

    def _metadata(self, graph: Graph) -> Iterator[Row]:
        yield from _properties(self.file.header, owner="model")
        for number, function in enumerate(self.file.header.functions):
            yield from _properties(function, owner="function", function=number)
        for net, file in enumerate(self.nets):
            yield from _properties(file.header, owner="net", net=net)
        ops, parse = graph.ops, messages.shallow("NodeProto").FromString
        # Joined messages parse as one, which has the entries of them all.
        if not any(parse(b"".join(file.nodes)).metadata_props for file in self.nets):
            return
        for op in np.flatnonzero(ops.alive & (ops.record != NONE)).tolist():
            record = self.nets[ops.net[op]].nodes[ops.record[op]]
            if parse(record).metadata_props:
                node = messages.raw("NodeProto").FromString(record)
                yield from _properties(node, owner="op", net=int(ops.net[op]), op=op)

    def _external_data(self, graph: Graph) -> Iterator[Row]:
        for tensor in self.external.tensors:
            location, offset, length = extent(tensor)
            source = self.external.files.get(location)
            end = None if offset is None or length is None else offset + length
            yield {
                "name": to_text(tensor.name),
                "location": location,
                "byte_offset": offset,
                "byte_length": length if (length or 0) < 2**63 else None,
                "is_present": bool(source and end is not None and end <= source.size),
            }


def _texts(message: Any, *fields: str) -> Row:
    return {field: to_text(getattr(message, field)) for field in fields}


def _signature(message: Any) -> Row:
    return _texts(message, "name", "overload") | {
        "domain": domain_of(to_text(message.domain)),
        "inputs": list(map(to_text, message.input)),
        "outputs": list(map(to_text, message.output)),
    }


def _properties(message: Any, **owner: Any) -> Iterator[Row]:
    return (owner | _texts(entry, "key", "value") for entry in message.metadata_props)
