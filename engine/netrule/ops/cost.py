"""How much arithmetic an op does.

The convention: a multiply-add is two operations. Products and convolutions count their
multiply-adds and their bias; pooling counts one operation per element of each window, and a
reduction one per input element. Any other arithmetic op counts one per element of its first result,
for each input beyond the first if it combines many. Ops that only move or make data count 0.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.columns import NONE, coded, ids, is_first, mask, objects, split, sums
from netrule.graph.graph import Edges, Graph, Role
from netrule.graph.program import Op
from netrule.graph.settings import Settings
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import Array, TensorType


class Costs(NamedTuple):
    """Columns with a row for each top-level op, in running order. None is unknown."""

    op: Array
    flops: list[int | None]
    parameters: list[int | None]
    bytes_read: list[int | None]
    bytes_written: list[int | None]


def op_costs(graph: Graph, types: Sequence[TensorType]) -> Costs:
    """Return the costs in a graph or a union of graphs, given each blob's type in a sample run."""
    ops, flow = graph.ops, graph.flow
    is_plain = graph.ops_where(lambda settings: not settings.interface)
    rows = np.flatnonzero(is_plain & ~flow.is_nested[ops.net])
    rows = rows[np.lexsort((ops.position[rows], ops.net[rows]))]
    place = np.full(len(ops), NONE)
    place[rows] = np.arange(len(rows))
    reads, writes = (edges.take(place[edges.op] != NONE) for edges in (flow.reads, flow.writes))
    is_input = (reads.slot != NONE) | _is_hidden(graph, reads)
    inputs, outputs = reads.take(is_input), writes.take(writes.slot != NONE)
    is_owner = mask(len(ops) + 1, ids(net.owner for net in graph.nets))
    is_weight = graph.blobs.role[reads.blob] == Role.WEIGHT
    weights = reads.take(is_weight & (is_input | is_owner[reads.op]))
    weights = weights.take(is_first(weights.op * len(graph.blobs) + weights.blob))
    distinct, type_of = coded(types)

    def total(sizes: Array, edges: Edges) -> list[int | None]:
        return sums(sizes[type_of[edges.blob]], place[edges.op], len(rows))

    taken, made = (split(type_of[e.blob], place[e.op], len(rows)) for e in (inputs, outputs))
    cases, case_of = coded(list(zip(ops.settings[rows].tolist(), taken, made, strict=True)))
    counts = objects(
        flops(graph.settings[s], [distinct[x] for x in xs], [distinct[ys[0]]]) if ys else None
        for s, xs, ys in cases
    )
    lengths = objects(type.bytes for type in distinct)
    parameters = total(objects(type.elements for type in distinct), weights)
    return Costs(
        rows, counts[case_of].tolist(), parameters, total(lengths, inputs), total(lengths, outputs)
    )


def _is_hidden(graph: Graph, reads: Edges) -> Array:
    """Return which reads are of blobs that an op's signature names."""
    result = graph.ops_where(lambda s: s.signature and s.signature.hidden)[reads.op]
    for row in np.flatnonzero(result):
        signature = graph.settings[graph.ops.settings[reads.op[row]]].signature
        result[row] = signature and graph.blob_name(reads.blob[row]) in signature.hidden
    return result


def flops(
    op: Op | Settings, input_types: Sequence[TensorType], output_types: Sequence[TensorType]
) -> int | None:
    """Return the operations of one run of the op, or None if its kind or a size is unknown."""
    kind = op.kind
    signature = builtin_signatures().get(kind or "")
    if signature is None or signature.cost is None:
        return None
    if signature.cost == "free" or (kind == "Dropout" and not op.args["training"]):
        return 0
    types: Any = (*input_types, output_types[0])
    shapes = [type.shape for type in types if type.elements is not None]
    return (
        _count(op, signature.cost, shapes[:-1], shapes[-1]) if len(shapes) == len(types) else None
    )


def _count(
    op: Op | Settings, cost: str, inputs: Sequence[tuple[int, ...]], y: tuple[int, ...]
) -> int:
    taken, made = math.prod(inputs[0]), math.prod(y)
    bias = made * (len(inputs) > 2 and op.kind != "MatMul")
    match cost:
        case "convolution":
            positions = taken if "output_pads" in op.args else made
            return 2 * positions * math.prod(inputs[1][1:]) + bias
        case "product":
            return 2 * made * _inner_size(op, inputs[0]) + bias
        case "window" if not op.args["global_pooling"]:
            return made * math.prod(op.args["kernel"])
        case "window" | "input":
            return taken
        case "combination":
            return made * (len(inputs) - 1)
    return made


def _inner_size(op: Op | Settings, a: tuple[int, ...]) -> int:
    axis = op.args.get("axis", op.args.get("axis_a"))
    if axis is None:
        return a[-2:][0 if op.args.get("trans_a") else -1]
    return math.prod(a[:axis] if op.args.get("trans_a") else a[axis:])
