"""DuckDB instances. Starting one costs as much as ten queries, so small jobs share one."""

import os
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import duckdb

from netrule.system.address_space import thread_limit
from netrule.system.interrupts import watched

if TYPE_CHECKING:
    from netrule.graph.graph import Graph

MAX_QUERY_SECONDS = 120
"""How long one query of a rule may run."""

_OPS_WORTH_THREADS = 50_000
_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
_NO_SPILL = {"temp_directory": ""}
_ONE_THREAD = {"threads": 1, "async_threads": 0}


def connect(locked: bool, threads: bool) -> duckdb.DuckDBPyConnection:
    """Return a connection to a new instance. A locked one reaches no file, extension or network.

    The lock is instance-wide and final, so rules never share an instance with users' own queries.
    """
    if not locked:
        return watched(duckdb.connect(config=defaults()))
    config = defaults() | ({} if threads else _ONE_THREAD) | lock() | _NO_SPILL
    return watched(duckdb.connect(config=config))


def is_worth_threads(graphs: Iterable[Graph]) -> bool:
    return sum(len(graph.ops) for graph in graphs) >= _OPS_WORTH_THREADS


def defaults() -> dict[str, Any]:
    """Return the settings of every instance."""
    limit = thread_limit()
    return _OFFLINE | ({"threads": limit, "async_threads": 0} if limit else {})


def lock() -> dict[str, Any]:
    """Return the settings under which rules run, in the order in which they can be made."""
    return {
        "autoload_known_extensions": False,
        "enable_external_access": False,
        "python_enable_replacements": False,
        "max_execution_time": int(MAX_QUERY_SECONDS * 1000),
        "lock_configuration": True,
    }


def connect_to_shared() -> duckdb.DuckDBPyConnection:
    """Return a new connection to a locked instance. Only what it makes TEMP is its own."""
    try:
        connection = _shared(os.getpid()).cursor()
        connection.execute("SELECT 1").fetchall()
    except duckdb.FatalException:
        # An internal error in one job ends the instance, but must not end later jobs.
        _shared.cache_clear()
        connection = _shared(os.getpid()).cursor()
    return connection


@cache
def _shared(process: int) -> duckdb.DuckDBPyConnection:
    return connect(locked=True, threads=False)
