"""`netrule optimize`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import netrule
from netrule.cli.kernels import Kernels, load_kernels
from netrule.cli.options import (
    Arrays,
    Cluster,
    Init,
    Inputs,
    Jobs,
    ModelOrTree,
    Outputs,
    Settings,
    Strict,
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


def optimize(
    model: ModelOrTree,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="A folder or .onnx file.")
    ],
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="PACK_OR_FILE", help="Repeatable.  [default: default]"),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option("--skip", metavar="RULE", help="Repeatable.")
    ] = None,
    settings: Settings = None,
    arrays: Arrays = None,
    verify: Annotated[bool, typer.Option(help="Run the net before and after, and compare.")] = True,
    text: Annotated[bool, typer.Option("--text", help="Write text NetDefs.")] = False,
    kernels: Kernels = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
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
                    skip=skip or (),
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
        skip=skip or (),
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out, text=text)
    if result.report and not result.report.applied:
        say("note: no rule changed the model; `netrule rules why-not` says why one does not")
    show_report(result, out, _VERIFICATION)
