"""Gather an audit's result from the catalog, so that it outlives the connection."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby

import pyarrow as pa

from netrule.auditing.result import SEVERITIES, Finding, Group, ModelSummary, OpCount
from netrule.auditing.verdict import File
from netrule.catalog.connection import Connection, execute
from netrule.catalog.layout import STORE
from netrule.catalog.shown import among
from netrule.text.sql import literal

_ORDER = "op NULLS FIRST, line, blob_name, message, help"
_FINDINGS = f"""
    SELECT check_id, rank, file, line, message, help, position, op_type, blob_name, subject,
      models.model, op,
      count(*) OVER (PARTITION BY check_id, file) AS size,
      row_number() OVER (PARTITION BY check_id, file ORDER BY {_ORDER}) <= 3 AS is_first
    FROM "@new" LEFT JOIN {STORE}.models USING (model)
    ORDER BY rank, check_id, file, {_ORDER}
"""
_BY_MODELS = "count(*), count(DISTINCT model) FROM {} GROUP BY 1 ORDER BY 3 DESC, 2 DESC, 1"
_ROWS_AT_ONCE = 10_000


class Findings:
    """Holds findings as columns, and makes objects of them only while they are walked."""

    def __init__(self, connection: Connection, files: Sequence[File]) -> None:
        self._rows, self._files = connection.sql(_FINDINGS).to_arrow_table(), files
        self._first = connection.from_arrow(self._rows).filter("is_first").to_arrow_table()

    def __call__(self) -> Iterator[Finding]:
        return (finding for finding, _ in self._each(self._rows))

    def groups(self) -> list[Group]:
        runs = groupby(
            self._each(self._first),
            lambda row: (row[0].check, row[0].severity, row[0].path, row[1]),
        )
        return [Group(*key, [finding for finding, _ in run]) for key, run in runs]

    def _each(self, rows: pa.Table) -> Iterator[tuple[Finding, int]]:
        for batch in rows.to_batches(_ROWS_AT_ONCE):
            columns = (column.to_pylist() for column in batch.columns)
            for check, rank, file, *place, subject, model, op, size, _ in zip(
                *columns, strict=True
            ):
                path = self._files[file].shown
                key = f"{check}\0{path}\0{subject}".encode(errors="surrogateescape")
                fingerprint = blake2b(key, digest_size=12).hexdigest()
                values = (check, SEVERITIES[rank], path, *place, fingerprint, model, op)
                yield Finding._make(values), size


def model_summaries(
    connection: Connection, shown: Mapping[int, str], groups: Sequence[Group]
) -> list[ModelSummary]:
    totals: Counter[tuple[int | None, str]] = Counter()
    for group in groups:
        totals[group.first[0].model, group.severity] += group.size
    query = f"SELECT model, format, op_count, parameters, structure FROM {STORE}.models"
    summaries = (
        ModelSummary._make((model, shown[model], *facts, *(totals[model, s] for s in SEVERITIES)))
        for model, *facts in execute(connection, f"{query} WHERE {among(list(shown))}")
    )
    return sorted(summaries, key=lambda summary: summary.path)


def inventory(connection: Connection, models: Sequence[int]) -> list[OpCount]:
    query = "SELECT type, " + _BY_MODELS.format(f"{STORE}.ops WHERE {among(models)}")
    return list(map(OpCount._make, execute(connection, query)))


def blockers(connection: Connection, checks: Sequence[str]) -> list[OpCount]:
    """A finding in the baseline counts, since its op still blocks its model."""
    names = ", ".join(map(literal, checks))
    found = f'SELECT DISTINCT model, op, op_type FROM "@found" WHERE check_id IN ({names})'
    query = "SELECT op_type, " + _BY_MODELS.format(f"({found} AND op NOT NULL AND NOT is_ignored)")
    return list(map(OpCount._make, execute(connection, query)))
