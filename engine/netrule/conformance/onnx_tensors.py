"""The stored tensors of an ONNX model whose data does not fit their type and shape."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netrule.conformance.misfit import Misfit
from netrule.conformance.onnx_checker import refusal, too_new_a_type
from netrule.errors import NetruleError
from netrule.formats.onnx import tensors
from netrule.formats.onnx.external import ExternalData, extent
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.protobuf import to_text
from netrule.graph.graph import Graph

_ONE_FOR_ONE = tensors.NATIVE - {"complex64", "complex128"}
"""The types that store one number for each element."""


def initializer_misfits(graph: Graph) -> Iterator[Misfit]:
    assert isinstance(graph.facts, OnnxFacts)
    ir_version, blobs = graph.facts.file.header.ir_version, graph.blobs
    for net, file in enumerate(graph.facts.nets):
        faults = {s.name: fault for s in file.initializers if (fault := _fault(s))}
        for sparse in file.header.sparse_initializer:
            if fault := refusal("SparseTensorProto", sparse, ir_version):
                faults[to_text(sparse.values.name)] = fault
        for blob in np.flatnonzero(blobs.alive & (blobs.net == net)).tolist() if faults else ():
            if fault := faults.get(graph.blob_name(blob)):
                yield Misfit("tensor", fault, blob=blob)
        for dtype in sorted({stored.type.dtype or "" for stored in file.initializers}):
            yield from too_new_a_type(dtype, ir_version)


def attribute_tensor_misfits(attribute: Any, ir_version: int) -> Iterator[Misfit]:
    """Judge the tensors in a shallow AttributeProto."""
    for data in [attribute.t] if attribute.HasField("t") else attribute.tensors:
        stored = tensors.initializer_in(data, "")
        if fault := _fault(stored):
            yield Misfit("tensor", fault)
        yield from too_new_a_type(stored.type.dtype, ir_version)
    for sparse in [attribute.sparse_tensor] * attribute.HasField("sparse_tensor"):
        if fault := refusal("SparseTensorProto", sparse, ir_version):
            yield Misfit("tensor", fault)


def _fault(stored: tensors.Initializer) -> str | None:
    """Raw data is judged by its length. Only the rare other forms are read."""
    if stored.is_plain:
        return None
    head = stored.head
    wanted = tensors.raw_length(head)
    is_external = head.data_location == tensors.EXTERNAL
    if stored.bulk and stored.bulk.length == wanted and not is_external:
        return None
    fields = [f.name for f, value in head.ListFields() if f.name[-5:] == "_data" and value]
    fields = [name for name in fields if name != "external_data"]
    if is_external:
        length = extent(head)[2]
        if fields or not stored.is_whole:
            return "it has data both in the model and in another file"
        if wanted is None:
            return "its type or its shape cannot be kept in another file"
        if length is not None and length != wanted:
            return f"it has {length:,} bytes of external data, and its shape needs {wanted:,}"
        return None
    if len(fields) > 1:
        return f"it has values in both {fields[0]} and {fields[1]}"
    if fields and wanted == 0:
        return "its shape is empty, but it has values"
    if fields == ["raw_data"] and len(head.raw_data) == wanted:
        return None
    if len(fields) == 1 and fields != ["raw_data"] and stored.type.dtype in _ONE_FOR_ONE:
        count = len(getattr(head, fields[0]))
        if count != stored.type.elements:
            return f"it has {count:,} values for {stored.type}"
    return _unreadable(stored)


def _unreadable(stored: tensors.Initializer) -> str | None:
    load = tensors.as_tensor(stored, ExternalData(stored.source).locate).load
    try:
        assert load
        load()
    except NetruleError as problem:
        return problem.diagnostics[0].message.partition(f'"{stored.name}": ')[2]
    return None
