"""The rows of each table for some graphs, as Arrow. A table is built once for all the graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from netrule import inspection
from netrule.database import arrow
from netrule.database.arrow import Columns
from netrule.graph.columns import NONE, coded, ids, objects, ranks, roots, sums
from netrule.graph.graph import Edges, Form, Graph, Role
from netrule.graph.settings import Placement, Settings
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT, tables
from netrule.graph.tensors import UNKNOWN, Array, SizesType, TensorType
from netrule.graph.union import union
from netrule.system.collector import collector_paused

_DEVICE = ("device_type", "device_id", "node_name")

Types = Sequence[Sequence[TensorType]]


def empty_table(name: str) -> pa.Table:
    return arrow.schema(name).empty_table()


@collector_paused()
def tables_of(
    graphs: Sequence[Graph], numbers: Sequence[int], names: Iterable[str]
) -> dict[str, pa.Table]:
    """Return tables of the models with these numbers, with inferred shapes, each in one chunk."""
    from netrule.ops.summary import blob_types

    if not graphs:
        return {name: empty_table(name) for name in names}
    names = list(names)
    rows = _Rows(graphs, numbers, [blob_types(g) for g in graphs] if "blobs" in names else None)
    return {name: rows.table(name) for name in names}


def table_of(
    graphs: Sequence[Graph], name: str, types: Types | None = None, structure: bool = True
) -> pa.Table:
    """Return one table of models 0, 1 and so on.

    Without `types`, only stored tensors have one. Without `structure`, that column is NULL.
    """
    if not graphs:
        return empty_table(name)
    return _Rows(graphs, range(len(graphs)), types, structure).table(name)


class _Rows:
    """A method builds each table, from the union of the graphs and with the ids of that union."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        numbers: Sequence[int],
        types: Types | None,
        structure: bool = True,
    ) -> None:
        self.graphs, self.numbers = graphs, ids(numbers)
        self.types, self.structure = types, structure
        self._known_ids: dict[str, Array] = {}

    @cached_property
    def graph(self) -> Graph:
        return union(self.graphs)

    def table(self, name: str) -> pa.Table:
        build = getattr(self, f"_{name}", None)
        columns: Columns = build() if build else self._graph_by_graph(name)
        arrays = []
        for column, spec in tables()[name].columns.items():
            values = columns[column]
            if spec.type in ENTITY_TABLES and column != "model":
                is_shifted = isinstance(values, pa.Array)
                values = values if is_shifted else arrow.unless_none(self._ids(spec.type)[values])
            arrays.append(arrow.array(values, spec.sql_type))
        return pa.Table.from_arrays(arrays, schema=arrow.schema(name))

    def _ids(self, entity: str) -> Array:
        """Return the id in the tables of each row of the graphs, and a spare NONE."""
        if entity not in self._known_ids:
            part = ENTITY_TABLES.get(entity, entity)
            counts = ids(len(getattr(graph, part)) for graph in self.graphs)
            shifted = np.repeat(self.numbers << MODEL_SHIFT, counts) + ranks(counts)
            self._known_ids[entity] = np.append(shifted, NONE)
        return self._known_ids[entity]

    def _keyed(self, entity: str, rows: Array) -> Columns:
        return {entity: rows, "model": self._ids(entity)[rows] >> MODEL_SHIFT}

    def _graph_by_graph(self, table: str) -> Columns:
        """Return a table that has a filler, or else is stated by each graph's format."""
        specs = tables()[table].columns
        fill = inspection.filler(table) if table in inspection.TABLES else None
        parts = [fill(graph) if fill else _stated(graph, table) for graph in self.graphs]
        counts = [len(next(iter(part.values()), ())) for part in parts]
        columns: Columns = {"model": np.repeat(self.numbers, counts)}
        for name in specs.keys() - {"model"}:
            values = [
                value
                for part, count in zip(parts, counts, strict=True)
                if count
                for value in part.get(name, [None] * count)
            ]
            columns[name] = values
            if specs[name].type in ENTITY_TABLES:
                own = ids(NONE if value is None else value for value in values)
                columns[name] = pa.array(own + (columns["model"] << MODEL_SHIFT), mask=own == NONE)
        return columns

    def _models(self) -> Columns:
        from netrule.graph.structure import structures

        graph, count = self.graph, len(self.graphs)
        model_of_net = np.repeat(np.arange(count), [len(own.nets) for own in self.graphs])
        stated = [_stated(own, "models") for own in self.graphs]
        columns: Columns = {
            name: [own.get(name, [None])[0] for own in stated]
            for name in tables()["models"].columns
        }
        blobs, ops = graph.blobs, graph.ops
        weights = np.flatnonzero(blobs.alive & (blobs.role == Role.WEIGHT) & ~blobs.omitted)
        sizes = objects(tensor and tensor.type.elements for tensor in blobs.tensor[weights])
        if self.structure:
            columns["structure"] = structures(graph, model_of_net, count)
        return columns | {
            "model": self.numbers,
            **{
                n: [getattr(own, n) for own in self.graphs] for n in ("path", "format", "init_path")
            },
            "op_count": np.bincount(model_of_net[ops.net[ops.alive]], minlength=count),
            "parameters": arrow.sizes(sums(sizes, model_of_net[blobs.net[weights]], count)),
        }

    def _nets(self) -> Columns:
        nets = self.graph.nets
        return {
            **self._keyed("net", np.arange(len(nets))),
            "name": [net.name for net in nets],
            "type": [net.type for net in nets],
            "owner": ids(net.owner for net in nets),
            "argument": [net.argument or None for net in nets],
            **self._devices(ids(net.placement for net in nets)),
        }

    def _ops(self) -> Columns:
        graph, flow = self.graph, self.graph.flow
        rows = np.flatnonzero(graph.ops.alive)
        ops, blob_ids, keys = graph.ops.take(rows), self._ids("blob"), self._keyed("op", rows)
        inputs, input_offsets = self._lists(flow.reads, rows)
        outputs, output_offsets = self._lists(flow.writes, rows)
        placements, placement = flow.placement
        shared = {
            name: arrow.array([getattr(settings, name) for settings in graph.settings], "VARCHAR")
            for name in ("type", "kind", "problem", "domain")
        }
        own_settings = np.concatenate([own.ops.settings for own in self.graphs])[rows]
        return {
            **keys,
            **arrow.taken(shared, ops.settings),
            "net": ops.net,
            "position": ops.position,
            "nested": flow.is_nested[ops.net],
            "name": ops.name,
            "inputs": pa.ListArray.from_arrays(input_offsets, blob_ids[inputs]),
            "outputs": pa.ListArray.from_arrays(output_offsets, blob_ids[outputs]),
            "constant_inputs": pa.ListArray.from_arrays(input_offsets, flow.is_constant[inputs]),
            "settings": own_settings + (keys["model"] << MODEL_SHIFT),
            **_placed(placements, placement[rows], ("engine", *_DEVICE)),
            "pure": flow.is_pure[rows],
            "has_effect": flow.has_effect[rows],
            "keeps_shape": graph.ops_where(lambda s: s.signature and s.signature.keeps_shape)[rows],
            "commutes": graph.ops_where(lambda s: s.commutes)[rows] & (np.diff(input_offsets) == 2),
            "is_gradient": ops.is_gradient,
            "rule": ops.rule,
            "sources": ops.sources,
            "line": arrow.unless_none(np.concatenate(list(map(_lines, self.graphs)))[rows]),
        }

    def _lists(self, edges: Edges, rows: Array) -> tuple[Array, Array]:
        listed = edges.take(edges.slot != NONE)
        counts = np.bincount(listed.op, minlength=len(self.graph.ops))[rows]
        return listed.blob[np.argsort(listed.op, kind="stable")], arrow.offsets(counts)

    def _blobs(self) -> Columns:
        graph, flow = self.graph, self.graph.flow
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
            pairs = zip(self.types, self.graphs, strict=True)
            each = chain.from_iterable(own[: len(graph.blobs)] for own, graph in pairs)
            types = objects(each)[rows].tolist()
        held, chosen = coded([t.sizes if isinstance(t, SizesType) else None for t in types])
        return {
            **self._keyed("blob", rows),
            "net": blobs.net,
            "name": self._names.take(blobs.name),
            "version": version,
            "role": _labels(Role, blobs.role),
            "evidence": blobs.evidence,
            "producer": flow.producer[rows],
            "written_at": flow.written_at[rows],
            "last_read_at": arrow.unless_none(flow.last_read_at[rows]),
            "read_count": flow.read_count[rows],
            "is_output": flow.is_output[rows],
            "is_constant": flow.is_constant[rows],
            "is_pinned": flow.is_pinned[rows],
            "is_volatile": blobs.volatile,
            "overwrites": blobs.overwrites,
            "chain": roots(parents)[rows],
            "omitted": blobs.omitted,
            **arrow.type_columns(types, "blobs"),
            **{f"as_{n}": c for n, c in arrow.taken(arrow.shape_columns(held), chosen).items()},
        }

    def _edges(self) -> Columns:
        edges = self.graph.edges
        return {
            **self._keyed("op", edges.op),
            "blob": edges.blob,
            "slot": arrow.unless_none(edges.slot),
            "direction": pa.array(["read", "write"]).take(edges.writes.astype(np.int8)),
        }

    def _ports(self) -> Columns:
        ports = self.graph.ports
        return {
            **self._keyed("port", np.arange(len(ports))),
            "blob": ports.blob,
            "direction": pa.array(["input", "output"]).take(ports.is_output.astype(np.int8)),
            "form": _labels(Form, ports.form),
            "net": ports.net,
        }

    def _args(self) -> Columns:
        graph = self.graph
        rows = np.flatnonzero(graph.ops.alive)
        stored = [[(name, value, "") for name, value, _ in s.stored] for s in graph.settings]
        users, columns = _spread(stored, graph.ops.settings[rows], arrow.value_columns)
        return self._keyed("op", rows[users]) | columns

    def _settings(self) -> Columns:
        return self._by_settings(_normalised, arrow.value_columns)

    def _in_place_pairs(self) -> Columns:
        def pairs(settings: Settings) -> list[tuple[int, int, bool]]:
            spelt = settings.spelling
            return [(*pair, pair in spelt.enforced) for pair in spelt.in_place] if spelt else []

        def columns(rows: Sequence[tuple[int, int, bool]]) -> Columns:
            types = {"input": "BIGINT", "output": "BIGINT", "enforced": "BOOLEAN"}
            return {n: arrow.array([r[i] for r in rows], types[n]) for i, n in enumerate(types)}

        return self._by_settings(pairs, columns)

    def _by_settings(
        self, rows: Callable[[Settings], Sequence[Any]], columns: Callable[[list[Any]], Columns]
    ) -> Columns:
        distinct, chosen = coded([settings for own in self.graphs for settings in own.settings])
        users, spread = _spread(list(map(rows, distinct)), chosen, columns)
        keys = self._ids("settings")[users]
        return {"settings": keys, "model": keys >> MODEL_SHIFT, **spread}

    def _tensors(self) -> Columns:
        blobs = self.graph.blobs
        rows = np.flatnonzero(blobs.alive & ~blobs.omitted & blobs.tensor.astype(bool))
        tensors = blobs.tensor[rows].tolist()
        return {
            **self._keyed("blob", rows),
            "name": self._names.take(blobs.name[rows]),
            **arrow.type_columns([tensor.type for tensor in tensors], "tensors"),
            "fill": [tensor.fill or None for tensor in tensors],
            "is_stored": [tensor.load is not None for tensor in tensors],
            **self._devices(blobs.placement[rows]),
        }

    def _costs(self) -> Columns:
        from netrule.ops.cost import op_costs
        from netrule.ops.summary import sample_types

        graph = self.graph
        costs = op_costs(graph, list(chain.from_iterable(map(sample_types, self.graphs))))
        types = arrow.array([settings.type for settings in graph.settings], "VARCHAR")
        counts = {name: arrow.sizes(getattr(costs, name)) for name in costs._fields[1:]}
        return (
            self._keyed("op", costs.op)
            | counts
            | {"type": types.take(graph.ops.settings[costs.op])}
        )

    def _devices(self, chosen: Array) -> Columns:
        return _placed([p.within(Placement()) for p in self.graph.placements], chosen, _DEVICE)

    @cached_property
    def _names(self) -> pa.Array:
        return arrow.array(self.graph.names, "VARCHAR")


