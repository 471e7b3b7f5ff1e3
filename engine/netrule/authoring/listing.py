"""Print a net as a listing, one op a line. `listing_reader` reads the same form."""

import keyword
from collections.abc import Iterator

import numpy as np

from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.settings import Placement
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType
from netrule.querying.names import written

_MOST_VALUES_SHOWN = 8


def listing(graph: Graph) -> list[str]:
    opset = getattr(graph.dialect, "opsets", {}).get("")
    return [*[f"opset({opset})"] * (opset is not None), *_net_lines(graph, MAIN_NET)]


def _name(text: str) -> str:
    is_plain = text.isascii() and text.isidentifier() and not keyword.iskeyword(text)
    return text if is_plain else f"`{text}`" if text else "_"


def _net_lines(graph: Graph, net: int) -> Iterator[str]:
    if device := _placed(graph.placements[graph.nets[net].placement]):
        yield f"device({', '.join(device)})"
    ports = graph.ports.take(graph.ports.net == net)
    for blob, form in zip(ports.blob[~ports.is_output], ports.form[~ports.is_output], strict=True):
        if form == Form.LIST or net == MAIN_NET:
            yield _source_line(graph, blob, is_listed=form == Form.LIST)
    if graph.format == "onnx":
        blobs = graph.blobs
        is_weight = blobs.alive & (blobs.role == Role.WEIGHT) & (blobs.net == net) & ~blobs.omitted
        is_weight[ports.blob[~ports.is_output]] = False
        yield from (_source_line(graph, blob, True) for blob in np.flatnonzero(is_weight).tolist())
    owned: dict[int, list[int]] = {}
    for inner, nested in enumerate(graph.nets):
        owned.setdefault(nested.owner, []).append(inner)
    for op in graph.ops_in_order(net).tolist():
        for inner in owned.get(op, ()):
            yield f"def {_name(graph.nets[inner].argument)}():"
            yield from (f"    {line}" for line in list(_net_lines(graph, inner)) or ["pass"])
        yield op_line(graph, op, {graph.nets[inner].argument for inner in owned.get(op, ())})
    if len(outputs := ports.blob[ports.is_output & (ports.form == Form.LIST)]):
        yield f"output({', '.join(_name(graph.blob_name(blob)) for blob in outputs)})"


def op_line(graph: Graph, op: int, nets: set[str] | None = None) -> str:
    """Return an op as its file spells it. `nets` names its arguments that are nets."""
    settings = graph.settings[graph.ops.settings[op]]
    inputs, outputs = (
        [_name(graph.blob_name(blob)) for blob in side[op]]
        for side in (graph.flow.inputs, graph.flow.outputs)
    )
    for name, value, _ in settings.stored:
        shown = _name(name) if name in (nets or ()) else "..." if value is None else written(value)
        inputs.append(f"{_name(name)}={shown}")
    if settings.signature and not settings.spelling:
        # No file spells the executor's own ops, so their kind's arguments stand in.
        changed = (
            n for n, arg in settings.signature.args.items() if settings.args[n] != arg.default
        )
        inputs += [f"{name}={written(settings.args[name])}" for name in changed]
    inputs += _placed(graph.placements[graph.ops.placement[op]])
    call = f"{_name(settings.type)}({', '.join(inputs)})"
    return f"{', '.join(outputs)} = {call}" if outputs else call


def _placed(placement: Placement) -> list[str]:
    return [f"{name}={written(v)}" for name, v in placement._asdict().items() if v is not None]


def _source_line(graph: Graph, blob: int, is_listed: bool) -> str:
    name, tensor = graph.blob_name(blob), graph.blobs.tensor[blob]
    is_weight = tensor is not None and graph.blobs.role[blob] != Role.INPUT
    parts = _tensor(tensor) if is_weight else _type(graph.declared.get(name, UNKNOWN))
    if is_weight and graph.blobs.placement[blob] != NONE:
        stated = graph.placements[graph.blobs.placement[blob]]
        parts += _placed(Placement._make(value or None for value in stated))
    parts += [] if is_listed else ["listed=False"]
    return f"{_name(name)} = {'weight' if is_weight else 'input'}({', '.join(parts)})"


def _type(type: TensorType) -> list[str]:
    parts = [] if type.shape is None else [written(type.shape)]
    return parts if type.dtype in (None, "float32") else [*parts, f"dtype={written(type.dtype)}"]


def _tensor(tensor: Tensor) -> list[str]:
    parts = _type(tensor.type)
    if tensor.load is None:
        return [*parts, f"fill={written(tensor.fill)}"]
    if not 0 < (tensor.type.elements or 0) <= _MOST_VALUES_SHOWN:
        return parts
    values = tensor.load()
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return parts
    # The last digits of other floats depend on the machine, and tell a reader nothing.
    if values.dtype.kind == "f" and not all(
        float(f"{v:.3g}") == float(str(v)) for v in values.flat
    ):
        return parts
    return [*parts, f"values={written(values.ravel().tolist())}"]
