"""Say what rewriting a model did."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from netrule.cli.output import FOUND, say, show_table

if TYPE_CHECKING:
    from netrule import Model


def show_report(result: Model, out: Path, verification: Mapping[str, str]) -> None:
    """`verification` has the command's words for each level of it."""
    report = result.report
    assert report is not None
    if report.applied:
        show_table(("rule", "matches"), report.applied.items())
    for note in report.notes:
        say(note)
    say(verification[report.verification])
    say(f"wrote {out}: {report.ops_before:,} ops before, {report.ops_after:,} after")
    if any(note.severity == "error" for note in report.notes):
        raise typer.Exit(FOUND)
