"""The table `constant_flags`. Exporters give an op's switch as a Constant op, not as a weight."""

import numpy as np

from netrule.graph.graph import Graph
from netrule.graph.settings import Settings
from netrule.graph.tensors import Tensor
from netrule.inspection import Columns, as_columns


def constant_flags(graph: Graph) -> Columns:
    rows = []
    for op in np.flatnonzero(graph.ops_where(_holds_a_flag)).tolist():
        value = graph.settings[graph.ops.settings[op]].args["values"].sound_value()
        if value is not None:
            rows += [(blob, bool(value.item())) for blob in graph.flow.outputs[op][:1]]
    return as_columns(("blob", "value"), rows)


def _holds_a_flag(settings: Settings) -> bool:
    tensor = settings.args.get("values")
    return isinstance(tensor, Tensor) and tensor.type.dtype == "bool" and tensor.type.elements == 1
