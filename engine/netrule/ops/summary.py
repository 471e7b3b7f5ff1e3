"""The types of a graph's blobs, whatever its format."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.tensors import TensorType


class Inferred(NamedTuple):
    types: list[TensorType]
    """By blob."""
    failures: dict[int, str]
    """Why each op that cannot take its inputs cannot. Its outputs have unknown types."""


_inferred: WeakKeyDictionary[Graph, Inferred] = WeakKeyDictionary()


def inference_of(graph: Graph) -> Inferred:
    """Return what holds in every run: with a symbolic batch, unless the file fixes that."""
    if graph not in _inferred:
        given = _declared(graph)
        if graph.format != "onnx":
            from netrule.ops.inference import with_symbolic_batch

            given = with_symbolic_batch(given)
        _inferred[graph] = _infer(graph, {**given, **graph.known_types})
    return _inferred[graph]


def blob_types(graph: Graph) -> list[TensorType]:
    return inference_of(graph).types.copy()


def sample_types(graph: Graph) -> list[TensorType]:
    """Return each blob's type at the batch size that the inputs declare, or else at 1."""
    declared = _declared(graph)
    sampled = {
        blob: type._replace(shape=(1, *type.shape[1:]))
        for blob, type in declared.items()
        if type.shape and not isinstance(type.shape[0], int)
    }
    if graph.format == "onnx" and not sampled and not graph.known_types:
        return blob_types(graph)
    return _infer(graph, declared | sampled).types


def _declared(graph: Graph) -> dict[int, TensorType]:
    blobs = graph.blobs
    is_fed = (blobs.role == Role.INPUT) | (blobs.role == Role.UNUSED)
    rows = np.flatnonzero(is_fed & blobs.alive & (blobs.net == MAIN_NET)).tolist()
    by_name = {graph.blob_name(blob): blob for blob in rows}
    return {blob: graph.declared[name] for name, blob in by_name.items() if name in graph.declared}


def _infer(graph: Graph, given: Mapping[int, TensorType]) -> Inferred:
    if graph.format == "onnx":
        from netrule.ops.onnx.inference import OnnxInference

        return Inferred(*OnnxInference(graph).infer(given))
    from netrule.graph.to_program import to_program
    from netrule.ops.inference import infer

    failures: dict[int, str] = {}
    types = infer(to_program(graph), given, failures=failures)
    return Inferred(types, {int(graph.flow.producer[blob]): why for blob, why in failures.items()})
