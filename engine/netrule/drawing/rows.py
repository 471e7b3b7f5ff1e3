"""What pictures need from the tables. Any number of them take the same few queries."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from netrule.graph.tables import MODEL_SHIFT

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLES = ("ops", "blobs", "edges", "args", "nets")

_OPS = """
    SELECT *, pure AND NOT list_contains(constant_inputs, false) AS is_fixed
    FROM ops WHERE model IN (SELECT id >> {shift} FROM wanted)
""".replace("{shift}", str(MODEL_SHIFT))
_BLOB = """
    b.blob, b.name, b.role, b.is_output, b.dtype, b.dims, b.read_count,
    b.producer, p.position, p.type, coalesce(p.is_fixed, false)
"""


class Blob(NamedTuple):
    id: int
    name: str
    role: str
    is_output: bool
    dtype: str | None
    dims: Sequence[str | None] | None
    read_count: int
    producer: int | None
    producer_position: int | None
    producer_type: str | None
    is_fixed: bool
    """Whether an op makes it from constants alone."""


class Op(NamedTuple):
    position: int
    type: str
    name: str
    is_opaque: bool
    commutes: bool
    is_fixed: bool
    within: str | None
    reads: list[tuple[int | None, Blob]]
    writes: list[tuple[int | None, Blob]]
    arguments: list[str]
    nets: list[tuple[str, int]]
    """The argument that holds each nested net, and its number of ops."""


def surroundings(
    connection: DuckDBPyConnection, centres: Sequence[Collection[int]], radius: int, most: int
) -> list[set[int]]:
    """Return the ops within `radius` steps of each set of ops: the `most` nearest, and the set."""
    query = f"""
        WITH o AS ({_OPS}), step AS (
            SELECT b.producer, e.op AS reader, o.is_fixed
            FROM o JOIN blobs b ON b.producer = o.op JOIN edges e USING (blob)
            WHERE e.direction = 'read'
        )
        SELECT producer AS here, reader AS there FROM step
        UNION SELECT reader, producer FROM step WHERE NOT is_fixed
        ORDER BY here, there
    """
    steps = _run(connection, query, (op for ops in centres for op in ops))
    here, there = (column.to_numpy() for column in steps.columns)
    results = []
    for ops in centres:
        found, frontier = set(ops), sorted(ops)
        for _ in range(radius):
            if not frontier or len(found) >= most:
                break
            spans = zip(*(np.searchsorted(here, frontier, side) for side in _SIDES), strict=True)
            near = {op for start, end in spans for op in there[start:end][:most].tolist()}
            frontier = sorted(near - found)[: most - len(found)]
            found.update(frontier)
        results.append(found)
    return results


_SIDES: Any = ("left", "right")


def read_ops(connection: DuckDBPyConnection, ids: Collection[int]) -> Mapping[int, Op]:
    def rows(query: str) -> Iterable[Any]:
        return _rows(connection, f"WITH o AS ({_OPS}) {query}", ids)

    nets = defaultdict(list)
    for owner, *net in rows("""
        SELECT n.owner, coalesce(n.argument, ''), count(o.op)
        FROM nets n JOIN wanted ON id = n.owner LEFT JOIN o USING (net)
        GROUP BY n.net, n.owner, n.argument ORDER BY n.net
    """):
        nets[owner].append(tuple(net))
    ops = {
        op: Op._make((*row, [], [], [], nets[op]))
        for op, *row in rows("""
            SELECT o.op, o.position, o.type, o.name, o.kind IS NULL, o.commutes, o.is_fixed,
                n.argument || ' of op ' || owner.position || ' (' || owner.type || ')'
            FROM o JOIN wanted ON id = o.op JOIN nets n USING (net)
            LEFT JOIN o owner ON owner.op = n.owner
        """)
    }
    for op, direction, slot, *blob in rows(f"""
        SELECT e.op, e.direction, e.slot, {_BLOB}
        FROM edges e JOIN wanted ON id = e.op JOIN blobs b USING (blob)
        LEFT JOIN o p ON p.op = b.producer
        WHERE NOT b.omitted ORDER BY e.op, e.slot NULLS LAST, b.blob
    """):
        (ops[op].reads if direction == "read" else ops[op].writes).append((slot, Blob(*blob)))
    for op, argument in rows("""
        SELECT op, name || ' = ' || left(coalesce(
            i::VARCHAR, try_cast(f AS FLOAT)::VARCHAR, s, ints[:40]::VARCHAR,
            try_cast(floats[:40] AS FLOAT[])::VARCHAR, strings[:40]::VARCHAR
        ), 100) AS text
        FROM args JOIN wanted ON id = op WHERE text IS NOT NULL ORDER BY ALL
    """):
        ops[op].arguments.append(argument)
    return ops


def read_blobs(connection: DuckDBPyConnection, ids: Collection[int]) -> list[Blob]:
    query = f"""
        WITH o AS ({_OPS}) SELECT {_BLOB}
        FROM blobs b JOIN wanted ON id = b.blob LEFT JOIN o p ON p.op = b.producer ORDER BY b.blob
    """
    return [Blob(*row) for row in _rows(connection, query, ids)]


def _rows(connection: DuckDBPyConnection, query: str, ids: Iterable[int]) -> Iterable[Any]:
    columns = _run(connection, query, ids).columns
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _run(connection: DuckDBPyConnection, query: str, ids: Iterable[int]) -> pa.Table:
    connection.register("wanted", pa.table({"id": pa.array(set(ids), pa.int64())}))
    try:
        return connection.sql(query).to_arrow_table()
    finally:
        connection.unregister("wanted")
