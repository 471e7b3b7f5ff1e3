"""Arguments that a format stores as constant inputs, such as the shape of ONNX's Reshape.

The op keeps the input, and while that is a constant it has the argument too. So a rule reads
`op.shape` however it is stored, and gets none where it is computed at run time.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.graph import Graph
from netrule.graph.settings import Settings
from netrule.graph.tensors import UNKNOWN, Tensor

OMITTED = Tensor(UNKNOWN, lambda: None, "omitted")  # type: ignore[arg-type, return-value]
"""The value of an optional input that is left out."""

_MOST_ELEMENTS = 64


def operand_slots(settings: Settings) -> dict[str, int]:
    """Return the input that holds each argument that is stored as one."""
    spelt = settings.spelling.args if settings.spelling else {}
    return {name: how.input for name, how in spelt.items() if how.input is not None}


def with_operand_arguments(graph: Graph) -> Graph:
    """Return the graph with each such argument equal to its input's present value."""
    rows = np.flatnonzero(graph.ops_where(operand_slots)).tolist()
    if not rows:
        return graph
    pool, chosen, flow = list(graph.settings), graph.ops.settings.copy(), graph.flow
    known = {
        settings.identity: index for index, settings in enumerate(pool) if operand_slots(settings)
    }
    cache: dict[object, int] = {}
    for row in rows:
        settings, inputs = pool[chosen[row]], flow.inputs[row]
        key = (chosen[row], *inputs[1:])
        if key not in cache:
            assert settings.signature
            values = {}
            for name, slot in operand_slots(settings).items():
                argument = settings.signature.args[name]
                if slot >= len(inputs) or graph.blobs.omitted[inputs[slot]]:
                    values[name] = argument.default
                else:
                    tensor = (
                        graph.blobs.tensor[inputs[slot]] if flow.is_constant[inputs[slot]] else None
                    )
                    values[name] = _argument(tensor, argument.type)
            cache[key] = chosen[row]
            if any(settings.args[name] != value for name, value in values.items()):
                changed = replace(settings, args={**settings.args, **values})
                cache[key] = known.setdefault(changed.identity, len(pool))
                pool += [changed] * (cache[key] == len(pool))
        chosen[row] = cache[key]
    if np.array_equal(chosen, graph.ops.settings):
        return graph
    return replace(graph, settings=pool, ops=replace(graph.ops, settings=chosen))


def _argument(tensor: Tensor | None, type: str) -> Any:
    if tensor is None or (tensor.type.elements or 0) > _MOST_ELEMENTS:
        return None
    if (value := tensor.sound_value()) is None:
        return None
    if value.dtype.kind not in ("biu" if type.startswith(("int", "bool")) else "biuf"):
        return None
    convert = {"int": int, "float": float, "bool": bool}[type.removesuffix("s")]
    items = tuple(map(convert, value.reshape(-1).tolist()))
    return items if type.endswith("s") else items[0] if len(items) == 1 else None
