"""`netrule rules`: the rule author's tools."""

import sys
from pathlib import Path

import click

from netrule.cli import options
from netrule.cli.kernels import load_kernels
from netrule.cli.options import (
    Texts,
    load_model,
    parse_settings,
)
from netrule.cli.output import FOUND, say, show, show_table
from netrule.errors import error
from netrule.text.inert import one_line

group = click.Group("rules", help="List, test and debug rules.")


@group.command("list")
@click.argument(
    "files",
    type=Path,
    nargs=-1,
    metavar="[FILE]...",
    help="Rule files.  [default: the built-in ones]",
)
def list_rules(files: tuple[Path, ...]) -> None:
    """List packs, rewrites, checks and relations."""
    from netrule import authoring

    rows = (
        (
            entry.keyword,
            entry.form,
            Path(entry.place.path).stem,
            " ".join(entry.parameters),
            entry.summary,
        )
        for entry in authoring.list_rules(*files)
    )
    show_table(("kind", "name", "file", "parameters", "summary"), rows)


@group.command
@click.argument(
    "paths", type=Path, nargs=-1, metavar="[PATH]...", help="Files or folders.  [default: .]"
)
@options.flag("--update", "Write the results in.")
@options.flag("--built-in", "Test the built-in rules.")
@options.kernels
def test(paths: tuple[Path, ...], update: bool, built_in: bool, kernels: Path | None) -> None:
    """Run the cases in NAME.cases against the rules in NAME.rules."""
    from netrule import authoring
    from netrule.formats.listing import walk

    if built_in and paths:
        raise error("bad_option", "--built-in takes no PATH")
    # The built-in cases must not pass a CI job that never tested its own rules.
    listings = () if paths or built_in else walk([Path()]).values()
    if any(name.lower().endswith(".rules") for listing in listings for name in listing.stamps):
        paths = (Path(),)
    elif not paths:
        say("testing the built-in rules")
    load_kernels(kernels)
    passed = failed = updated = 0
    for outcome in authoring.run_cases(*paths, update=update):
        for problem in outcome.problems:
            show(f"{problem}\n")
        if outcome.updated:
            show(f"{outcome.case.place}: updated")
        failed += bool(outcome.problems)
        updated += outcome.updated
        passed += not (outcome.problems or outcome.updated)
    say(f"{passed:,} passed, {failed:,} failed" + f", {updated:,} updated" * update)
    if failed:
        sys.exit(FOUND)


@group.command
@click.argument("name", metavar="RULE_OR_PACK_OR_FILE")
@click.argument("model", type=Path, required=False)
@options.unless_off("sql", "Show the SQL.")
@options.rule_files
@options.loading
def explain(
    name: str,
    model: Path | None,
    sql: bool,
    rules: tuple[Path, ...],
    settings: Texts,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Show the SQL of rules, and on a model their matches and a diff for each round."""
    from netrule import authoring

    loaded = load_model(model, init, inputs, outputs, strict) if model else None
    result = authoring.explain(name, loaded, rules=rules, parameters=parse_settings(settings))
    for query in result.queries if sql else ():
        show(f"-- {query.keyword} {query.name}, {query.place}\n{query.text}\n")
    titled = [(f"round {number}", step) for number, step in enumerate(result.steps, 1)]
    for title, step in (*titled, *(("in the end", step) for step in result.refused)):
        matches = (
            f"  {one_line(match)}\n    {one_line(verdict)}" for match, verdict in step.matches
        )
        show("\n".join((f"{title}: {step.rule}", *matches, *map(one_line, step.diff), "")))
    for finding in result.findings:
        show(finding)
    if result.failure:
        raise result.failure
    if loaded and not (result.steps or result.refused or result.findings):
        say("nothing matches; `netrule rules why-not` says why")


@group.command
@click.argument("name", metavar="RULE")
@options.model
@click.option("--op", type=int, metavar="N", help="The op's position, from 0.  [default: any op]")
@options.rule_files
@options.loading
def why_not(
    name: str,
    model: Path,
    op: int | None,
    rules: tuple[Path, ...],
    settings: Texts,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Say why a rewrite or a check does not fire, anywhere or at one op."""
    from netrule import authoring

    loaded = load_model(model, init, inputs, outputs, strict)
    parameters = parse_settings(settings)
    for note in authoring.why_not(name, loaded, op, rules=rules, parameters=parameters):
        show(note)
