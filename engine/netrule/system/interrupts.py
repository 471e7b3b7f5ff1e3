"""Pass Ctrl-C on to DuckDB, which by itself waits for any task that another thread has begun."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PATIENCE_SECONDS = 0.3
"""Most work ends by itself within this, and then cleans up undisturbed."""

_connections: WeakSet[DuckDBPyConnection] = WeakSet()
_lock = threading.Lock()


def watched(connection: DuckDBPyConnection) -> DuckDBPyConnection:
    with _lock:
        _connections.add(connection)
    return connection


def forward_interrupts() -> None:
    """Interrupt the watched connections after a Ctrl-C. Only a program may, and not a library."""
    import socket

    # Python's own handlers wait for the main thread, but this is written to at once.
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while arrived := signals.recv(64):
            if signal.SIGINT in arrived:
                time.sleep(_PATIENCE_SECONDS)
                with _lock:
                    connections = list(_connections)
                for connection in connections:
                    with suppress(Exception):  # It may be closed.
                        connection.interrupt()

    threading.Thread(target=watch, name="interrupts", daemon=True).start()
