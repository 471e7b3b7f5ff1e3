"""Read many weights as one array, and make weights of computed values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, objects
from netrule.graph.graph import MAIN_NET, Form, Graph, Ports, Role
from netrule.graph.spill import SMALLEST_COUNTED, kept
from netrule.graph.tensors import Array, Tensor, TensorType, type_of


def stacked(tensors: Sequence[Tensor]) -> Array:
    """Return the values of constants of one type along a new first axis."""
    type = tensors[0].type
    if len(tensors) > 1 and type.dtype in ("float32", "int64") and (size := type.bytes):
        data = b"".join([peek(size) for tensor in tensors if (peek := tensor.peek)])
        if len(data) == size * len(tensors):
            return np.frombuffer(data, type.dtype).reshape(len(tensors), *type.shape)  # type: ignore[misc]
    values = [tensor.load() for tensor in tensors if tensor.load]
    if not isinstance(values[0], np.ndarray):
        raise ValueError("a weight is quantized")
    return values[0][None] if len(values) == 1 else np.array(values)


def unstacked(rows: Array) -> Array:
    """Return a tensor for each entry along the first axis. A large one may be spilled to disk."""
    if rows.nbytes >= len(rows) * SMALLEST_COUNTED or rows.dtype.hasobject:
        values = (kept(rows[index, ...]) for index in range(len(rows)))
        return objects(v if isinstance(v, Tensor) else Tensor.holding(v) for v in values)
    type = TensorType(type_of(rows).dtype, rows.shape[1:])
    data, size = rows.tobytes(), rows.nbytes // len(rows)
    parts = [_Bytes((data[i * size : i * size + size], type)) for i in range(len(rows))]
    return objects([Tensor(type, part.load, "", NONE, part.peek) for part in parts])


class _Bytes(tuple[bytes, TensorType]):
    __slots__ = ()

    def load(self) -> Array:
        data, (dtype, shape) = self
        return np.ndarray(shape, dtype, data)  # type: ignore[arg-type]

    def peek(self, count: int) -> bytes:
        return self[0][:count]


def as_weights(graph: Graph, blobs: Array, tensors: Array, homes: Array, rule: str) -> Graph:
    """Make blobs weights, on the devices of ops that have the placements `homes`."""
    placements = {placement: index for index, placement in enumerate(graph.placements)}
    net = graph.placements[graph.nets[MAIN_NET].placement]
    distinct, index = np.unique(homes, return_inverse=True)
    effective = (
        graph.placements[home].within(net)._replace(engine="", seed=None) for home in distinct
    )
    placed = np.array([placements.setdefault(p, len(placements)) for p in effective], np.int64)
    changed = graph.blobs.update(
        blobs,
        role=Role.WEIGHT,
        evidence=f"computed by {rule}",
        tensor=tensors,
        placement=placed[index],
        overwrites=NONE,
    )
    listed = blobs if graph.dialect.lists_weights else blobs[:0]
    ports = Ports.concat([graph.ports, Ports.of(len(listed), blob=listed, form=input_form(graph))])
    return replace(graph, blobs=changed, ports=ports, placements=list(placements))


def input_form(graph: Graph) -> Form:
    """Return how the net states its inputs, and so how it must state a new one."""
    ports = graph.ports
    if not graph.dialect.reuses_names:
        return Form.LIST
    return Form(ports.form[~ports.is_output & (ports.net == MAIN_NET)].max(initial=Form.IMPLIED))
