"""Check that a written net loads back to the dataflow that the rules meant."""

import numpy as np

from netrule.errors import error
from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Edges, Graph, Role
from netrule.graph.tensors import Array


def check_dataflow(intended: Graph, loaded: Graph) -> tuple[Array, Array]:
    """Return the ops of both graphs that correspond, in order, or raise if the two differ."""
    (ops, edges, ends), (loaded_ops, loaded_edges, loaded_ends) = map(_form, (intended, loaded))
    problem = None
    if len(ops) != len(loaded_ops):
        problem = f"it has {len(loaded_ops)} ops, not {len(ops)}"
    elif not np.array_equal(edges, loaded_edges):
        count = min(len(edges), len(loaded_edges))
        differs = np.append((edges[:count] != loaded_edges[:count]).any(axis=1), True).argmax()
        position = max(edges, loaded_edges, key=len)[differs, 0]
        problem = f"{intended.describe_op(ops[position])} would read or write another value"
    elif ends != loaded_ends:
        problem = "its outputs, or the state that it keeps, would be other values"
    if problem:
        help = "no names can hold this dataflow; skip the rule that moves these ops"
        raise error(
            "bad_dataflow", f"the rewritten net is not as meant: {problem}", intended.path, help
        )
    return ops, loaded_ops


def _form(graph: Graph) -> tuple[Array, Array, object]:
    """Return the ops, and the edges and results in terms that do not depend on ids."""
    ops = graph.ops_in_order()
    ops = ops[~graph.ops_where(lambda settings: settings.interface)[ops]]
    position = np.full(len(graph.ops) + 1, NONE)
    position[ops] = np.arange(len(ops))
    written_at = np.where(graph.blobs.role == Role.ACTIVATION, position[graph.flow.producer], NONE)
    # A name's hash stands for it, since the two graphs number their names differently.
    names = np.fromiter(map(hash, graph.names), np.int64, len(graph.names))[graph.blobs.name]
    edges: Edges = graph.edges.take(position[graph.edges.op] != NONE)
    columns = [
        position[edges.op],
        edges.writes,
        edges.slot,
        names[edges.blob],
        written_at[edges.blob],
    ]
    table = np.stack(columns, axis=1)[np.lexsort(columns[3::-1])]

    def identify(blobs: Array) -> list[tuple[int, int]]:
        return list(zip(names[blobs].tolist(), written_at[blobs].tolist(), strict=True))

    results = graph.ports.blob[graph.ports.is_output & (graph.ports.net == MAIN_NET)]
    state = np.flatnonzero(graph.blobs.alive & (graph.blobs.carries != NONE))
    return ops, table, (identify(results), set(identify(state)))
