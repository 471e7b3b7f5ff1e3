"""Complete the convolutions that leave their kernel, or even their axes, to their filter."""

from dataclasses import replace

import numpy as np

from netrule.formats.onnx.arguments import AS_THE_FILTER, FORMAT, OnnxDialect
from netrule.graph.graph import Graph, Role
from netrule.graph.settings import Settings
from netrule.graph.tensors import UNKNOWN

_CHANNEL_AXES = 2


def with_kernels_of_filters(graph: Graph, dialect: OnnxDialect) -> Graph:
    def filter_slot(settings: Settings) -> int | None:
        if settings.signature and (settings.spelling is None or AS_THE_FILTER in settings.kernel):
            for signature, _ in graph.signatures.all_by_type.get((FORMAT, settings.type), ()):
                if signature.cost == "convolution":
                    return [slot.name for slot in signature.inputs].index(signature.weights[0])
        return None

    rows = np.flatnonzero(graph.ops_where(filter_slot)).tolist()
    if not rows:
        return graph
    pool, chosen, flow = list(graph.settings), graph.ops.settings.copy(), graph.flow
    known: dict[tuple[int, tuple[int, ...]], int] = {}
    for row in rows:
        settings, inputs = pool[chosen[row]], flow.inputs[row]
        for blob in inputs[filter_slot(settings) :][:1]:
            tensor = graph.blobs.tensor[blob]
            type = tensor.type if tensor else graph.declared.get(graph.blob_name(blob), UNKNOWN)
            # A default may be overridden with whatever the input's type allows.
            is_settled = not tensor or graph.blobs.role[blob] == Role.WEIGHT
            sizes = (type.shape or ())[_CHANNEL_AXES:]
            kernel = tuple(size for size in sizes if isinstance(size, int) and size > 0)
            if kernel != sizes or not is_settled:
                kernel = (AS_THE_FILTER,) * len(sizes)
            if kernel:
                chosen[row] = known.setdefault((chosen[row], kernel), len(pool))
                if chosen[row] == len(pool):
                    op_type, domain, overload, encoded, _ = settings.args["node"]
                    counts = len(inputs), len(flow.outputs[row])
                    pool.append(dialect.read(op_type, domain, encoded, counts, overload, kernel))
    return replace(graph, settings=pool, ops=replace(graph.ops, settings=chosen))
