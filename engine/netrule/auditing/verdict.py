"""Decide which stored findings an audit reports: not those ignored, nor those in the baseline."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from netrule.auditing.baseline import Baseline, Key, read_baseline, write_baseline
from netrule.auditing.config import Config
from netrule.auditing.paths import named_from
from netrule.auditing.result import SEVERITIES, Check
from netrule.auditing.selection import Selection
from netrule.catalog.connection import Connection, execute
from netrule.catalog.layout import STORE
from netrule.catalog.shown import among
from netrule.text.sql import storable

# A broken init net is a problem of its own and of each net that needs it, but is reported once.
_CANDIDATES = f"""
    CREATE OR REPLACE TEMP TABLE "@found" AS
    SELECT file, check_id, rank, line, message, help, position, op_type, blob_name, model, op,
      CASE WHEN op IS NULL AND blob_name IS NULL THEN coalesce(message, '')
        ELSE concat_ws(' ', op_type, blob_name) END AS subject,
      (file, check_id) IN (FROM "@ignored") AS is_ignored
    FROM {STORE}.findings JOIN "@files" USING (path) JOIN "@checks" USING (check_id)
    WHERE {{chosen}}
    QUALIFY op IS NOT NULL OR row_number() OVER (
      PARTITION BY file, check_id, op, blob_name, message, help ORDER BY model) = 1
"""
_COUNTED = (
    'SELECT file, check_id, subject, count(*) FROM "@found" WHERE NOT is_ignored GROUP BY ALL'
)
_NEW = """
    CREATE OR REPLACE TEMP TABLE "@new" AS
    SELECT "@found".* FROM "@found" LEFT JOIN "@accepted" USING (file, check_id, subject)
    WHERE NOT is_ignored
    QUALIFY accepted IS NULL
      OR row_number() OVER (PARTITION BY file, check_id, subject ORDER BY op, message) > accepted
"""
_FILE_AND_CHECK = [("file", pa.int64()), ("check_id", pa.string())]


class File(NamedTuple):
    shown: str
    real: str


class Verdict(NamedTuple):
    """The findings themselves are in table "@new", where `file` is an index of the files."""

    ignored: int
    in_baseline: int
    fixed: int


def judge(
    connection: Connection,
    models: Sequence[int],
    files: Sequence[File],
    audited: set[str],
    checks: Mapping[str, Check],
    selection: Selection,
    config: Config,
    update_baseline: bool,
) -> Verdict:
    """`audited` has the real paths of those files that were asked for."""
    ranks = [(name, SEVERITIES.index(check.severity)) for name, check in checks.items()]
    paths = [(storable(file.real), index) for index, file in enumerate(files)]
    show(connection, "@checks", ranks, [("check_id", pa.string()), ("rank", pa.int64())])
    show(connection, "@files", paths, [("path", pa.string()), ("file", pa.int64())])
    show(connection, "@ignored", _ignored(files, selection, config), _FILE_AND_CHECK)
    execute(connection, _CANDIDATES.format(chosen=among(models)))
    accepted: list[tuple[int, str, str, int]] = []
    if config.baseline:
        path = Path(config.baseline)
        folder = os.path.realpath(path.parent)
        names = [storable(named_from(folder, *file)) for file in files]
        index = {name: file for file, name in enumerate(names)}
        baseline = read_baseline(path, may_be_new=update_baseline)

        def was_checked(key: Key) -> bool:
            return (
                key.check in checks and key.path in index and files[index[key.path]].real in audited
            )

        if update_baseline:
            now = {
                Key(names[f], c, subject): n for f, c, subject, n in execute(connection, _COUNTED)
            }
            baseline = _still_there(baseline, folder)
            baseline = {key: n for key, n in baseline.items() if not was_checked(key)} | now
            write_baseline(path, baseline)
        accepted = [
            (index[key.path], key.check, storable(key.subject), count)
            for key, count in baseline.items()
            if key.check in checks and key.path in index
        ]
    columns = [*_FILE_AND_CHECK, ("subject", pa.string()), ("accepted", pa.int64())]
    show(connection, "@accepted", accepted, columns)
    execute(connection, _NEW)
    ((found, ignored, new),) = execute(
        connection,
        'FROM "@found" SELECT count(*), count(*) FILTER (is_ignored),'
        ' (SELECT count(*) FROM "@new")',
    )
    expected = sum(count for file, *_, count in accepted if files[file].real in audited)
    return Verdict(ignored, found - ignored - new, max(0, expected - (found - ignored - new)))


def show(
    connection: Connection,
    name: str,
    rows: Sequence[tuple[object, ...]],
    columns: Sequence[tuple[str, pa.DataType]],
) -> None:
    values = [[row[index] for row in rows] for index in range(len(columns))]
    connection.register(name, pa.table(values, schema=pa.schema(columns)))


def _ignored(files: Sequence[File], selection: Selection, config: Config) -> list[tuple[int, str]]:
    pairs = []
    for pattern, names in config.per_path_ignores.items():
        matches, checks = config.matcher([pattern]), selection.named(names, config)
        chosen = (index for index, file in enumerate(files) if matches(*file, False))
        pairs += [(index, check) for index in chosen for check in checks & selection.checks.keys()]
    return pairs


def _still_there(baseline: Baseline, folder: str) -> Baseline:
    return {key: n for key, n in baseline.items() if Path(folder, key.path).exists()}
