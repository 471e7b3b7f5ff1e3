"""The table `fixed_ops`: the ops whose results are the same in every run."""

import numpy as np

from netrule.graph.columns import split
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array


def fixed_ops(graph: Graph) -> dict[str, Array]:
    flow, count = graph.flow, len(graph.ops)
    reads = flow.reads.take(~flow.is_constant[flow.reads.blob])
    waiting = np.bincount(reads.op, minlength=count)
    fixed = np.flatnonzero(flow.is_pure & (waiting == 0)).tolist()
    if fixed:
        # The readers of inputs, which no op writes, come first.
        readers = split(reads.op, flow.producer[reads.blob] + 1, count + 1)
        counts, is_pure = waiting.tolist(), flow.is_pure.tolist()
        for op in fixed:
            for reader in readers[op + 1]:
                counts[reader] -= 1
                if counts[reader] == 0 and is_pure[reader]:
                    fixed.append(reader)
    return {"op": np.sort(np.array(fixed, np.int64))}
