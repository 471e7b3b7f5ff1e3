"""Write to a catalog. A file's rows and its record change in one transaction."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa

from netrule.auditing.records import Record
from netrule.catalog.connection import Connection, execute
from netrule.catalog.layout import STORE, model_tables
from netrule.catalog.shown import among
from netrule.text.sql import storable

_BYTES_HELD = 128 << 20
_SECONDS_HELD = 3
"""The most reading that a kill can waste."""
_RECORDS = pa.schema(
    zip(
        (*Record._fields, "path"),
        (
            *(pa.int64(), pa.binary(), pa.string(), pa.string(), pa.list_(pa.binary())),
            *(pa.string(), pa.string(), pa.string(), pa.list_(pa.string()), pa.string()),
        ),
        strict=True,
    )
)


class Store:
    """Gathers rows, since DuckDB takes a few large batches much faster than many small ones."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._start_gathering()

    def _start_gathering(self) -> None:
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._replaced: list[int] = []
        self._unchanged: list[Record] = []
        self._bytes, self._since = 0, time.monotonic()

    def records(self) -> dict[bytes, Record]:
        query = f"SELECT {', '.join(Record._fields)} FROM {STORE}.files"
        records = map(Record._make, execute(self.connection, query))
        return {record.raw_path: record for record in records}

    def add(
        self,
        records: Sequence[Record],
        tables: Mapping[str, Sequence[pa.Table]],
        replaced: Sequence[int],
        unchanged: Sequence[Record],
    ) -> None:
        for name, parts in {**tables, "files": [_as_table(records)]}.items():
            self._tables[name] += parts
            self._bytes += sum(part.get_total_buffer_size() for part in parts)
        self._replaced += replaced
        self._unchanged += unchanged
        if self._bytes > _BYTES_HELD or time.monotonic() > self._since + _SECONDS_HELD:
            self.flush()

    def flush(self) -> None:
        with self.transaction():
            self._delete(self._replaced)
            for name, parts in self._tables.items():
                insert = f"INSERT INTO {STORE}.{name} BY NAME FROM new_rows"
                self.execute(insert, pa.concat_tables(parts))
            if self._unchanged:
                self.execute(
                    f"UPDATE {STORE}.files SET neighbours = new_rows.neighbours FROM new_rows"
                    " WHERE files.model = new_rows.model",
                    _as_table(self._unchanged),
                )
        self._start_gathering()

    def forget(self, models: Sequence[int]) -> None:
        if models:
            with self.transaction():
                self._delete(models)

    def execute(self, statement: str, new_rows: pa.Table | None = None) -> None:
        if new_rows is not None:
            self.connection.register("new_rows", new_rows)
        execute(self.connection, statement)
        if new_rows is not None:
            self.connection.unregister("new_rows")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A failure ends the audit, and closing the connection then rolls back."""
        self.execute("BEGIN")
        yield
        self.execute("COMMIT")

    def _delete(self, models: Sequence[int]) -> None:
        if models:
            for name in ("files", "findings", *model_tables()):
                self.execute(f"DELETE FROM {STORE}.{name} WHERE {among(models)}")


def _as_table(records: Sequence[Record]) -> pa.Table:
    rows = [r._asdict() | {"path": storable(os.fsdecode(r.raw_path))} for r in records]
    return pa.Table.from_pylist(rows, _RECORDS)
