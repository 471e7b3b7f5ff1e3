"""Show the ids and values in a query's rows as the user would write them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT


class OpRef(NamedTuple):
    """An op of a match. `within` names the op and the argument that hold a nested net."""

    position: int
    type: str
    within: str | None = None

    def __str__(self) -> str:
        return f"op {self.position} ({self.type})" + (f" in {self.within}" if self.within else "")


def resolved(value: Any, type: str, graphs: Sequence[Graph]) -> Any:
    """Return a query's value with an OpRef for each op, and a name for each other id."""
    if isinstance(value, list):
        return [resolved(item, type.removesuffix("[]"), graphs) for item in value]
    if value is None or type not in ENTITY_TABLES:
        return value
    if type == "model":
        return graphs[value].path
    model, row = divmod(value, 1 << MODEL_SHIFT)
    graph = graphs[model]
    if type == "net":
        return _net_name(graph, row) or graph.nets[row].name
    if type == "op":
        op_type = graph.settings[graph.ops.settings[row]].type
        return OpRef(int(graph.ops.position[row]), op_type, _net_name(graph, graph.ops.net[row]))
    return graph.blob_name(graph.ports.blob[row] if type == "port" else row)


def _net_name(graph: Graph, net: int) -> str | None:
    nested = graph.nets[net]
    return None if net == MAIN_NET else f"{nested.argument} of {graph.describe_op(nested.owner)}"


def shown(value: Any) -> str:
    """Return a resolved value as a rule would write it."""
    if isinstance(value, OpRef):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else written(value)


def shown_match(values: Mapping[str, Any]) -> str:
    """Return a match's resolved values on one line. An op without a label stands alone."""
    parts = (
        shown(value) if name.startswith("op ") else f"{name}={shown(value)}"
        for name, value in values.items()
    )
    return ", ".join(parts) or "true"


def written(value: Any) -> str:
    """Return a value as rules and listings write it, with floats as short as float32 allows."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            short = np.float32(value)
        return str(short) if float(short) == value else repr(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)
