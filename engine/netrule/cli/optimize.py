"""`netrule optimize`."""

from pathlib import Path

import click

import netrule
from netrule.cli import options
from netrule.cli.kernels import load_kernels
from netrule.cli.options import (
    Texts,
    load_model,
    may_be_tree,
    parse_settings,
)
from netrule.cli.output import say
from netrule.cli.progress import progress_bar
from netrule.cli.reporting import show_outcomes, show_report

_VERIFICATION = {
    "values": "verified: the net reloads as meant, and every rewritten value agrees in two runs",
    "partly": "verified in part: the runs gave some rewritten values nothing to compare",
    "structure": "verified in structure only: the rules are asked to change results",
    "off": "not verified by running",
}


@click.command
@options.model_or_tree
@options.out("OUT", "A folder or .onnx file.")
@options.repeatable("--rules", metavar="PACK_OR_FILE", help='The rules, in place of "default".')
@options.repeatable("--skip", metavar="RULE", help="A rule to leave out.")
@options.settings
@options.arrays
@options.unless_off("verify", "Run the net before and after, and compare.")
@options.flag("--text", "Write text NetDefs.")
@options.kernels
@options.loading
@options.workers
def optimize(
    model: Path,
    out: Path,
    rules: Texts,
    skip: Texts,
    settings: Texts,
    arrays: Path | None,
    verify: bool,
    text: bool,
    kernels: Path | None,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
    jobs: int | None,
    cluster: str | None,
) -> None:
    """Rewrite a model, or a tree of them, by rules, verify the result, and save it."""
    from netrule.cli.arrays import read_arrays

    load_kernels(kernels)
    if may_be_tree(model, out, arrays, init, inputs, outputs, strict):
        from netrule.trees.survey import is_one_net

        if not is_one_net(model, out):
            with progress_bar() as progress:
                outcomes = netrule.optimize_all(
                    model,
                    out,
                    rules or ["default"],
                    verify,
                    skip=skip,
                    parameters=parse_settings(settings),
                    text=text,
                    jobs=1 if kernels else jobs,
                    cluster=cluster,
                    progress=progress,
                )
            show_outcomes(outcomes, out)
            return
    loaded = load_model(model, init, inputs, outputs, strict)
    loaded.check_destination(out, text=text)
    result = loaded.optimize(
        rules or ["default"],
        verify,
        skip=skip,
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out, text=text)
    if result.report and not result.report.applied:
        say("note: no rule changed the model; `netrule rules why-not` says why one does not")
    show_report(result, out, _VERIFICATION)
