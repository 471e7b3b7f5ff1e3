"""Say what the ids in a query's rows stand for, after the catalog is closed."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import pyarrow as pa

from netrule.catalog.shown import CatalogTables
from netrule.querying.found import Resolve
from netrule.querying.names import OpRef

_WITHIN = (
    "(SELECT nets.net, format('{} of op {} ({})', argument, position, ops.type) AS within"
    " FROM nets JOIN ops ON op = owner)"
)
_DESCRIPTIONS = {
    "model": (["models"], "SELECT model AS id, path FROM models"),
    "op": (
        ["ops", "nets"],
        f"SELECT op AS id, position, type, within FROM ops LEFT JOIN {_WITHIN} USING (net)",
    ),
    "net": (
        ["ops", "nets"],
        f"SELECT net AS id, coalesce(within, name) FROM nets LEFT JOIN {_WITHIN} USING (net)",
    ),
    "blob": (["blobs"], "SELECT blob AS id, name FROM blobs"),
    "port": (["ports", "blobs"], "SELECT port AS id, name FROM ports JOIN blobs USING (blob)"),
}
"""For each kind of id, the tables and the query that say what it stands for."""


def resolver(shown: CatalogTables, rows: pa.Table, types: Mapping[str, str]) -> Resolve:
    described = {}
    for kind, (names, query) in _DESCRIPTIONS.items():
        if columns := [rows[name] for name, type in types.items() if type.rstrip("[]") == kind]:
            chunks = [_ids(chunk) for column in columns for chunk in column.chunks]
            shown.provide(names)
            shown.connection.register("@ids", pa.table({"id": pa.chunked_array(chunks)}))
            wanted = f'FROM ({query}) SEMI JOIN "@ids" USING (id)'
            described[kind] = shown.connection.sql(wanted).to_arrow_table()

    @cache
    def meanings(kind: str) -> dict[int, Any]:
        ids, *facts = (column.to_pylist() for column in described[kind].columns)
        return dict(
            zip(ids, map(OpRef, *facts, strict=True) if kind == "op" else facts[0], strict=True)
        )

    def resolve(value: Any, type: str) -> Any:
        if isinstance(value, list):
            return [resolve(item, type.removesuffix("[]")) for item in value]
        return meanings(type).get(value) if type in described else value

    return resolve


def _ids(values: pa.Array) -> pa.Array:
    return _ids(values.values) if pa.types.is_list(values.type) else values
