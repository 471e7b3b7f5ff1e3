"""Summarise a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.tensors import TensorType
from netrule.graph.to_program import to_program
from netrule.ops.cost import op_costs
from netrule.ops.summary import blob_types, peak_activation_bytes, sample_types, total

_OUTPUT_EVIDENCE = {
    Form.IMPLIED: "nothing reads it, and the net declares no outputs",
    Form.LIST: "listed as an output",
    Form.OP: "read by an Export op",
}


class Port(NamedTuple):
    name: str
    type: TensorType
    evidence: str


class Info(NamedTuple):
    """A figure is None if it needs a shape that is not known."""

    path: str
    init_path: str | None
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    op_counts: Mapping[str, int]
    weights: int
    missing_weights: int
    parameters: int | None
    weight_bytes: int | None
    flops: int | None
    peak_activation_bytes: int | None


def suitable_inputs(graph: Graph) -> dict[str, TensorType]:
    """Return one choice of types for the inputs on which the shapes work out, if one is found."""
    from netrule.ops.input_search import find_input_types

    program = to_program(graph)
    read = {name: blob for name, blob in program.inputs.items() if graph.flow.read_count[blob]}
    types = find_input_types(program, list(read.values()))
    return {name: types[blob] for name, blob in read.items()} if types else {}


def summarise(graph: Graph) -> Info:
    blobs, ports = graph.blobs, graph.ports.take(graph.ports.net == MAIN_NET)
    symbolic, sampled = blob_types(graph), sample_types(graph)
    is_input = np.isin(blobs.role, (Role.INPUT, Role.UNUSED))
    inputs = dict.fromkeys(
        [*ports.blob[is_input[ports.blob]].tolist(), *np.flatnonzero(is_input).tolist()]
    )
    results = ports.take(ports.is_output)
    outputs = dict(zip(results.blob.tolist(), results.form.tolist(), strict=True))
    weights = np.flatnonzero((blobs.role == Role.WEIGHT) & ~blobs.omitted).tolist()
    types = Counter(graph.settings[settings].type for settings in graph.ops.settings.tolist())
    return Info(
        path=graph.path,
        init_path=graph.init_path,
        inputs=[Port(graph.blob_name(b), symbolic[b], blobs.evidence[b]) for b in inputs],
        outputs=[
            Port(graph.blob_name(b), symbolic[b], _OUTPUT_EVIDENCE[f]) for b, f in outputs.items()
        ],
        op_counts=dict(types.most_common()),
        weights=len(weights),
        missing_weights=sum(not blobs.tensor[blob] for blob in weights),
        parameters=total(sampled[blob].elements for blob in weights),
        weight_bytes=total(sampled[blob].bytes for blob in weights),
        flops=total(op_costs(graph, sampled).flops),
        peak_activation_bytes=peak_activation_bytes(graph, sampled),
    )
