"""Run checks on a catalog, and store their findings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from netrule.auditing.selection import Chosen, Selection
from netrule.auditing.store import Store
from netrule.catalog.connection import execute
from netrule.catalog.layout import STORE
from netrule.catalog.shown import CatalogTables, among
from netrule.graph.tables import MODEL_SHIFT
from netrule.matching.session import Session
from netrule.system.workers import Progress
from netrule.text.sql import literal

_OPS_AT_ONCE = 500_000
"""Keeps the memory of the joins the same for any number of models."""

_ABOUT = {
    "op": "SELECT *, subject AS op, NULL::BIGINT AS blob FROM new_rows",
    "blob": """
        SELECT new_rows.*, subject AS blob,
          coalesce(producer, (SELECT min(op) FROM edges WHERE blob = subject)) AS op
        FROM new_rows LEFT JOIN blobs ON blobs.blob = subject
    """,
    "port": """
        SELECT new_rows.*, blob, NULL::BIGINT AS op FROM new_rows JOIN ports ON port = subject
    """,
    "net": """
        SELECT new_rows.*, NULL::BIGINT AS blob, owner AS op
        FROM new_rows JOIN nets ON net = subject
    """,
}
"""For each kind of subject, the findings with the op and the blob that they are about."""
_PLACED = f"""
    SELECT files.model, check_id, severity, files.path, ops.line, message, help,
      about.op, ops.position, ops.type AS op_type, blobs.name AS blob_name
    FROM about JOIN {STORE}.files ON files.model = subject >> {MODEL_SHIFT}
    LEFT JOIN ops USING (op) LEFT JOIN blobs ON blobs.blob = coalesce(about.blob, ops.outputs[1])
"""
_OF_MODELS = f"""
    SELECT files.model, check_id, severity, new_rows.message, new_rows.help,
      coalesce(unreadable.path, files.path) AS path, unreadable.line
    FROM new_rows JOIN {STORE}.files ON files.model = subject
    LEFT JOIN unreadable ON unreadable.model = subject AND about_unreadable
"""


def check(store: Store, models: Sequence[int], selection: Selection, progress: Progress) -> None:
    """Make the findings of some files current."""
    digest = literal(selection.digest)
    stale = execute(
        store.connection,
        f"SELECT model, coalesce(op_count, 0) FROM {STORE}.files"
        f" LEFT JOIN {STORE}.models USING (model)"
        f" WHERE checked IS DISTINCT FROM {digest} AND {among(models)} ORDER BY model",
    )
    alone = {name: c for name, c in selection.checks.items() if not c.may_compare_models}
    done = 0
    for part in _parts(stale):
        progress("checking", done, len(stale))
        ending = f"UPDATE {STORE}.files SET checked = {digest} WHERE {among(part)}"
        _replace_findings(store, part, alone, selection.parameters, "true", ending)
        done += len(part)
        progress("checking", done, len(stale))
    # One model's change, or its going, can change what these say of any other.
    if together := {name: c for name, c in selection.checks.items() if name not in alone}:
        theirs = f"check_id IN ({', '.join(map(literal, together))})"
        _replace_findings(store, models, together, selection.parameters, theirs)


def _parts(sizes: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    part: list[int] = []
    ops = 0
    for model, size in sizes:
        part.append(model)
        ops += size
        if ops >= _OPS_AT_ONCE:
            yield part
            part, ops = [], 0
    if part:
        yield part


def _replace_findings(
    store: Store,
    models: Sequence[int],
    checks: Mapping[str, Chosen],
    parameters: Mapping[str, object],
    outdated: str,
    ending: str | None = None,
) -> None:
    shown = CatalogTables(store.connection, models)
    found = _run(shown, checks, parameters)
    shown.provide(("ops", "blobs", "edges", "ports", "nets", "unreadable"))
    with store.transaction():
        store.execute(f"DELETE FROM {STORE}.findings WHERE {among(models)} AND {outdated}")
        for kind, parts in found.items():
            query = _OF_MODELS if kind == "model" else f"WITH about AS ({_ABOUT[kind]}) {_PLACED}"
            store.execute(f"INSERT INTO {STORE}.findings BY NAME {query}", pa.concat_tables(parts))
        if ending:
            store.execute(ending)


def _run(
    shown: CatalogTables, checks: Mapping[str, Chosen], parameters: Mapping[str, object]
) -> dict[str, list[pa.Table]]:
    """Return the checks' rows, by the kind of their subject."""
    found = defaultdict(list)
    # Two files may use one name for different relations, so each file's checks run together.
    for compiler in dict.fromkeys(chosen.compiler for chosen in checks.values()):
        session = Session(shown, compiler, parameters)
        for name, chosen in checks.items():
            if chosen.compiler is compiler and (rows := session.rows(chosen.check.query)):
                same = {
                    "check_id": name,
                    "severity": chosen.check.declaration.severity.name,
                    "about_unreadable": "unreadable" in chosen.tables,
                }
                columns = {
                    "subject": rows["subject"].cast(pa.int64()),
                    **{text: rows[text].cast(pa.string()) for text in ("message", "help")},
                    **{column: pa.repeat(value, len(rows)) for column, value in same.items()},
                }
                found[chosen.check.subject_type].append(pa.table(columns))
    return found
