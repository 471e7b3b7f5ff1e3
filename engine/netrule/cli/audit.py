"""`netrule audit`."""

import sys
from pathlib import Path

import click

import netrule
from netrule.auditing.result import SEVERITIES
from netrule.cli import options
from netrule.cli.options import (
    Texts,
    parse_settings,
)
from netrule.cli.output import FOUND, say
from netrule.cli.progress import progress_bar
from netrule.reports import FORMATS, write_report
from netrule.text.plurals import counted


@click.command
@options.paths
@options.file("--db", help="Keep a catalog, and read only what changed.")
@click.option(
    "--format", type=click.Choice(FORMATS), help="[default: by the suffix of -o, or text]"
)
@options.file("-o", "--out", help="Write the report here.")
@options.repeatable("--rules", metavar="PACK_OR_FILE", help="Checks to add.")
@options.repeatable("--select", metavar="IDS", help="Run only these checks.")
@options.repeatable("--ignore", metavar="IDS", help="Leave these checks out.")
@options.repeatable(
    "--target",
    "targets",
    metavar="TARGET",
    help="List what blocks onednn, onnx, opset:N or a file of ops.",
)
@options.flag("--weights", "Also check the values of weights.")
@options.settings
@options.file("--baseline", help="Report only findings that are not here.")
@options.flag("--update-baseline", "Accept the present findings.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    help="The least severity for status 1.  [default: error]",
)
@options.repeatable("--fill", metavar="TABLE", help="A costly table to keep too.")
@options.file("--config", help="In place of the nearest one.")
@options.flag("--no-config", "Read no configuration.")
@options.workers
def audit(
    paths: tuple[Path, ...],
    db: Path | None,
    format: str | None,
    out: Path | None,
    rules: Texts,
    select: Texts,
    ignore: Texts,
    targets: Texts,
    weights: bool,
    settings: Texts,
    baseline: Path | None,
    update_baseline: bool,
    fail_on: str | None,
    fill: Texts,
    config: Path | None,
    no_config: bool,
    jobs: int | None,
    cluster: str | None,
) -> None:
    """Check every model in folder trees, and report what is broken, suspect or wasteful."""
    with progress_bar() as progress:
        result = netrule.audit(
            *paths,
            db=db,
            rules=rules,
            select=_split(select),
            ignore=_split(ignore),
            targets=targets,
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
        totals = (f"{severity}s: {result.total(severity):,}" for severity in SEVERITIES)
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
        sys.exit(FOUND)


def _split(lists: Texts) -> list[str]:
    return [word for text in lists for word in text.replace(",", " ").split()]
