"""The rows of each table for one graph, as Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from netrule.database.sql_text import printable
from netrule.graph.columns import NONE, ids, ranks, roots
from netrule.graph.graph import MAIN_NET, Edges, Form, Graph, Role
from netrule.graph.settings import Placement, Settings
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT, tables
from netrule.graph.tensors import UNKNOWN, Array, Dim, SizesType, TensorType
from netrule.graph.twins import twins

_ARROW = {
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BOOLEAN": pa.bool_(),
}
_ARROW |= {f"{name}[]": pa.list_(type) for name, type in _ARROW.items()}
_VALUE_COLUMNS = {
    (False, int): "i",
    (False, bool): "i",
    (False, float): "f",
    (False, str): "s",
    (True, int): "ints",
    (True, float): "floats",
    (True, str): "strings",
}
_EMPTY_LIST_COLUMNS = {"ints": "ints", "floats": "floats", "strs": "strings"}
_DEVICE = ("device_type", "device_id", "node_name")
_FACTS = ("opsets", "functions", "function_ops", "metadata", "external_data")
"""The tables that only a format can fill."""

Columns = dict[str, Any]


def empty_table(name: str) -> pa.Table:
    columns = tables()[name].columns
    return pa.schema({n: _ARROW[column.sql_type] for n, column in columns.items()}).empty_table()


def tables_of(
    graphs: Sequence[Graph], numbers: Sequence[int], names: Iterable[str]
) -> dict[str, pa.Table]:
    """Return tables of the models with these numbers, with inferred shapes, each in one chunk."""
    from netrule.ops.summary import blob_types

    names = list(names)
    types = [blob_types(graph) for graph in graphs] if "blobs" in names else None
    return {name: table_of(graphs, name, types, numbers) for name in names}


def table_of(
    graphs: Sequence[Graph],
    name: str,
    types: Sequence[Sequence[TensorType]] | None = None,
    numbers: Sequence[int] | None = None,
) -> pa.Table:
    """Return one table. Without `types`, only stored tensors have one."""
    numbers = numbers or range(len(graphs))
    each = (Rows(graph, numbers[i], types[i] if types else None) for i, graph in enumerate(graphs))
    parts = [rows.table(name) for rows in each] or [empty_table(name)]
    return pa.concat_tables(parts).combine_chunks()


class Rows:
    """Builds tables for the graph of model number `model`.

    `types` gives each blob's inferred type. Without it, only stored tensors have one.
    """

    def __init__(self, graph: Graph, model: int, types: Sequence[TensorType] | None) -> None:
        self.graph, self.flow, self.model, self.types = graph, graph.flow, model, types
        self.base = model << MODEL_SHIFT

    def table(self, name: str) -> pa.Table:
        columns: Columns = self._facts(name) if name in _FACTS else getattr(self, f"_{name}")()
        count = len(next(iter(columns.values())))
        columns["model"] = pa.array(np.full(count, self.model))
        arrays = {}
        for column, (type, _) in tables()[name].columns.items():
            values = columns[column]
            if type in ENTITY_TABLES and not isinstance(values, pa.Array):
                values = _unless_none(np.asarray(values, np.int64), self.base)
            arrays[column] = _arrow(values, tables()[name].columns[column].sql_type)
        return pa.table(arrays)

    def _models(self) -> Columns:
        graph = self.graph
        stated = {name: values or [None] for name, values in self._facts("models").items()}
        own = {"path": graph.path, "format": graph.format, "init_path": graph.init_path}
        return stated | {name: [value] for name, value in own.items()}

    def _facts(self, table: str) -> Columns:
        graph = self.graph
        rows = list(graph.facts.rows(table, graph)) if graph.facts else []
        return {
            name: [row.get(name, NONE if type in ENTITY_TABLES else None) for row in rows]
            for name, (type, _) in tables()[table].columns.items()
        }

    def _nets(self) -> Columns:
        nets = self.graph.nets
        return {
            "net": np.arange(len(nets)),
            "name": [net.name for net in nets],
            "type": [net.type for net in nets],
            "owner": [net.owner for net in nets],
            "argument": [net.argument or None for net in nets],
            **self._devices(ids(net.placement for net in nets)),
        }

    def _ops(self) -> Columns:
        graph, flow = self.graph, self.flow
        rows = np.flatnonzero(graph.ops.alive)
        ops = graph.ops.take(rows)
        inputs, input_offsets = self._lists(flow.reads, rows)
        outputs, output_offsets = self._lists(flow.writes, rows)
        placements, placement = flow.placement

        def shared(value: Callable[[Settings], object], type: str) -> pa.Array:
            return _arrow([value(settings) for settings in graph.settings], type).take(ops.settings)

        return {
            "op": rows,
            "net": ops.net,
            "position": ops.position,
            "nested": ops.net != MAIN_NET,
            "type": shared(lambda s: s.type, "VARCHAR"),
            "kind": shared(lambda s: s.kind, "VARCHAR"),
            "name": ops.name,
            "inputs": pa.ListArray.from_arrays(input_offsets, inputs + self.base),
            "outputs": pa.ListArray.from_arrays(output_offsets, outputs + self.base),
            "constant_inputs": pa.ListArray.from_arrays(input_offsets, flow.is_constant[inputs]),
            "settings": ops.settings + self.base,
            **_placed(placements, placement[rows], ("engine", *_DEVICE)),
            "pure": flow.is_pure[rows],
            "has_effect": flow.has_effect[rows],
            "keeps_shape": shared(
                lambda s: bool(s.signature and s.signature.keeps_shape), "BOOLEAN"
            ),
            "commutes": graph.ops_where(_commutes)[rows] & (np.diff(input_offsets) == 2),
            "is_gradient": ops.is_gradient,
            "problem": shared(lambda s: s.problem, "VARCHAR"),
            "rule": ops.rule,
            "sources": ops.sources,
            "domain": shared(lambda s: s.domain, "VARCHAR"),
        }

    def _lists(self, edges: Edges, rows: Array) -> tuple[Array, Array]:
        listed = edges.take(edges.slot != NONE)
        counts = np.bincount(listed.op, minlength=len(self.graph.ops))[rows]
        blobs = listed.blob[np.argsort(listed.op, kind="stable")]
        return blobs, np.append(0, np.cumsum(counts)).astype(np.int32)

    def _blobs(self) -> Columns:
        graph, flow = self.graph, self.flow
        rows = np.flatnonzero(graph.blobs.alive)
        blobs = graph.blobs.take(rows)
        group = blobs.net * len(graph.names) + blobs.name
        version = np.empty(len(rows), np.int64)
        version[np.lexsort((flow.written_at[rows], group))] = ranks(
            np.unique(group, return_counts=True)[1]
        )
        everything = np.arange(len(graph.blobs))
        parents = np.where(graph.blobs.overwrites == NONE, everything, graph.blobs.overwrites)
        if self.types is None:
            types = [tensor.type if tensor else UNKNOWN for tensor in blobs.tensor]
        else:
            types = [self.types[row] for row in rows.tolist()]
        return {
            "blob": rows,
            "net": blobs.net,
            "name": self._names.take(blobs.name),
            "version": version,
            "role": _labels(Role, blobs.role),
            "evidence": blobs.evidence,
            "producer": flow.producer[rows],
            "written_at": flow.written_at[rows],
            "last_read_at": _unless_none(flow.last_read_at[rows]),
            "read_count": flow.read_count[rows],
            "is_output": flow.is_output[rows],
            "is_constant": flow.is_constant[rows],
            "is_pinned": flow.is_pinned[rows],
            "is_volatile": blobs.volatile,
            "overwrites": blobs.overwrites,
            "chain": roots(parents)[rows],
            "omitted": blobs.omitted,
            **_typed(types),
            **_held_sizes(types),
        }

    def _edges(self) -> Columns:
        edges = self.graph.edges
        return {
            "op": edges.op,
            "blob": edges.blob,
            "slot": _unless_none(edges.slot),
            "direction": pa.array(["read", "write"]).take(edges.writes.astype(np.int8)),
        }

    def _ports(self) -> Columns:
        ports = self.graph.ports
        return {
            "port": np.arange(len(ports)),
            "blob": ports.blob,
            "direction": pa.array(["input", "output"]).take(ports.is_output.astype(np.int8)),
            "form": _labels(Form, ports.form),
            "net": ports.net,
        }

    def _args(self) -> Columns:
        graph = self.graph
        rows = np.flatnonzero(graph.ops.alive)
        counts = ids(len(settings.stored) for settings in graph.settings)
        starts, used = np.cumsum(counts) - counts, graph.ops.settings[rows]
        chosen = np.repeat(starts[used], counts[used]) + ranks(counts[used])
        stored = ((a.name, a.value, "") for settings in graph.settings for a in settings.stored)
        columns = {name: column.take(chosen) for name, column in _values(stored).items()}
        return {"op": np.repeat(rows, counts[used]), **columns}

    def _settings(self) -> Columns:
        entries = [
            (self.base + index, (name, settings.args[name], argument.type))
            for index, settings in enumerate(self.graph.settings)
            if settings.signature
            for name, argument in settings.signature.args.items()
            if argument.type not in ("tensor", "net")
        ]
        return {"settings": [key for key, _ in entries], **_values(value for _, value in entries)}

    def _tensors(self) -> Columns:
        blobs = self.graph.blobs
        rows = np.flatnonzero(blobs.alive & ~blobs.omitted & (blobs.tensor != None))  # noqa: E711
        tensors = blobs.tensor[rows]
        return {
            "blob": rows,
            "name": self._names.take(blobs.name[rows]),
            **_typed([tensor.type for tensor in tensors]),
            "fill": [tensor.fill or None for tensor in tensors],
            "is_stored": [tensor.load is not None for tensor in tensors],
            **self._devices(blobs.placement[rows]),
        }

    def _twins(self) -> Columns:
        pairs = twins(self.graph)
        return {"blob": list(pairs), "original": list(pairs.values())}

    def _in_place_pairs(self) -> Columns:
        pairs = [
            (self.base + index, *pair, pair in settings.spelling.enforced)
            for index, settings in enumerate(self.graph.settings)
            if settings.spelling
            for pair in settings.spelling.in_place
        ]
        names = ("settings", "input", "output", "enforced")
        return {name: [pair[index] for pair in pairs] for index, name in enumerate(names)}

    def _costs(self) -> Columns:
        from netrule.ops.summary import op_costs, sample_types

        graph = self.graph
        rows, costs = graph.ops_in_order(), op_costs(graph, sample_types(graph))
        rows = rows[ids(cost.position for cost in costs)]
        names = ("type", "flops", "parameters", "bytes_read", "bytes_written")
        return {"op": rows} | {n: [_fits(getattr(cost, n)) for cost in costs] for n in names}

    def _devices(self, chosen: Array) -> Columns:
        return _placed([p.within(Placement()) for p in self.graph.placements], chosen, _DEVICE)

    @cached_property
    def _names(self) -> pa.Array:
        return _arrow(self.graph.names, "VARCHAR")


def _commutes(settings: Settings) -> bool:
    signature = settings.signature
    return bool(signature and signature.commutative and not settings.args.get("broadcast"))


def _arrow(values: Any, type: str) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    try:
        return pa.array(values, _ARROW[type])
    except UnicodeEncodeError:
        return pa.array([_printable(value) for value in values], _ARROW[type])


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value and list(map(printable, value))


def _unless_none(values: Array, base: int = 0) -> pa.Array:
    return pa.array(values + base, mask=values == NONE)


def _labels(enum: type[Role | Form], values: Array) -> pa.Array:
    return pa.array([member.name.lower() for member in enum]).take(values)


def _placed(placements: Sequence[Placement], chosen: Array, names: Iterable[str]) -> Columns:
    types = tables()["ops"].columns
    return {
        name: _arrow([getattr(p, name) for p in placements], types[name].type).take(chosen)
        for name in names
    }


def _fits(value: Any) -> Any:
    return None if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


def _typed(types: Sequence[TensorType]) -> Columns:
    index: dict[TensorType, int] = {}
    chosen = ids(index.setdefault(type, len(index)) for type in types)
    shapes = [type.shape for type in index]
    columns = {
        "dtype": ([type.dtype for type in index], "VARCHAR"),
        "rank": ([None if shape is None else len(shape) for shape in shapes], "BIGINT"),
        "shape": (
            [s and [_fits(d) if isinstance(d, int) else None for d in s] for s in shapes],
            "BIGINT[]",
        ),
        "dims": ([s and [None if d is None else str(d) for d in s] for s in shapes], "VARCHAR[]"),
        "elements": ([_fits(type.elements) for type in index], "BIGINT"),
        "bytes": ([_fits(type.bytes) for type in index], "BIGINT"),
    }
    return {name: _arrow(*column).take(chosen) for name, column in columns.items()}


def _held_sizes(types: Sequence[TensorType]) -> Columns:
    index: dict[tuple[Dim, ...] | None, int] = {}
    held = (type.sizes if isinstance(type, SizesType) else None for type in types)
    chosen = ids(index.setdefault(sizes, len(index)) for sizes in held)
    columns = _typed([TensorType(None, sizes) for sizes in index])
    return {f"as_{name}": columns[name].take(chosen) for name in ("shape", "dims")}


def _values(entries: Iterable[tuple[str, Any, str]]) -> Columns:
    """Spread each (name, value, declared type) over the columns of `args` and `settings`."""
    columns: Columns = {name: [] for name in ("name", *_VALUE_COLUMNS.values())}
    for name, value, declared in entries:
        for column in columns.values():
            column.append(None)
        columns["name"][-1] = name
        if value == () and declared:
            columns[_EMPTY_LIST_COLUMNS[declared]][-1] = ()
        elif value is not None and value != ():
            is_list = isinstance(value, tuple)
            chosen = _VALUE_COLUMNS[is_list, type(value[0] if is_list else value)]
            columns[chosen][-1] = int(value) if chosen == "i" else value
    types = tables()["args"].columns
    return {name: _arrow(values, types[name].type) for name, values in columns.items()}
