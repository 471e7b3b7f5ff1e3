"""Write the result of a query in each of the formats of `netrule sql`."""

import csv
import io
import json
import sys
from decimal import Decimal
from typing import Any

import duckdb

from netrule.cli.output import show_table
from netrule.errors import error
from netrule.system.interrupts import interruptible
from netrule.text.inert import finite, spreadsheet_cell


def write_result(relation: duckdb.DuckDBPyRelation, format: str) -> None:
    if format == "parquet" and sys.stdout.isatty():
        raise error(
            "bad_option", "Parquet is binary", help="send it to a file with > result.parquet"
        )
    try:
        with interruptible():
            table = relation.to_arrow_table().rename_columns(relation.columns)
    except duckdb.Error as problem:
        raise error("bad_query", str(problem)) from None
    if format == "parquet":
        import pyarrow.parquet

        buffer = io.BytesIO()
        pyarrow.parquet.write_table(table, buffer)
        sys.stdout.buffer.write(buffer.getbuffer())
        return
    names = table.column_names
    try:
        rows = zip(*([*map(_plain, column.to_pylist())] for column in table.columns), strict=True)
    except (OverflowError, ValueError) as problem:
        message = f"the result has a value that Python cannot hold: {problem}"
        raise error("bad_query", message, help="cast that column to VARCHAR") from None
    if format == "table":
        show_table(names, rows)
    elif format == "json":
        keys = _distinct(names)
        lines = (json.dumps(finite(dict(zip(keys, row, strict=True))), default=str) for row in rows)
        print("[" + ",\n ".join(lines) + "]")
    else:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            map(spreadsheet_cell, row) for row in (names, *rows)
        )
        sys.stdout.buffer.write(text.getvalue().encode())


def _distinct(names: list[str]) -> list[str]:
    """Give each repeat of a name a suffix that no other column has."""
    keys: list[str] = []
    for index, name in enumerate(names):
        key = name
        while key in keys or (key != name and key in names):
            key = f"{key}_{index}"
        keys.append(key)
    return keys


def _plain(value: Any) -> Any:
    """DuckDB gives sums of integers as decimals."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value
