"""The table `dead_ops`. In SQL, this would take one step of a recursion for each op of a chain."""

from netrule.graph.columns import mask
from netrule.graph.graph import MAIN_NET, Graph
from netrule.inspection import Columns


def dead_ops(graph: Graph) -> Columns:
    flow, ops = graph.flow, graph.ops
    is_kept = flow.has_effect | mask(len(ops), flow.writes.op[flow.is_output[flow.writes.blob]])
    is_kept |= graph.ops_where(lambda settings: settings.interface)
    return {"op": sorted(flow.unneeded(ops.alive & (ops.net == MAIN_NET) & ~is_kept))}
