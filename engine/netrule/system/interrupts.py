"""Make Ctrl-C end a DuckDB query.

DuckDB notices the signal, but then waits for its other threads, which only `interrupt` stops.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

from netrule.errors import raise_if_interrupt

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_connections: WeakSet[DuckDBPyConnection] = WeakSet()


def watched(connection: DuckDBPyConnection) -> DuckDBPyConnection:
    """Let `interruptible` stop the queries of a new connection."""
    if _gets_signals():
        _connections.add(connection)
    return connection


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise KeyboardInterrupt on Ctrl-C, unless the program has a handler of its own."""
    takes_over = _gets_signals() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, _stop_queries)
    try:
        yield
    except Exception as problem:
        raise_if_interrupt(problem)
        raise
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def _stop_queries(*_: object) -> None:
    for connection in list(_connections):
        # It may be closed.
        with suppress(Exception):
            connection.interrupt()
    raise KeyboardInterrupt
