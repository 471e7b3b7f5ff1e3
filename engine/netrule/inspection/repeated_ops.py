"""The table `repeated_ops`: the ops that do work which an earlier op has done."""

import numpy as np

from netrule.graph.columns import coded
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array

_MIXER = 0x2545F4914F6CDD1D


def repeated_ops(graph: Graph) -> dict[str, list[int]]:
    """Number the values in one pass, so that whole branches that repeat are found at once."""
    flow, rows = graph.flow, graph.ops_in_order()
    rows = rows[flow.is_pure[rows]]
    originals: dict[int, int] = {}
    if _may_repeat(graph, rows):
        placements, index = flow.placement
        places = coded([placement._replace(seed=None) for placement in placements])[1][index]
        commutes = graph.ops_where(lambda settings: settings.commutes)
        first_value = list(range(len(graph.blobs)))
        seen: dict[object, int] = {}
        columns = (rows, graph.ops.settings[rows], places[rows], commutes[rows])
        for row, settings, place, swaps in zip(*(c.tolist() for c in columns), strict=True):
            inputs, outputs = [first_value[blob] for blob in flow.inputs[row]], flow.outputs[row]
            if swaps and len(inputs) == 2:
                inputs.sort()
            if (first := seen.setdefault((settings, place, len(outputs), *inputs), row)) != row:
                originals[row] = first
                for blob, same in zip(outputs, flow.outputs[first], strict=True):
                    first_value[blob] = same
    return {"op": list(originals), "original": list(originals.values())}


def _may_repeat(graph: Graph, rows: Array) -> bool:
    """Whether two of the ops have one hash of their settings and inputs. Most nets have none."""
    reads, hashes = graph.flow.reads, graph.ops.settings.copy()
    mixed = (reads.blob + 1) * _MIXER
    np.add.at(hashes, reads.op, mixed * (mixed >> 29))
    ordered = np.sort(hashes[rows])
    return bool((ordered[1:] == ordered[:-1]).any())
