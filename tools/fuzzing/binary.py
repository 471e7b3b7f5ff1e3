"""Binary models of both formats: load, shapes, every table, save and reload."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import netrule
from fuzzing import nets
from netrule.database.rows import tables_of
from netrule.errors import NetruleError
from netrule.formats.caffe2 import messages as caffe2_messages
from netrule.formats.caffe2.text import looks_like_text
from netrule.formats.onnx import messages as onnx_messages
from netrule.formats.protobuf import to_bytes
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tables import tables

seeds, mutate = nets.seeds, nets.mutate

_RUN_RULES = {"as_onnx", "off_onednn"}
"""These take too long here. The fuzzer of commands fills them."""
_STORED = [n for n, table in tables().items() if not table.sql and n not in _RUN_RULES]
_MOST_COMPARED = 1 << 16


def check(data: bytes, folder: Path) -> None:
    path = nets.write(data, folder)
    model = netrule.load(path)
    content = path.read_bytes()
    is_onnx = model.graph.format == "onnx"
    if is_onnx:
        proto = onnx_messages.raw("ModelProto").FromString(content)
        _check_ops(model.graph, [(n.op_type, n.input, n.output) for n in proto.graph.node])
        _check_initializers(model.graph, proto.graph)
    elif looks_like_text(content[:4096]):
        return
    else:
        check_net(model.graph, caffe2_messages.raw("NetDef").FromString(content))
    model.info()
    for table in tables_of([model.graph], [0], [n for n in _STORED if n != "unreadable"]).values():
        table.validate(full=True)
    saved = folder / "saved" / ("model.onnx" if is_onnx else "predict_net.pb")
    model.save(saved if is_onnx else saved.parent)
    assert saved.read_bytes() == content, "an untouched model was saved with other bytes"
    try:
        again = netrule.load(saved)
    except NetruleError as problem:
        raise AssertionError(f"what was saved does not load: {problem}") from None
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs), "the interface changed"


def check_net(graph: Graph, net: Any) -> None:
    _check_ops(graph, [(op.type, op.input, op.output) for op in net.op])


def _check_ops(graph: Graph, expected: list[tuple[bytes, Any, Any]]) -> None:
    ops, edges = graph.ops_in_order(), graph.edges
    assert len(ops) == len(expected), "the number of ops differs from protobuf's"
    for op, (type, *sides) in zip(ops, expected, strict=True):
        assert to_bytes(graph.settings[graph.ops.settings[op]].type) == type, "an op's type differs"
        for writes, names in enumerate(sides):
            for edge in np.flatnonzero((edges.op == op) & (edges.writes == writes)):
                if (slot := edges.slot[edge]) >= 0:
                    name = to_bytes(graph.blob_name(edges.blob[edge]))
                    assert name == names[slot], "a blob's name differs from protobuf's"
            slots = edges.slot[(edges.op == op) & (edges.writes == writes)].tolist()
            assert {i for i, name in enumerate(names) if name} <= set(slots), "an edge is lost"


def _check_initializers(graph: Graph, proto: Any) -> None:
    stored = {tensor.name: tensor for tensor in proto.initializer}
    for blob in np.flatnonzero(graph.blobs.net == MAIN_NET):
        ours, theirs = graph.blobs.tensor[blob], stored.get(to_bytes(graph.blob_name(blob)))
        if not ours or theirs is None or ours.fill != "initializer" or theirs.data_location:
            continue
        if (ours.type.elements or 0) > _MOST_COMPARED or (value := ours.sound_value()) is None:
            continue
        with suppress(ValueError, TypeError):
            tensor = onnx.TensorProto.FromString(theirs.SerializeToString())
            expected = onnx.numpy_helper.to_array(tensor)
            assert (value.dtype, value.shape) == (expected.dtype, expected.shape), "a type differs"
            texts = {str(each.ravel().tolist()) for each in (value, expected)}
            assert len(texts) == 1, "a weight differs from onnx's"
