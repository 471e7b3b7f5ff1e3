"""Say what rewriting a model did."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netrule.cli.output import FAILED, FOUND, say, show_table
from netrule.text.plurals import counted

if TYPE_CHECKING:
    from netrule import Model
    from netrule.trees.mirroring import Outcome


def show_report(result: Model, out: Path, verification: Mapping[str, str]) -> None:
    """`verification` has the command's words for each level of it."""
    report = result.report
    assert report is not None
    if report.applied:
        show_table(("rule", "matches"), report.applied.items())
    for note in report.notes:
        say(note)
    say(verification[report.verification])
    say(f"wrote {out}: {counted(report.ops_before, 'op')} before, {report.ops_after:,} after")
    if any(note.severity == "error" for note in report.notes):
        sys.exit(FOUND)


def show_outcomes(outcomes: Sequence[Outcome], out: Path) -> None:
    """Say what each model of a tree gained, or why it failed."""
    for outcome in outcomes:
        for note in outcome.diagnostics:
            say(note)
    headers = ("model", "status", "ops", "after", "bytes", "after", "verified", "cause")
    show_table(headers, map(_row, outcomes))
    counts = Counter(outcome.status for outcome in outcomes)
    say(f"{out}: " + "; ".join(f"{count:,} {status}" for status, count in counts.most_common()))
    if any(outcome.has_errors for outcome in outcomes):
        sys.exit(FAILED if counts["failed"] else FOUND)


def _row(outcome: Outcome) -> list[object]:
    source, _, status, *figures, diagnostics = outcome
    cause = f"{diagnostics[0].id}: {diagnostics[0].message}" if outcome.has_errors else ""
    cause = "it is ONNX already" if status == "skipped" else cause
    return [str(source), status, *("" if figure is None else figure for figure in figures), cause]
