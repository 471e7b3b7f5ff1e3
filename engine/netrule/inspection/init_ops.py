"""The table `init_ops`: what an init net does besides storing tensors."""

import numpy as np

from netrule.formats.caffe2.storage import GIVEN
from netrule.graph.graph import Graph
from netrule.inspection import Columns, as_columns


def init_ops(graph: Graph) -> Columns:
    rows = []
    if init := graph.init and graph.init():
        for op in np.flatnonzero(init.ops_where(lambda s: s.type not in GIVEN)).tolist():
            rows.append((int(init.ops.position[op]), init.settings[init.ops.settings[op]].type))
    return as_columns(("position", "type"), rows)
