"""Give a built op the constant inputs in which its format stores some of its arguments."""

from dataclasses import replace

import numpy as np

from netrule.graph.columns import ids, objects
from netrule.graph.graph import Blobs, Edges, Graph, Role
from netrule.graph.operands import OMITTED, operand_slots
from netrule.graph.tensors import Array, Tensor
from netrule.rewrite.names import with_fresh_names
from netrule.rewrite.weights import as_weights


def with_operand_inputs(graph: Graph, first_new: int, rule: str) -> Graph:
    """Return the graph with those inputs added to the ops from row `first_new` on."""
    added: list[tuple[int, int, str, Array | None]] = []
    rows = np.flatnonzero(graph.ops_where(operand_slots)[first_new:]) + first_new
    for row in rows.tolist():
        settings, given = graph.settings[graph.ops.settings[row]], len(graph.flow.inputs[row])
        assert settings.signature and settings.spelling
        wanted = {
            slot: name
            for name, slot in operand_slots(settings).items()
            if slot >= given
            and settings.args[name] not in (None, settings.signature.args[name].default)
        }
        base = graph.blob_name(graph.flow.outputs[row][0])
        for slot in range(given, max(wanted, default=-1) + 1):
            name = wanted.get(slot)
            value = (
                None
                if name is None
                else np.array(settings.args[name], settings.spelling.args[name].dtype)
            )
            added.append((row, slot, f"{base}_{name}", value))
    if not added:
        return graph
    ops, slots, names, values = zip(*added, strict=True)
    is_given = np.array([value is not None for value in values])
    graph, name_ids = with_fresh_names(graph, names)
    if not is_given.all():
        graph = graph if "" in graph.names else replace(graph, names=[*graph.names, ""])
        name_ids[~is_given] = graph.names.index("")
    new = Blobs.of(
        len(ops),
        name=name_ids,
        role=Role.WEIGHT,
        omitted=~is_given,
        placement=0,
        tensor=objects([OMITTED] * len(ops)),
    )
    blobs = np.arange(len(ops)) + len(graph.blobs)
    edges = Edges.of(len(ops), op=ids(ops), blob=blobs, slot=ids(slots))
    graph = replace(
        graph, blobs=Blobs.concat([graph.blobs, new]), edges=Edges.concat([graph.edges, edges])
    )
    weights = objects(Tensor.holding(value) for value in values if value is not None)
    return as_weights(
        graph, blobs[is_given], weights, graph.ops.placement[ids(ops)[is_given]], rule
    )
