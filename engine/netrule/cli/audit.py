"""`netrule audit`."""

from __future__ import annotations

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import netrule
from netrule.cli.options import Cluster, Jobs, Paths, Settings, parse_settings
from netrule.cli.output import FOUND, say
from netrule.cli.progress import progress_bar
from netrule.reports import FORMATS, write_report
from netrule.text.plurals import counted

Format = StrEnum("Format", FORMATS)  # type: ignore[misc]
Severity = StrEnum("Severity", ["error", "warning", "note"])


def _repeatable(name: str, metavar: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        name, metavar=metavar, help=f"{help} Repeatable."
    )
    return option


Texts = list[str] | None


def audit(
    paths: Paths,
    db: Annotated[
        Path | None,
        typer.Option("--db", metavar="FILE", help="Keep a catalog, and read only what changed."),
    ] = None,
    format: Annotated[
        Format | None, typer.Option("--format", help="[default: by the suffix of -o, or text]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE", help="Write the report here.")
    ] = None,
    rules: Annotated[Texts, _repeatable("--rules", "PACK_OR_FILE", "Checks to add.")] = None,
    select: Annotated[Texts, _repeatable("--select", "IDS", "Run only these checks.")] = None,
    ignore: Annotated[Texts, _repeatable("--ignore", "IDS", "Leave these checks out.")] = None,
    targets: Annotated[
        Texts,
        _repeatable(
            "--target", "TARGET", "List what blocks onednn, onnx, opset:N or a file of ops."
        ),
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Also check the values of weights.")
    ] = False,
    settings: Settings = None,
    baseline: Annotated[
        Path | None,
        typer.Option("--baseline", metavar="FILE", help="Report only findings that are not here."),
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Accept the present findings.")
    ] = False,
    fail_on: Annotated[
        Severity | None,
        typer.Option("--fail-on", help="The least severity for status 1.  [default: error]"),
    ] = None,
    fill: Annotated[Texts, _repeatable("--fill", "TABLE", "A costly table to keep too.")] = None,
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="In place of the nearest one.")
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Read no configuration.")] = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Check every model in folder trees, and report what is broken, suspect or wasteful."""
    with progress_bar() as progress:
        result = netrule.audit(
            *paths,
            db=db,
            rules=rules or (),
            select=_split(select),
            ignore=_split(ignore),
            targets=targets or (),
            weights=weights,
            parameters=parse_settings(settings),
            baseline=baseline,
            update_baseline=update_baseline,
            fail_on=fail_on,
            fill=_split(fill),
            config=config or not no_config,
            jobs=jobs,
            cluster=cluster,
            progress=progress,
        )
    if result.config:
        say(f"note: using the settings in {result.config}")
    if out:
        result.save(out, format)
        if not result.passed:
            # So that a CI job's log says why it failed.
            write_report(result, "text", sys.stdout.buffer)
        totals = (f"{severity}s: {result.total(severity):,}" for severity in Severity)
        say(f"wrote {out}: {'; '.join(totals)}")
    else:
        write_report(result, format or "text", sys.stdout.buffer)
    if update_baseline:
        accepted = counted(result.counts.in_baseline, "finding")
        say(f"the baseline now accepts {accepted} in these files")
    elif fixed := result.counts.fixed:
        gone = counted(fixed, "finding")
        say(f"note: the baseline has {gone} now gone; --update-baseline prunes it")
    if not result.passed:
        raise typer.Exit(FOUND)


def _split(lists: Texts) -> list[str]:
    return [word for text in lists or () for word in text.replace(",", " ").split()]
