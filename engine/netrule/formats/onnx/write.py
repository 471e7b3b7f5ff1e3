"""Write a rewritten graph as an ONNX model without its initializers, copying untouched nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netrule.formats import wire
from netrule.formats.changes import renamed_ops
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import GRAPH_FIELD, NODE_FIELD
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.tensors import value_info
from netrule.formats.protobuf import to_bytes
from netrule.graph.columns import NONE, objects
from netrule.graph.graph import MAIN_NET, Form, Graph
from netrule.graph.tensors import TensorType


def write_skeleton(
    file: ModelFile, original: Graph | None, graph: Graph, types: Callable[[], Sequence[TensorType]]
) -> bytes:
    """Return the model of `graph`, which rules made from `original`, the graph of `file`.

    Without `original`, every node is new. `types` is called only for a new input or output.
    """
    names = objects(map(to_bytes, graph.names))[graph.blobs.name]
    header = messages.raw("GraphProto").FromString(file.graph.header.SerializeToString())
    known = {
        info.name: info
        for side in (header.value_info, header.output, header.input)
        for info in side
    }
    ports = graph.ports.take((graph.ports.net == MAIN_NET) & (graph.ports.form != Form.IMPLIED))

    def described(blob: int) -> bytes:
        tensor, name = graph.blobs.tensor[blob], graph.blob_name(blob)
        if tensor and not tensor.fill:
            info = value_info(name, tensor.type)
        elif names[blob] in known:
            info = known[names[blob]]
        else:
            info = value_info(name, graph.declared.get(name) or types()[blob])
        encoded: bytes = info.SerializeToString()
        return encoded

    sides = [
        list(map(described, ports.blob[ports.is_output == side].tolist())) for side in (False, True)
    ]
    computed = set(names[graph.flow.writes.blob]) - set(names[ports.blob])
    stored = set(names[graph.blobs.alive & (graph.blobs.tensor != None)])  # noqa: E711
    inner = [
        i.SerializeToString() for i in header.value_info if i.name in computed or i.name in stored
    ]
    for field, infos in zip(("input", "output", "value_info"), (*sides, inner), strict=True):
        header.ClearField(field)
        for info in infos:
            getattr(header, field).add().MergeFromString(info)
    sparse = [s.SerializeToString() for s in header.sparse_initializer if s.values.name in stored]
    header.ClearField("sparse_initializer")
    for tensor in sparse:
        header.sparse_initializer.add().MergeFromString(tensor)
    nodes = (wire.field(NODE_FIELD, node) for node in _nodes(file, original, graph, names))
    body = b"".join([*nodes, header.SerializeToString()])
    before, after = around_graph(file.header)
    return b"".join([before, wire.header(GRAPH_FIELD, len(body)), body, after])


def around_graph(header: Any) -> tuple[bytes, bytes]:
    """Return the encoded fields of a ModelProto that come before its graph, and after it."""
    encoded = header.SerializeToString()
    early = {
        field.name: value for field, value in header.ListFields() if field.number < GRAPH_FIELD
    }
    length = type(header)(**early).ByteSize()
    return encoded[:length], encoded[length:]


def _nodes(file: ModelFile, original: Graph | None, graph: Graph, names: Any) -> list[bytes]:
    ops, flow, parse = graph.ops, graph.flow, messages.raw("NodeProto").FromString
    first_new = len(original.ops) if original else 0
    is_touched = renamed_ops(original, graph) if original else np.ones(len(ops), bool)
    rows = graph.ops_in_order()
    node_names = {to_bytes(name) for name in ops.name[rows[rows < first_new]]}
    nodes = []
    for row, source, touched in zip(
        rows.tolist(), ops.record[rows].tolist(), is_touched[rows].tolist(), strict=True
    ):
        record = file.graph.nodes[source] if original and source != NONE else b""
        if touched:
            node = parse(record)
            node.input[:], node.output[:] = (
                names[list(flow.inputs[row])],
                names[list(flow.outputs[row])],
            )
            if row >= first_new:
                settings = graph.settings[ops.settings[row]]
                node.op_type = to_bytes(settings.type)
                for field in ("attribute", "domain", "overload"):
                    node.ClearField(field)
                if settings.domain:
                    node.domain = to_bytes(settings.domain)
                for attribute in settings.stored:
                    node.attribute.add().MergeFromString(attribute.encoded)
                # ONNX Runtime refuses two nodes of one name.
                if node.name in node_names:
                    node.ClearField("name")
                node_names.add(node.name)
            record = node.SerializeToString()
        nodes.append(record)
    return nodes
