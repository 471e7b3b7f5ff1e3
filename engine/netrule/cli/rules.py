"""`netrule rules`: the rule author's tools."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from netrule.cli.output import FOUND, say, show

app = typer.Typer(help="List, test and debug rules.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Files or folders.  [default: the built-in rules]"
        ),
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Write the results in.")] = False,
) -> None:
    """Run the cases in NAME.cases against the rules in NAME.rules."""
    from netrule import authoring

    passed = failed = updated = 0
    for outcome in authoring.run_cases(*paths or (), update=update):
        for problem in outcome.problems:
            show(f"{problem}\n")
        if outcome.updated:
            show(f"{outcome.case.place}: updated")
        failed += bool(outcome.problems)
        updated += outcome.updated
        passed += not (outcome.problems or outcome.updated)
    say(f"{passed:,} passed, {failed:,} failed" + f", {updated:,} updated" * update)
    if failed:
        raise typer.Exit(FOUND)
