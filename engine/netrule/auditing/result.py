"""What an audit found."""

# Notebooks evaluate public signatures, and some of their types are not imported at run time.
from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netrule.arguments import PathLike

if TYPE_CHECKING:
    import duckdb

SEVERITIES = ("error", "warning", "note")


class Check(NamedTuple):
    id: str
    severity: str
    reason: str
    """The comment above the check."""


class Finding(NamedTuple):
    check: str
    severity: str
    path: str
    """It starts as the path that was audited does."""
    line: int | None
    """From 1, in a text file."""
    message: str
    help: str | None
    position: int | None
    """That of the op which it is about. For a blob, that is its writer or else its first reader."""
    op_type: str | None
    blob_name: str | None
    """The blob that it is about, or the op's first output."""
    fingerprint: str
    """Stays the same while ops and lines move. Equal findings in one file share it."""
    model: int | None
    """An id in the tables, like `op`. None for a file that could not be read."""
    op: int | None


class Group(NamedTuple):
    """The findings of one check in one file."""

    check: str
    severity: str
    path: str
    size: int
    first: Sequence[Finding]
    """At most three."""


class ModelSummary(NamedTuple):
    model: int
    path: str
    format: str
    ops: int
    parameters: int | None
    structure: str
    """Equal for models of one architecture."""
    errors: int
    warnings: int
    notes: int


class OpCount(NamedTuple):
    type: str
    ops: int
    models: int


class Counts(NamedTuple):
    read: int
    """The models that this audit read."""
    unchanged: int
    """Those that it took from the catalog."""
    unreadable: int
    passed_over: int
    """Files that are plainly no models."""
    ignored: int
    """Findings that the configuration ignores."""
    in_baseline: int
    fixed: int = 0
    """Findings of the baseline that are no longer found."""


@dataclass(frozen=True)
class Audit:
    """Findings that are ignored, or in the baseline, appear only in `counts`."""

    checks: Mapping[str, Check] = field(repr=False)
    """All that ran."""
    groups: Sequence[Group] = field(repr=False)
    """By severity, then check, then path."""
    findings: Callable[[], Iterator[Finding]] = field(repr=False)
    """Yields every finding, in the order of `groups` and then of the net."""
    models: Sequence[ModelSummary] = field(repr=False)
    inventory: Sequence[OpCount] = field(repr=False)
    """Every op type, the one in most models first."""
    blockers: Mapping[str, Sequence[OpCount]] = field(repr=False)
    """For each target, the op types that it cannot run, the one that blocks most models first."""
    counts: Counts
    tables: Callable[[], AbstractContextManager[duckdb.DuckDBPyConnection]] = field(repr=False)
    """Opens the catalog, which is not held otherwise. Without `db`, unused tables are empty."""
    sources: Sequence[Path] = field(default=(), repr=False)
    """The files that it read, which a report never replaces."""
    fail_on: str = "error"
    config: Path | None = None
    """The file whose settings it used."""

    @property
    def passed(self) -> bool:
        """Whether there is no finding as severe as `fail_on`."""
        return not any(map(self.total, SEVERITIES[: SEVERITIES.index(self.fail_on) + 1]))

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write a report: text, json, sarif, csv or html. The default goes by the suffix."""
        from netrule.formats.atomic import write_files
        from netrule.reports import FORMATS, write_report

        out = Path(path)
        name = out.name.lower().replace(".sarif.json", ".sarif")
        named = reversed(name.split(".")[1:])
        chosen = format or next((suffix for suffix in named if suffix in FORMATS), "text")
        write_files({out: lambda file: write_report(self, chosen, file)}, self.sources)

    def total(self, severity: str) -> int:
        return sum(group.size for group in self.groups if group.severity == severity)
