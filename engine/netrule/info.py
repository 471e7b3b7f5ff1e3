"""Summarise a model."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.tensors import TensorType
from netrule.graph.to_program import to_program
from netrule.ops.cost import op_costs
from netrule.ops.summary import blob_types, sample_types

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
        parameters=_total(sampled[blob].elements for blob in weights),
        weight_bytes=_total(sampled[blob].bytes for blob in weights),
        flops=_total(op_costs(graph, sampled).flops),
        peak_activation_bytes=_peak_activation_bytes(graph, sampled),
    )


def _peak_activation_bytes(graph: Graph, types: Sequence[TensorType]) -> int | None:
    """Return the most memory that inputs and results need at once, if each is freed when dead."""
    blobs, flow, end = graph.blobs, graph.flow, len(graph.ops) + 1
    is_needed = (flow.read_count > 0) | flow.is_output
    is_data = np.isin(blobs.role, (Role.ACTIVATION, Role.INPUT)) & (blobs.net == MAIN_NET)
    change = [0] * (end + 2)
    for blob in np.flatnonzero(is_data & is_needed).tolist():
        if (size := types[blob].bytes) is None:
            return None
        # A result that is written in place takes over its input's memory.
        change[flow.written_at[blob] + 1 + (blobs.overwrites[blob] >= 0)] += size
        change[end + 1 if flow.is_output[blob] else flow.last_read_at[blob] + 2] -= size
    return max(accumulate(change))


def _total(values: Iterable[int | None]) -> int | None:
    """Return the sum, which is unknown if any term is."""
    terms = list(values)
    return None if None in terms else sum(term or 0 for term in terms)