def _stated(graph: Graph, table: str) -> Columns:
    rows = list(graph.facts.rows(table, graph)) if graph.facts else []
    return {name: [row.get(name) for row in rows] for name in set().union(*rows)}


def _lines(graph: Graph) -> Array:
    """Return the line of each op of a text net. A nested op has that of its top-level owner."""
    ops = graph.ops
    if graph.op_lines is None:
        return np.full(len(ops), NONE)
    owner = ids(net.owner for net in graph.nets)[ops.net]
    top = roots(np.where(owner == NONE, np.arange(len(ops)), owner))
    lines: Array = np.append(ids(graph.op_lines()), NONE)[ops.record[top]]
    return lines


def _normalised(settings: Settings) -> list[tuple[str, Any, str]]:
    declared = settings.signature.args if settings.signature else {}
    return [
        (name, settings.args[name], argument.type)
        for name, argument in declared.items()
        if argument.type not in ("tensor", "net")
    ]


def _spread(
    groups: Sequence[Sequence[Any]], used: Array, columns: Callable[[list[Any]], Columns]
) -> tuple[Array, Columns]:
    """Give each user the rows of the group that it uses. Return the user of each, and the rows."""
    counts = ids(map(len, groups))
    starts = np.cumsum(counts) - counts
    chosen = np.repeat(starts[used], counts[used]) + ranks(counts[used])
    users = np.repeat(np.arange(len(used)), counts[used])
    return users, arrow.taken(columns(list(chain.from_iterable(groups))), chosen)


def _labels(enum: type[Role | Form], values: Array) -> pa.Array:
    return pa.array([member.name.lower() for member in enum]).take(values)


def _placed(placements: Sequence[Placement], chosen: Array, names: Iterable[str]) -> Columns:
    types = tables()["ops"].columns
    columns = {n: arrow.array([getattr(p, n) for p in placements], types[n].type) for n in names}
    return arrow.taken(columns, chosen)
