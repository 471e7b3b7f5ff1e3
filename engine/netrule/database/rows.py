"""The rows of each table for some graphs, as Arrow. A table is built once for all the graphs."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from netrule import inspection
from netrule.database import arrow
from netrule.database.arrow import Columns
from netrule.database.blob_types import BlobTypes
from netrule.graph.columns import NONE, coded, ids, objects, ranks, roots, sums
from netrule.graph.graph import Edges, Form, Graph, Role
from netrule.graph.settings import Placement, Settings
from netrule.graph.structure import structures
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT, tables
from netrule.graph.tensors import Array
from netrule.graph.union import union
from netrule.system.collector import collector_paused

_DEVICE = ("device_type", "device_id", "node_name")
_TYPE_COLUMNS = ("dtype", "rank", "shape", "dims", "elements", "bytes")


def empty_table(name: str) -> pa.Table:
    return arrow.schema(name).empty_table()


@collector_paused()
def tables_of(
    graphs: Sequence[Graph], numbers: Sequence[int], names: Iterable[str]
) -> dict[str, pa.Table]:
    """Return tables of the models with these numbers, with inferred shapes, each in one chunk."""
    names = list(names)
    rows = _Rows(graphs, numbers, BlobTypes.inferred(graphs) if "blobs" in names else None)
    return {name: rows.table(name) for name in names}


def table_of(
    graphs: Sequence[Graph],
    name: str,
    types: BlobTypes | None = None,
    columns: Container[str] | None = None,
) -> pa.Table:
    """Return one table of models 0, 1 and so on, or only some of its columns.

    Where `types` does not reach, only stored tensors have one.
    """
    return _Rows(graphs, range(len(graphs)), types).table(name, columns)


class _Rows:
    """A method builds each table, from the union of the graphs and with the ids of that union.

    It gives a costly column as a function, which is called only if that column is wanted.
    """

    def __init__(
        self, graphs: Sequence[Graph], numbers: Sequence[int], types: BlobTypes | None
    ) -> None:
        self.graphs, self.numbers, self._known_types = graphs, ids(numbers), types or BlobTypes()
        self._known_ids: dict[str, Array] = {}

    @cached_property
    def graph(self) -> Graph:
        return union(self.graphs)

    def table(self, name: str, wanted: Container[str] | None = None) -> pa.Table:
        specs = {n: s for n, s in tables()[name].columns.items() if wanted is None or n in wanted}
        if not self.graphs:
            return empty_table(name).select(list(specs))
        build = getattr(self, f"_{name}", None)
        columns: Columns = build() if build else self._graph_by_graph(name)
        arrays = []
        for column, spec in specs.items():
            values = columns[column]() if callable(columns[column]) else columns[column]
            if spec.type in ENTITY_TABLES and column != "model":
                is_shifted = isinstance(values, pa.Array)
                values = values if is_shifted else arrow.unless_none(self._ids(spec.type)[values])
            arrays.append(arrow.array(values, spec.sql_type))
        return pa.Table.from_arrays(arrays, list(specs))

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
        graph, count = self.graph, len(self.graphs)
        model_of_net = np.repeat(np.arange(count), [len(own.nets) for own in self.graphs])
        stated = [_stated(own, "models") for own in self.graphs]
        blobs, ops = graph.blobs, graph.ops

        def parameters() -> pa.Array:
            weights = np.flatnonzero(blobs.alive & (blobs.role == Role.WEIGHT) & ~blobs.omitted)
            sizes = objects(tensor and tensor.type.elements for tensor in blobs.tensor[weights])
            return arrow.sizes(sums(sizes, model_of_net[blobs.net[weights]], count))

        own_columns = ("path", "format", "init_path")
        return {
            **{n: [own.get(n, [None])[0] for own in stated] for n in tables()["models"].columns},
            **{name: [getattr(own, name) for own in self.graphs] for name in own_columns},
            "model": self.numbers,
            "op_count": np.bincount(model_of_net[ops.net[ops.alive]], minlength=count),
            "parameters": parameters,
            "structure": lambda: structures(graph, model_of_net, count),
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
        graph, flow, ops = self.graph, self.graph.flow, self.graph.ops
        rows = np.flatnonzero(ops.alive)
        keys = self._keyed("op", rows)
        own_settings = np.concatenate([own.ops.settings for own in self.graphs])[rows]

        def shared(name: str) -> pa.Array:
            values = [getattr(settings, name) for settings in graph.settings]
            return arrow.array(values, "VARCHAR").take(ops.settings[rows])

        def placed(name: str) -> pa.Array:
            placements, chosen = flow.placement
            return _placed(placements, chosen[rows], name)

        def lists(edges: Edges, by_blob: Array) -> pa.Array:
            listed = edges.slot != NONE
            owners, blobs = edges.op[listed], edges.blob[listed]
            offsets = arrow.offsets(np.bincount(owners, minlength=len(ops))[rows])
            values = by_blob[blobs[np.argsort(owners, kind="stable")]]
            return pa.ListArray.from_arrays(offsets, values)

        def commutes() -> Any:
            inputs = np.bincount(flow.reads.op[flow.reads.slot != NONE], minlength=len(ops))
            return (graph.ops_where(lambda s: s.commutes) & (inputs == 2))[rows]

        def keeps_shape() -> Any:
            return graph.ops_where(lambda s: s.signature and s.signature.keeps_shape)[rows]

        return {
            **keys,
            **_lazily(shared, "type", "kind", "problem", "domain"),
            **_lazily(placed, "engine", *_DEVICE),
            **_lazily(
                _taker(ops, rows), "net", "position", "name", "is_gradient", "rule", "sources"
            ),
            "nested": flow.is_nested[ops.net[rows]],
            "inputs": lambda: lists(flow.reads, self._ids("blob")),
            "outputs": lambda: lists(flow.writes, self._ids("blob")),
            "constant_inputs": lambda: lists(flow.reads, flow.is_constant),
            "settings": own_settings + (keys["model"] << MODEL_SHIFT),
            "pure": lambda: flow.is_pure[rows],
            "has_effect": lambda: flow.has_effect[rows],
            "keeps_shape": keeps_shape,
            "commutes": commutes,
            "line": lambda: arrow.unless_none(np.concatenate([*map(_lines, self.graphs)])[rows]),
        }

    def _blobs(self) -> Columns:
        graph, flow, blobs = self.graph, self.graph.flow, self.graph.blobs
        rows = np.flatnonzero(blobs.alive)

        def versions() -> Array:
            group = blobs.net[rows] * len(graph.names) + blobs.name[rows]
            version = np.empty(len(rows), np.int64)
            counts = np.unique(group, return_counts=True)[1]
            version[np.lexsort((flow.written_at[rows], group))] = ranks(counts)
            return version

        def chains() -> Array:
            parents = np.where(blobs.overwrites == NONE, np.arange(len(blobs)), blobs.overwrites)
            return roots(parents)[rows]

        def typed(name: str) -> pa.Array:
            return arrow.type_column(self._types.types, name).take(self._types.codes[rows])

        def held(name: str) -> pa.Array:
            column = arrow.shape_column(self._types.sizes, name.removeprefix("as_"))
            return column.take(self._types.codes[rows])

        return {
            **self._keyed("blob", rows),
            **_lazily(_taker(blobs, rows), "net", "evidence", "overwrites", "omitted"),
            **_lazily(_taker(flow, rows), "producer", "written_at", "read_count"),
            **_lazily(_taker(flow, rows), "is_output", "is_constant", "is_pinned"),
            **_lazily(typed, *_TYPE_COLUMNS),
            **_lazily(held, "as_shape", "as_dims"),
            "name": lambda: self._names.take(blobs.name[rows]),
            "version": versions,
            "role": lambda: _labels(Role, blobs.role[rows]),
            "last_read_at": lambda: arrow.unless_none(flow.last_read_at[rows]),
            "is_volatile": blobs.volatile[rows],
            "chain": chains,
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
        types, codes = coded([tensor.type for tensor in tensors])
        return {
            **self._keyed("blob", rows),
            "name": self._names.take(blobs.name[rows]),
            **_lazily(lambda name: arrow.type_column(types, name).take(codes), *_TYPE_COLUMNS),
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
        placements = [placement.within(Placement()) for placement in self.graph.placements]
        return {name: _placed(placements, chosen, name) for name in _DEVICE}

    @cached_property
    def _types(self) -> BlobTypes:
        return self._known_types.extended(self.graph.blobs.tensor)

    @cached_property
    def _names(self) -> pa.Array:
        return arrow.array(self.graph.names, "VARCHAR")


def _lazily(build: Callable[[str], Any], *names: str) -> Columns:
    return {name: partial(build, name) for name in names}


def _taker(owner: object, rows: Array) -> Callable[[str], Any]:
    """Return a function that gives some rows of the array that `owner` has under a name."""
    return lambda name: getattr(owner, name)[rows]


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


def _placed(placements: Sequence[Placement], chosen: Array, name: str) -> pa.Array:
    values = [getattr(placement, name) for placement in placements]
    return arrow.array(values, tables()["ops"].columns[name].type).take(chosen)
