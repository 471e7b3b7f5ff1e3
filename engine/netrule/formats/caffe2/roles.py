"""Work out which blobs are fed and which are weights. Caffe2 files do not say.

An init net may fill an input with a placeholder. Taking that for a constant would fold the input
away, so each doubt is settled in favour of an input.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from netrule.graph.columns import NONE, distinct_rows, mask
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.settings import Settings
from netrule.graph.signatures import slot_name
from netrule.graph.tensors import Array, Tensor

_INPUT_NAME = re.compile(
    r"(^|[/.])((data|input|image|img|label)s?([_:.]?\d+)?"
    r"|(data|input)_(?!(w|b|k|weights?|bias|scale|shift|mean|std|var|shape)$)[a-z\d]+)$",
    re.IGNORECASE,
)
_PLAIN, _INDICES, _WEIGHT, _FED, _DATA = range(5)


def assign_roles(graph: Graph, fed: Mapping[str, str]) -> Graph:
    """Return the graph with each source's role and evidence. `fed` gives that of known inputs."""
    blobs, flow = graph.blobs, graph.flow
    is_source = (blobs.net == MAIN_NET) & (blobs.role == Role.INPUT)
    is_filled = blobs.tensor != None  # noqa: E711
    is_used = (flow.read_count > 0) | flow.is_output
    uses = _uses(graph)
    as_weight = mask(len(blobs), flow.reads.blob[uses == _WEIGHT])
    as_fed = mask(len(blobs), flow.reads.blob[uses == _FED])
    role, evidence = blobs.role.copy(), blobs.evidence.copy()

    def settle(rows: Array | int, new_role: Role, reason: str) -> None:
        role[rows], evidence[rows] = new_role, reason

    settle(role == Role.UNDEFINED, Role.UNDEFINED, "listed as an output, but nothing defines it")
    settle(is_source, Role.INPUT, "read, and no init net fills it")
    settle(is_source & ~is_used, Role.UNUSED, "listed as an input, but nothing reads or fills it")
    only_as_weight = as_weight & ~mask(len(blobs), flow.reads.blob[uses >= _FED])
    settle(is_source & only_as_weight, Role.WEIGHT, "read as a weight, but no init net fills it")
    if hidden := {name for s in graph.settings if s.signature for name in s.signature.hidden}:
        is_hidden = np.array([name in hidden for name in graph.names])[blobs.name]
        settle(is_source & is_hidden, Role.UNUSED, "optional: an op reads it by name if it is fed")
        only_as_weight |= is_hidden
    if (is_source & only_as_weight).any() and not is_filled.any():
        leads = mask(len(blobs), flow.reads.blob[(flow.reads.slot <= 0) | (uses == _FED)])
        beside = (role == Role.INPUT) & ~leads & ~flow.is_output & is_source
        settle(beside, Role.WEIGHT, "read only beside other data, in a net that lacks its weights")
    settle(is_source & is_filled, Role.WEIGHT, "filled by the init net")

    # A stored table is looked up by fed indices: stored ones would make the lookup pointless.
    lookups = flow.reads.take(uses == _INDICES)
    for op, indices in zip(lookups.op.tolist(), lookups.blob.tolist(), strict=True):
        table = blobs.tensor[flow.inputs[op][0]]
        if table and table.type.dtype == "float32" and len(table.type.shape or ()) > 1:
            as_fed[indices] = only_as_weight[flow.inputs[op][0]] = True

    doubtful = is_source & is_filled & is_used & ~only_as_weight
    for blob in np.flatnonzero(doubtful).tolist():
        if as_fed[blob]:
            settle(blob, Role.INPUT, "filled, but read where an op expects a fed value")
        elif _INPUT_NAME.search(graph.blob_name(blob)):
            settle(blob, Role.INPUT, "filled, but named like an input")
        elif _is_stand_in(blobs.tensor[blob]):
            settle(blob, Role.INPUT, "filled with the single zero that exporters put in inputs")
    if fed:
        for blob in np.flatnonzero(is_source).tolist():
            if reason := fed.get(graph.blob_name(blob)):
                settle(blob, Role.INPUT, reason)
    doubtful &= role == Role.WEIGHT
    if doubtful.any():
        for blob in _starts_of_data(graph, uses, role == Role.INPUT, doubtful):
            settle(blob, Role.INPUT, "filled, but the net's data flows from it")
    return replace(graph, blobs=replace(blobs, role=role, evidence=evidence))


def _uses(graph: Graph) -> Array:
    """Return what each read is to its op."""
    reads = graph.flow.reads
    settings = graph.ops.settings[reads.op]
    first, index = distinct_rows(settings, reads.slot)
    pairs = zip(settings[first].tolist(), reads.slot[first].tolist(), strict=True)
    uses: Array = np.array([_use(graph.settings[s], slot) for s, slot in pairs], np.int64)[index]
    # A nested net's use of a blob counts for the outer blob of that name.
    inner = graph.ops.net[reads.op] != MAIN_NET
    if inner.any():
        names = graph.blobs.name[reads.blob]
        for use in (_WEIGHT, _FED):
            uses[(reads.slot == NONE) & np.isin(names, names[inner & (uses == use)])] = use
    return uses


def _use(settings: Settings, slot: int) -> int:
    signature = settings.signature
    if signature is None or slot == NONE:
        return _PLAIN
    name = slot_name(signature.inputs, slot)
    if name in signature.fed:
        return _FED
    if name == "indices":
        return _INDICES
    if signature.weights_if and not settings.args[signature.weights_if]:
        return _PLAIN
    if name in signature.weights:
        return _WEIGHT
    return _DATA if slot == 0 and signature.weights and not signature.weights_if else _PLAIN


def _is_stand_in(tensor: Tensor) -> bool:
    """Whether a tensor is what translators and exporters fill an input with."""
    if tensor.load is None or tensor.type.elements not in (0, 1):
        return False
    is_usual = (
        tensor.fill == "ConstantFill" or tensor.type.shape == (1, 1) or not tensor.type.elements
    )
    value = tensor.load()
    return is_usual and isinstance(value, np.ndarray) and not value.any()


def _starts_of_data(graph: Graph, uses: Array, is_input: Array, doubtful: Array) -> Collection[int]:
    """Return the filled blobs that must be fed if every layer is to see some input.

    Where a layer's data, or all of a net's results, come from filled blobs alone, those of the
    highest rank are inputs.
    """
    flow = graph.flow
    fed = set(np.flatnonzero(is_input & (flow.read_count > 0)).tolist())
    highest = {blob: {blob} for blob in np.flatnonzero(doubtful).tolist()}
    layers = set(flow.reads.op[uses == _DATA].tolist())
    found: set[int] = set()

    @cache
    def size(blob: int) -> tuple[int, int]:
        type = graph.blobs.tensor[blob].type
        return len(type.shape or ()), min(type.elements or 0, 2)

    def highest_of(blobs: Iterable[int]) -> set[int]:
        starts = set().union(*(highest[b] for b in blobs if b in highest and b not in fed))
        if len(starts) < 2:
            return starts
        most = max(map(size, starts))
        return {blob for blob in starts if size(blob) == most}

    for op in graph.ops_in_order().tolist():
        inputs = flow.inputs[op]
        if op in layers:
            found |= highest_of(inputs[:1])
        if not fed.isdisjoint(inputs) or not found.isdisjoint(starts := highest_of(inputs)):
            fed.update(flow.outputs[op])
        elif starts:
            highest |= dict.fromkeys(flow.outputs[op], starts)
    return found if fed or found else highest_of(np.flatnonzero(flow.is_output).tolist())
