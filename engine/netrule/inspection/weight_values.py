"""The table `weight_values`: what is in each stored tensor, read one at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netrule.errors import NetruleError
from netrule.graph.graph import Graph, Role
from netrule.graph.tensors import Array, Quantized, Tensor, is_repetition
from netrule.inspection import Columns, as_columns

_COLUMNS = ("blob", "elements", "nans", "infinities", "smallest", "largest", "problem")
_BLOCK = 1 << 18


def weight_values(graph: Graph) -> Columns:
    rows = []
    for blob, tensor in _stored(graph):
        if tensor.load is None or tensor.type.dtype == "string":
            continue
        try:
            rows.append((blob, *_summary(tensor.load()), None))
        except NetruleError as problem:
            rows.append((blob, *[None] * 5, problem.diagnostics[0].message))
    return as_columns(_COLUMNS, rows)


def _stored(graph: Graph) -> Iterator[tuple[int, Tensor]]:
    """Yield the weights, ONNX's defaults of inputs, and what ops hold in their arguments."""
    blobs = graph.blobs
    is_weight = (blobs.role == Role.WEIGHT) | (graph.format == "onnx")
    for blob in np.flatnonzero(blobs.alive & is_weight & ~blobs.omitted).tolist():
        if tensor := blobs.tensor[blob]:
            yield blob, tensor
    holds = graph.ops_where(lambda settings: isinstance(settings.args.get("values"), Tensor))
    for op in np.flatnonzero(holds).tolist():
        for blob in graph.flow.outputs[op][:1]:
            yield blob, graph.settings[graph.ops.settings[op]].args["values"]


def _summary(value: Array | Quantized) -> tuple[Any, ...]:
    data = value.data if isinstance(value, Quantized) else value
    repeats = data.size if is_repetition(data) else 1
    flat = np.asarray(data[(0,) * data.ndim] if repeats > 1 else data).reshape(-1)
    nans = infinities = 0
    ends: list[float] = []
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        if block.dtype.kind == "c":
            block = np.abs(block)
        elif block.dtype.kind not in "iub" and block.dtype.itemsize < 4:
            block = block.astype(np.float32)
        low, high = float(block.min()), float(block.max())
        if not np.isfinite([low, high]).all():
            nans += int(np.isnan(block).sum())
            infinities += int(np.isinf(block).sum())
            if not (block := block[np.isfinite(block)]).size:
                continue
            low, high = float(block.min()), float(block.max())
        ends += (low, high)
    if isinstance(value, Quantized):
        ends = [(end - value.zero_point) * value.scale for end in ends]
    smallest, largest = min(ends, default=None), max(ends, default=None)
    return data.size, nans * repeats, infinities * repeats, smallest, largest
