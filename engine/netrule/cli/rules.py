"""`netrule rules`: the rule author's tools."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from netrule.cli.kernels import Kernels, load_kernels
from netrule.cli.options import (
    Init,
    Inputs,
    ModelPath,
    Outputs,
    RuleFiles,
    Settings,
    Strict,
    load_model,
    parse_settings,
)
from netrule.cli.output import FOUND, say, show, show_table
from netrule.errors import error
from netrule.text.inert import one_line

app = typer.Typer(help="List, test and debug rules.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_rules(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Rule files.  [default: the built-in ones]"),
    ] = None,
) -> None:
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
        for entry in authoring.list_rules(*files or ())
    )
    show_table(("kind", "name", "file", "parameters", "summary"), rows)


@app.command()
def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Files or folders.  [default: .]"),
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Write the results in.")] = False,
    built_in: Annotated[bool, typer.Option("--built-in", help="Test the built-in rules.")] = False,
    kernels: Kernels = None,
) -> None:
    """Run the cases in NAME.cases against the rules in NAME.rules."""
    from netrule import authoring
    from netrule.formats.listing import walk

    if built_in and paths:
        raise error("bad_option", "--built-in takes no PATH")
    # The built-in cases must not pass a CI job that never tested its own rules.
    listings = () if paths or built_in else walk([Path()]).values()
    if any(name.lower().endswith(".rules") for listing in listings for name in listing.stamps):
        paths = [Path()]
    elif not paths:
        say("testing the built-in rules")
    load_kernels(kernels)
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


@app.command()
def explain(
    name: Annotated[str, typer.Argument(metavar="RULE_OR_PACK_OR_FILE")],
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]")] = None,
    sql: Annotated[bool, typer.Option(help="Show the SQL.")] = True,
    rules: RuleFiles = None,
    settings: Settings = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Show the SQL of rules, and on a model their matches and a diff for each round."""
    from netrule import authoring

    loaded = load_model(model, init, inputs, outputs, strict) if model else None
    result = authoring.explain(name, loaded, rules=rules or (), parameters=parse_settings(settings))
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


@app.command()
def why_not(
    name: Annotated[str, typer.Argument(metavar="RULE")],
    model: ModelPath,
    op: Annotated[
        int | None,
        typer.Option("--op", metavar="N", help="The op's position, from 0.  [default: any op]"),
    ] = None,
    rules: RuleFiles = None,
    settings: Settings = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Say why a rewrite or a check does not fire, anywhere or at one op."""
    from netrule import authoring

    loaded = load_model(model, init, inputs, outputs, strict)
    parameters = parse_settings(settings)
    for note in authoring.why_not(name, loaded, op, rules=rules or (), parameters=parameters):
        show(note)
