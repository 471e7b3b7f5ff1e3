"""The tables that are worked out in Python, one graph at a time.

Module NAME fills table NAME of `schema/tables.toml`. Its function NAME takes a graph and returns
the columns, with the graph's own ids and without `model`.
"""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from netrule.graph.graph import Graph

Columns = dict[str, Any]

TABLES = frozenset(path.stem for path in Path(__file__).parent.glob("[!_.]*.py"))


def filler(table: str) -> Callable[[Graph], Columns]:
    fill: Callable[[Graph], Columns] = getattr(import_module(f"{__name__}.{table}"), table)
    return fill


def as_columns(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Columns:
    listed = list(rows)
    return {name: [row[index] for row in listed] for index, name in enumerate(names)}
