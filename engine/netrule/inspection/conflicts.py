"""The table `conflicts`: the contradictions that shape inference meets."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from netrule.conformance.misfit import Misfit
from netrule.conformance.onnx_sizes import size_clashes
from netrule.conformance.schemas import caffe2_schema
from netrule.formats.onnx import messages
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.tensors import read_type
from netrule.formats.protobuf import to_text
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.tensors import TensorType
from netrule.inspection import Columns, as_columns
from netrule.ops.dims import dtypes_clash, shapes_clash
from netrule.ops.summary import inference_of

_OF_TYPES = re.compile(
    r"TypeInferenceError|typestr|inconsistent type|element type|takes .* here, not"
    r"|must be [\w ]+, and is \w+\["
)
_OF_NETRULE = re.compile(r"not supported|the limit|too many$|may be in training mode")
"""What netrule's own kernels refuse says nothing against a model."""
_OF_LAYOUTS = "only in the order"
_TAGS = re.compile(r"\[\w+InferenceError\] *")


def conflicts(graph: Graph) -> Columns:
    inference = inference_of(graph)
    found = []
    needs_other_device = graph.format == "caffe2" and any(
        "lacks_cpu" in (caffe2_schema(settings.type) or ()) for settings in graph.settings
    )
    clashes = size_clashes(graph, inference.types) if graph.format == "onnx" else ()
    for op, failure in (dict(clashes) | inference.failures).items():
        message = " ".join(str(failure).split())
        cause = "type" if _OF_TYPES.search(message) else "shape"
        if _is_certain(graph, op, cause, message, needs_other_device):
            given = ", ".join(str(inference.types[blob]) for blob in graph.flow.inputs[op][:8])
            found.append(Misfit(cause, f"({given}): {_TAGS.sub('', message)}", op))
    if isinstance(graph.facts, OnnxFacts):
        found += _misdeclared(graph, graph.facts, inference.types)
    return as_columns(Misfit._fields, found)


def _is_certain(graph: Graph, op: int, cause: str, message: str, needs_other_device: bool) -> bool:
    is_onnx = graph.format == "onnx"
    if graph.ops.net[op] != MAIN_NET:
        # A branch may be for other shapes than these, and never run with them.
        return is_onnx and cause == "type"
    if is_onnx:
        return True
    placements, placement = graph.flow.placement
    placed = placements[placement[op]]
    if (cause == "type" or _OF_LAYOUTS in message) and (placed.device_type or placed.engine):
        return False  # Other devices and engines take other types and layouts.
    return not _OF_NETRULE.search(message) and (cause == "shape" or not needs_other_device)


def _misdeclared(graph: Graph, facts: OnnxFacts, types: list[TensorType]) -> Iterator[Misfit]:
    blobs = graph.blobs
    for net, file in enumerate(facts.nets):
        rows = np.flatnonzero(blobs.alive & (blobs.net == net) & (blobs.role != Role.CAPTURE))
        by_name = dict(zip(blobs.name[rows].tolist(), rows.tolist(), strict=True))
        named = {graph.names[name]: blob for name, blob in by_name.items()}
        header, seen = file.header, set()
        for info in (*header.input, *header.output, *header.value_info):
            if (blob := named.get(to_text(info.name))) is None:
                continue
            stated, tensor = _stated(info.type.SerializeToString()), blobs.tensor[blob]
            actual = tensor.type if tensor and blob not in seen else types[blob]
            seen.add(blob)
            if stated != actual and (cause := _difference(stated, actual, net == MAIN_NET)):
                yield Misfit(cause, f"is declared as {stated}, but is {actual}", blob=blob)


@lru_cache(4096)
def _stated(encoded: bytes) -> TensorType:
    info = messages.raw("ValueInfoProto")()
    info.type.MergeFromString(encoded)
    return read_type(info)


def _difference(stated: TensorType, actual: TensorType, with_shapes: bool) -> str | None:
    if dtypes_clash(stated, actual):
        return "declared_type"
    return "declared_shape" if with_shapes and shapes_clash(stated, actual) else None
