"""Write the result of a query in each of the formats of `netrule sql`."""

from __future__ import annotations

import csv
import io
import json
import math
import sys
from decimal import Decimal
from typing import Any

import duckdb

from netrule.cli.output import show_table
from netrule.errors import error

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_result(relation: duckdb.DuckDBPyRelation, format: str) -> None:
    if format == "parquet" and sys.stdout.isatty():
        raise error(
            "bad_option", "Parquet is binary", help="send it to a file with > result.parquet"
        )
    try:
        table = relation.to_arrow_table()
    except duckdb.Error as problem:
        raise error("bad_query", str(problem)) from None
    if format == "parquet":
        import pyarrow.parquet

        buffer = io.BytesIO()
        pyarrow.parquet.write_table(table, buffer)
        sys.stdout.buffer.write(buffer.getbuffer())
        return
    names = table.column_names
    rows = zip(
        *([_plain(value) for value in column.to_pylist()] for column in table.columns), strict=True
    )
    if format == "table":
        show_table(names, rows)
    elif format == "json":
        keys = [name if name not in names[:i] else f"{name}_{i}" for i, name in enumerate(names)]
        lines = (
            json.dumps(_finite(dict(zip(keys, row, strict=True))), default=str) for row in rows
        )
        print("[" + ",\n ".join(lines) + "]")
    else:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in (names, *rows))
        sys.stdout.buffer.write(text.getvalue().encode())


def _plain(value: Any) -> Any:
    """DuckDB gives sums of integers as decimals."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
