"""Make and open catalogs."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from netrule.catalog import log_of
from netrule.catalog.layout import FORMAT_VERSION, STORE, creation, model_tables, own_tables
from netrule.database.instances import defaults, lock
from netrule.errors import NetruleError, error
from netrule.system.interrupts import interruptible, watched
from netrule.text.sql import literal

Connection = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "1GB"
"""Past this, DuckDB spills to disk."""
_OLDEST_CLIENT = "v1.0.0"


def open_catalog(path: Path | None, *, writes: bool, locked: bool = True) -> Connection:
    """Return a connection with a catalog attached. Without a path, it is a new one in memory.

    Once `locked`, it reaches no other file, so that rules may run on it.
    """
    with reporting_failure(path):
        if path:
            _check_path(path)
        if path and writes and not (path.exists() and path.stat().st_size):
            _create(path)
        connection = _connect(bounded=locked)
        try:
            _attach(connection, path, "" if writes else ", READ_ONLY")
            if path is None:
                _make_tables(connection, with_comments=False)
            else:
                _check_layout(connection, path)
            settings = {"search_path": f"memory.main,{STORE}.main"} | (lock() if locked else {})
            execute(connection, ";".join(f"SET {n} = {literal(v)}" for n, v in settings.items()))
        except BaseException:
            connection.close()
            raise
    return connection


def execute(connection: Connection, statements: str) -> list[tuple[Any, ...]]:
    return connection.execute(statements).fetchall()


@contextmanager
def reporting_failure(path: Path | None) -> Iterator[None]:
    """Put what DuckDB or the system says about a catalog in the user's terms."""
    try:
        with interruptible():
            yield
    except (duckdb.Error, OSError) as problem:
        if isinstance(problem, duckdb.InterruptException) and "execution time" not in str(problem):
            raise KeyboardInterrupt from None
        if isinstance(problem, duckdb.OutOfMemoryException):
            raise MemoryError from None
        raise _failure(problem, str(path or "<catalog>")) from None


def _failure(problem: Exception, place: str) -> NetruleError:
    cause = problem.strerror if isinstance(problem, OSError) else str(problem).split("\n")[0]
    if "Could not set lock" in str(cause) or "file handle conflict" in str(cause):
        help = "close the other audit, query or DuckDB client that has it open"
        return error("catalog_locked", "this catalog is in use", place, help)
    if "database does not exist" in str(cause):
        return error("unreadable_file", "No such file or directory", place)
    if "not a valid DuckDB database" in str(cause):
        return _not_a_catalog(place)
    help = "what earlier audits stored is kept; a damaged catalog can be deleted and made again"
    return error("bad_catalog", f"cannot use this catalog: {cause}", place, help)


def _not_a_catalog(place: str) -> NetruleError:
    help = "to make one, give `netrule audit --db` the name of a new file"
    return error("not_a_catalog", "this is not a netrule catalog", place, help)


def _check_path(path: Path) -> None:
    """DuckDB puts its log elsewhere if a path has a `?`, and takes `\\` for a separator."""
    name = path.absolute().as_posix()
    if name != os.fsencode(name).decode(errors="replace") or "?" in name or "\\" in name:
        message = "DuckDB needs a path that is UTF-8, and has no question mark or backslash"
        raise error("bad_catalog", message, name, "keep the catalog somewhere else")


def _connect(bounded: bool) -> Connection:
    # DuckDB makes the folder only if it spills, and removes it when it closes.
    spill = Path(tempfile.gettempdir(), f"netrule-{secrets.token_hex(8)}")
    config = defaults() | {"temp_directory": str(spill)}
    config |= {"memory_limit": _MEMORY_LIMIT} if bounded else {}
    return watched(duckdb.connect(config=config))


def _attach(connection: Connection, path: Path | None, options: str) -> None:
    # Made absolute, so that DuckDB takes no name for a URL or an extension's prefix.
    name = str(path.absolute()) if path else ":memory:"
    execute(connection, f"ATTACH {literal(name)} AS {STORE} (TYPE duckdb{options})")


def _make_tables(connection: Connection, with_comments: bool) -> None:
    execute(connection, f"USE {STORE}; BEGIN; {creation(with_comments)}; COMMIT; USE memory")


def _create(path: Path) -> None:
    """Make it under another name first, so that a kill leaves a whole catalog or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".netrule-{secrets.token_hex(6)}")
    try:
        with _connect(bounded=False) as connection:
            _attach(connection, draft, f", STORAGE_VERSION '{_OLDEST_CLIENT}'")
            _make_tables(connection, with_comments=True)
            execute(connection, f"DETACH {STORE}")
        # The log of a catalog that was deleted would be replayed onto this one.
        log_of(path.resolve()).unlink(missing_ok=True)
        draft.replace(path.resolve())
    finally:
        for leftover in (draft, log_of(draft)):
            leftover.unlink(missing_ok=True)


def _check_layout(connection: Connection, path: Path) -> None:
    listing = f"SELECT table_name FROM duckdb_tables() WHERE database_name = '{STORE}'"
    names = {name for (name,) in execute(connection, listing)}
    if "catalog" not in names:
        raise _not_a_catalog(str(path))
    versions = execute(connection, f"SELECT format_version FROM {STORE}.catalog")
    if versions != [(FORMAT_VERSION,)]:
        found = versions[0][0] if versions else "none"
        message = f"its format version is {found}, and this netrule reads {FORMAT_VERSION}"
        raise error("newer_catalog", message, str(path), "upgrade netrule, or name a new file")
    if missing := sorted({*own_tables(), *model_tables()} - names):
        message = f"this catalog has lost its table {missing[0]}"
        raise error("bad_catalog", message, str(path), "delete it, and audit again")
