"""A graph's types and costs, for the tables and for `netrule info`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.program import Program
from netrule.graph.tensors import TensorType
from netrule.graph.to_program import to_program
from netrule.ops.inference import infer, input_types


def blob_types(graph: Graph) -> list[TensorType]:
    """Return each blob's type in every run: with a symbolic batch, unless the file fixes that."""
    program = to_program(graph)
    given = program.declared if graph.format == "onnx" else input_types(program)
    return _inferred(graph, program, {**given, **graph.known_types})


def sample_types(graph: Graph) -> list[TensorType]:
    """Return each blob's type at the batch size that the inputs declare, or else at 1."""
    program = to_program(graph)
    return _inferred(graph, program, _at_sample_batch(program))


def _at_sample_batch(program: Program) -> dict[int, TensorType]:
    """Return the declared types, with a batch of 1 where they leave it free."""
    return {
        blob: type._replace(shape=(1, *type.shape[1:]))
        if type.shape and not isinstance(type.shape[0], int)
        else type
        for blob, type in program.declared.items()
    }


def _inferred(graph: Graph, program: Program, given: Mapping[int, TensorType]) -> list[TensorType]:
    if graph.format != "onnx":
        return infer(program, given)
    from netrule.ops.onnx_inference import infer_onnx

    return infer_onnx(program, given)


def peak_activation_bytes(graph: Graph, types: Sequence[TensorType]) -> int | None:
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


def total(values: Iterable[int | None]) -> int | None:
    """Return the sum, which is unknown if any term is."""
    terms = list(values)
    return None if None in terms else sum(term or 0 for term in terms)
