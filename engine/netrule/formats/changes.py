"""Which records of a file a rewrite has outdated."""

from netrule.graph.columns import mask
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array


def renamed_ops(original: Graph, graph: Graph) -> Array:
    """Return which ops of `graph` are new, or list other names than they did in `original`."""
    count = len(original.ops)
    # An op that was there at the start keeps its edges, in their order.
    before = original.edges.take(graph.ops.alive[original.edges.op])
    now = graph.edges.take(graph.edges.op < count)
    renamed = original.blobs.name[before.blob] != graph.blobs.name[now.blob]
    result = mask(len(graph.ops), now.op[renamed])
    result[count:] = True
    return result
