"""Write a rewritten graph as an ONNX model without its initializers, copying untouched nodes."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np

from netrule.formats import wire
from netrule.formats.changes import renamed_ops
from netrule.formats.encoding import encoded_names, framed, name_fields
from netrule.formats.onnx import messages
from netrule.formats.onnx.messages import GRAPH_FIELD, NODE_FIELD
from netrule.formats.onnx.model_file import ModelFile, domain_of
from netrule.formats.onnx.nested import rename_locals
from netrule.formats.onnx.references import training_names
from netrule.formats.onnx.tensors import value_info
from netrule.formats.protobuf import to_bytes, to_text
from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.settings import Settings
from netrule.graph.tensors import Array, TensorType

Types = Callable[[], Sequence[TensorType]]


def write_skeleton(file: ModelFile, original: Graph | None, graph: Graph, types: Types) -> bytes:
    """Return the model of `graph`, which rules made from `original`, the graph of `file`.

    Without `original`, every node is new. `types` is called only for a new input or output.
    """
    present = cache(lambda: set(encoded_names(graph, _own(graph))))
    header, model = deepcopy(file.graph.header), deepcopy(file.header)
    _describe_values(header, original, graph, types)
    _keep(header.sparse_initializer, lambda sparse: sparse.values.name in present())
    # Rules keep whatever these name. Only a cut removes it.
    _keep(header.quantization_annotation, lambda note: note.tensor_name in present())
    if original and model.training_info:
        lost = {original.blob_name(b) for b in _own(original)}
        lost -= {graph.blob_name(b) for b in _own(graph)}
        _keep(model.training_info, lambda info: lost.isdisjoint(training_names(info)))
    used = np.flatnonzero(np.bincount(graph.ops.settings[graph.ops.alive]))
    for domain in sorted({graph.settings[s].domain for s in used.tolist()} - {"", *file.opsets}):
        model.opset_import.add(domain=to_bytes(domain), version=1)
    body = framed(NODE_FIELD, _nodes(file, original, graph)) + header.SerializeToString()
    before, after = around_graph(model)
    return b"".join([before, wire.header(GRAPH_FIELD, len(body)), body, after])


def around_graph(header: Any) -> tuple[bytes, bytes]:
    """Return the encoded fields of a ModelProto that come before its graph, and after it."""
    encoded = header.SerializeToString()
    early = {f.name: value for f, value in header.ListFields() if f.number < GRAPH_FIELD}
    length = type(header)(**early).ByteSize()
    return encoded[:length], encoded[length:]


def _own(graph: Graph) -> Array:
    return np.flatnonzero(graph.blobs.alive & (graph.blobs.net == MAIN_NET) & ~graph.blobs.omitted)


def _keep(items: Any, test: Callable[[Any], bool]) -> None:
    _refill(items, filter(test, items))


def _refill(items: Any, new: Iterable[Any]) -> None:
    encoded = [item.SerializeToString() for item in new]
    del items[:]
    for item in encoded:
        items.add().MergeFromString(item)


def _describe_values(header: Any, original: Graph | None, graph: Graph, types: Types) -> None:
    """Set a GraphProto's inputs, outputs and value_info."""
    inputs, outputs, inner = (
        {info.name: info for info in side}
        for side in (header.input, header.output, header.value_info)
    )
    ports = graph.ports.take((graph.ports.net == MAIN_NET) & (graph.ports.form != Form.IMPLIED))

    def described(blob: int, stated: dict[bytes, Any]) -> Any:
        name, tensor = graph.blob_name(blob), graph.blobs.tensor[blob]
        if info := stated.get(to_bytes(name)) or inputs.get(to_bytes(name)):
            return deepcopy(info)
        info = inner.get(to_bytes(name))
        # An input or an output must state its rank, which value_info need not.
        is_tensor = not info or not info.type.ByteSize() or info.type.HasField("tensor_type")
        if info and (not is_tensor or info.type.tensor_type.HasField("shape")):
            return deepcopy(info)
        return value_info(name, tensor.type if tensor else types()[blob])

    sides = [
        [described(blob, stated) for blob in ports.blob[ports.is_output == side].tolist()]
        for side, stated in ((False, inputs), (True, outputs))
    ]
    # What the file says of a value follows it, since another value may have its name by now.
    kept = {}
    if original and inner:
        own = _own(original)
        own = own[
            graph.blobs.alive[own] & ~np.isin(own, np.setdiff1d(ports.blob, original.ports.blob))
        ]
        kept = dict(zip(encoded_names(original, own), encoded_names(graph, own), strict=True))
    _refill(header.input, sides[0])
    _refill(header.output, sides[1])
    _keep(header.value_info, lambda info: info.name in kept)
    for info in header.value_info:
        info.name = kept[info.name]


