"""Give a kind to the convolutions that leave even the number of their axes to their filter."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrule.formats.onnx.arguments import FORMAT, OnnxDialect
from netrule.graph.graph import Graph
from netrule.graph.settings import Settings
from netrule.graph.tensors import UNKNOWN

_CHANNEL_AXES = 2


def with_axes_of_filters(graph: Graph, dialect: OnnxDialect) -> Graph:
    def filter_slot(settings: Settings) -> int | None:
        if settings.spelling is None and settings.signature:
            for signature, _ in graph.signatures.all_by_type.get((FORMAT, settings.type), ()):
                if signature.cost == "convolution":
                    return [slot.name for slot in signature.inputs].index(signature.weights[0])
        return None

    rows = np.flatnonzero(graph.ops_where(filter_slot)).tolist()
    if not rows:
        return graph
    pool, chosen, flow = list(graph.settings), graph.ops.settings.copy(), graph.flow
    known: dict[tuple[int, int], int] = {}
    for row in rows:
        settings, inputs = pool[chosen[row]], flow.inputs[row]
        for blob in inputs[filter_slot(settings) :][:1]:
            tensor = graph.blobs.tensor[blob]
            type = tensor.type if tensor else graph.declared.get(graph.blob_name(blob), UNKNOWN)
            if (axes := len(type.shape or ()) - _CHANNEL_AXES) > 0:
                chosen[row] = known.setdefault((chosen[row], axes), len(pool))
                if chosen[row] == len(pool):
                    op_type, domain, overload, encoded, _ = settings.args["node"]
                    counts = len(inputs), len(flow.outputs[row])
                    pool.append(dialect.read(op_type, domain, encoded, counts, overload, axes))
    return replace(graph, settings=pool, ops=replace(graph.ops, settings=chosen))
