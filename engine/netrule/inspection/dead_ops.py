"""The table `dead_ops`. In SQL, this would take one step of a recursion for each op of a chain."""

from __future__ import annotations

import numpy as np

from netrule.graph.columns import NONE, mask, split
from netrule.graph.graph import MAIN_NET, Graph
from netrule.inspection import Columns


def dead_ops(graph: Graph) -> Columns:
    flow, ops = graph.flow, graph.ops
    is_kept = flow.has_effect | mask(len(ops), flow.writes.op[flow.is_output[flow.writes.blob]])
    may_go = ops.alive & (ops.net == MAIN_NET) & ~is_kept
    producers = flow.producer[flow.reads.blob]
    is_computed = producers != NONE
    readers = np.bincount(producers[is_computed], minlength=len(ops))
    dead = np.flatnonzero(may_go & (readers == 0)).tolist()
    if dead:
        may_go &= ~graph.ops_where(lambda settings: settings.interface)
        dead = [op for op in dead if may_go[op]]
        feeders = split(producers[is_computed], flow.reads.op[is_computed], len(ops))
        for op in dead:
            for feeder in feeders[op]:
                readers[feeder] -= 1
                if readers[feeder] == 0 and may_go[feeder]:
                    dead.append(feeder)
    return {"op": sorted(dead)}