def _nodes(file: ModelFile, original: Graph | None, graph: Graph) -> list[bytes]:
    ops, parse = graph.ops, messages.raw("NodeProto").FromString
    first_new = len(original.ops) if original else 0
    is_touched = renamed_ops(original, graph) if original else np.ones(len(ops), bool)
    clashes = _clashing_locals(graph)
    is_touched[list(clashes)] = True
    rows = graph.ops_in_order()
    node_names = set(map(to_bytes, set(ops.name[rows[rows < first_new]].tolist())))
    sources = ops.record[rows].tolist() if original else [NONE] * len(rows)
    nodes = [b"" if source == NONE else file.graph.nodes[source] for source in sources]
    touched = np.flatnonzero(is_touched[rows])
    rows = rows[touched]
    input_counts, output_counts = (
        np.bincount(edges.op[edges.slot != NONE], minlength=len(ops))[rows]
        for edges in (graph.flow.reads, graph.flow.writes)
    )
    spelt = cache(_spelt)
    columns = (touched, rows, ops.settings[rows], input_counts, output_counts)
    for names, at, row, settings, inputs, outputs in zip(
        name_fields(graph, rows), *(column.tolist() for column in columns), strict=True
    ):
        node = parse(nodes[at])
        if row >= first_new:
            _respell(node, graph.settings[settings], spelt(graph.settings[settings]))
            # ONNX Runtime refuses two nodes of one name.
            if node.name in node_names:
                node.ClearField("name")
            node_names.add(node.name)
        else:
            # An old node keeps any empty names at the end of its lists.
            del node.input[:inputs], node.output[:outputs]
        if row in clashes:
            rename_locals(node, clashes[row])
        nodes[at] = names + node.SerializeToString()
    return nodes


def _respell(node: Any, settings: Settings, spelt: bytes) -> None:
    for field in ("input", "output", "attribute", "overload", "device_configurations"):
        node.ClearField(field)
    if domain_of(to_text(node.domain)) != settings.domain:
        node.domain = to_bytes(settings.domain)
    node.MergeFromString(spelt)


def _spelt(settings: Settings) -> bytes:
    """Return a node that has only a type and attributes."""
    node = messages.raw("NodeProto")(op_type=to_bytes(settings.type))
    for attribute in settings.stored:
        node.attribute.add().MergeFromString(attribute.encoded)
    return bytes(node.SerializeToString())


def _clashing_locals(graph: Graph) -> dict[int, dict[bytes, bytes]]:
    """Return, by op, new names for its subgraphs' results whose names are now taken before it."""
    if len(graph.nets) == 1:
        return {}
    blobs, own, taken = graph.blobs, _own(graph), set(graph.names)
    defined_at = np.full(len(graph.names), len(graph.ops))
    defined_at[blobs.name[own]] = graph.flow.written_at[own]
    is_local = (blobs.net != MAIN_NET) & (blobs.role == Role.ACTIVATION) & ~blobs.omitted
    result: dict[int, dict[bytes, bytes]] = {}
    for blob in np.flatnonzero(is_local & blobs.alive & np.isin(blobs.name, blobs.name[own])):
        owner = graph.nets[blobs.net[blob]].owner
        while graph.ops.net[owner] != MAIN_NET:
            owner = graph.nets[graph.ops.net[owner]].owner
        if defined_at[blobs.name[blob]] < graph.ops.position[owner]:
            name = fresh = graph.blob_name(blob)
            while fresh in taken:
                fresh += "_local"
            taken.add(fresh)
            result.setdefault(owner, {})[to_bytes(name)] = to_bytes(fresh)
    return result
