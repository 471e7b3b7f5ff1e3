"""Carry out an audit: read what changed, check it, and judge the findings."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from netrule.auditing import summary
from netrule.auditing.checking import check
from netrule.auditing.config import Config
from netrule.auditing.records import Reader, Record
from netrule.auditing.refresh import refresh
from netrule.auditing.result import Audit, Check, Counts
from netrule.auditing.selection import Selection, select
from netrule.auditing.store import Store
from netrule.auditing.verdict import File, judge
from netrule.catalog.connection import Connection, open_catalog, reporting_failure
from netrule.catalog.layout import model_tables
from netrule.errors import Diagnostic, NetruleError, Place, error, suggest
from netrule.formats.listing import Listing
from netrule.graph.tables import tables
from netrule.language.library import builtin_library
from netrule.system.caching import ENGINE_DIGEST, digest
from netrule.system.collector import collector_paused
from netrule.system.workers import Progress, Workers
from netrule.text.plurals import counted

_REPORTED = {"models", "nets", "ops", "blobs", "edges", "ports"}
"""The tables that findings and reports use."""


class Run:
    def __init__(
        self,
        roots: Sequence[Path],
        listings: Mapping[Path, Listing],
        config: Config,
        db: Path | None,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.roots, self.config, self.db = roots, config, db
        self.workers, self.progress = workers, progress
        self.listings = listings
        self.selection = select(config)
        self.checks = _described(self.selection, config)

    def result(self, fill: Sequence[str], update_baseline: bool) -> Audit:
        reader = _reader(self.selection, fill, is_kept=self.db is not None)
        with ExitStack() as held, reporting_failure(self.db):
            connection = held.enter_context(closing(open_catalog(self.db, writes=True)))
            store = Store(connection)
            records, read = refresh(store, self.listings, reader, self.workers, self.progress)
            check(store, [record.model for record in records], self.selection, self.progress)
            result = self._summarised(connection, records, read, update_baseline)
            if self.db is None:
                held.pop_all()
        return result

    @collector_paused()
    def _summarised(
        self, connection: Connection, records: Sequence[Record], read: int, update_baseline: bool
    ) -> Audit:
        config, selection, db = self.config, self.selection, self.db
        real = {record.model: os.fsdecode(record.raw_path) for record in records}
        shown = _shown_paths(self.listings, records)
        files = sorted(File(shown, real) for real, shown in shown.items())
        models = {r.model: shown[real[r.model]] for r in records if r.status == "model"}
        unreadable = sum(record.status == "unreadable" for record in records)
        used = {
            os.path.join(os.path.dirname(record.raw_path), source)  # noqa: PTH118, PTH120
            for record in records
            for source in record.sources[1:]
        }
        passed_over = sum(r.status == "other" and r.raw_path not in used for r in records)
        if not (models or unreadable):
            message = "there is no model here"
            help = f"it passed over {counted(passed_over, 'other file')}" if passed_over else None
            raise NetruleError(
                *(Diagnostic("no_model", message, Place(str(root)), help) for root in self.roots)
            )
        audited = set(real.values())
        verdict = judge(
            connection, list(real), files, audited, self.checks, selection, config, update_baseline
        )
        findings = summary.Findings(connection, files)
        groups = findings.groups()
        place = db and db.absolute()
        others = (db, config.path, config.baseline, *config.rules, *config.targets)
        return Audit(
            checks=self.checks,
            groups=groups,
            findings=findings,
            models=summary.model_summaries(connection, models, groups),
            inventory=summary.inventory(connection, list(models)),
            blockers={t: summary.blockers(connection, c) for t, c in selection.targets.items()},
            counts=Counts(read, len(models) - read, unreadable, passed_over, *verdict),
            tables=lambda: (
                closing(open_catalog(place, writes=False)) if place else nullcontext(connection)
            ),
            sources=[Path(path) for path in (*shown, *filter(None, others))],
            fail_on=config.fail_on,
            config=config.path,
        )


def _shown_paths(listings: Mapping[Path, Listing], records: Sequence[Record]) -> dict[str, str]:
    """Return, by its real path, the user's spelling of each file that a finding can be in."""
    folders = {str(real): listing.folder for real, listing in listings.items()}
    shown = {}
    for record in records:
        if record.status in ("model", "unreadable"):
            folder = os.path.dirname(os.fsdecode(record.raw_path))  # noqa: PTH120
            for name in map(os.fsdecode, record.sources):
                shown[os.path.join(folder, name)] = str(folders[folder] / name)  # noqa: PTH118
    return shown


def _described(selection: Selection, config: Config) -> dict[str, Check]:
    changed = {
        name: severity
        for pattern, severity in config.severity.items()
        for name in selection.named([pattern], config)
    }
    declared = {name: chosen.check.declaration for name, chosen in selection.checks.items()}
    return {
        name: Check(name, changed.get(name, check.severity.name), " ".join(check.doc.split()))
        for name, check in declared.items()
    }


def _reader(selection: Selection, fill: Sequence[str], is_kept: bool) -> Reader:
    on_request = {name for name, table in tables().items() if table.on_request}
    for name in fill:
        if name not in on_request:
            help = suggest(name, on_request) or f"those are {', '.join(sorted(on_request))}"
            raise error("bad_option", f'"{name}" is no table that is filled on request', help=help)
    needed = set(fill).union(*(chosen.tables for chosen in selection.checks.values()))
    # Some tables come from the built-in rules of conversion and of lowering.
    version = digest(ENGINE_DIGEST, builtin_library().digest, selection.signature_texts)
    needed |= set(model_tables()) - on_request if is_kept else _REPORTED
    filled = [name for name in model_tables() if name in needed and name != "unreadable"]
    return Reader(ENGINE_DIGEST, selection.signatures, filled, sorted(needed & on_request), version)
