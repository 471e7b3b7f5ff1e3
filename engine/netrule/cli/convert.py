"""`netrule convert`."""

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
from netrule.cli.progress import progress_bar
from netrule.cli.reporting import show_outcomes, show_report

_VERIFICATION = {
    "values": "verified: ONNX's full check passes, and every value agrees in two runs",
    "partly": "verified in part: ONNX's full check passes, but some values had nothing to compare",
    "off": "ONNX's full check passes; not verified by running",
}


def convert(
    model: ModelOrTree,
    out: Annotated[
        Path,
        typer.Option("-o", "--out", metavar="OUT.onnx", help="The file; for a tree, a folder."),
    ],
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="PACK_OR_FILE", help="Rules to run first. Repeatable."),
    ] = None,
    settings: Settings = None,
    arrays: Arrays = None,
    verify: Annotated[bool, typer.Option(help="Run both models, and compare.")] = True,
    kernels: Kernels = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Convert a Caffe2 model, or a tree of them, to standard ONNX, verified."""
    from netrule.cli.arrays import read_arrays
    from netrule.formats.onnx.destination import check_destination

    load_kernels(kernels)
    if may_be_tree(model, out, arrays, init, inputs, outputs, strict):
        with progress_bar() as progress:
            outcomes = netrule.convert_all(
                model,
                out,
                rules or (),
                verify,
                parameters=parse_settings(settings),
                jobs=1 if kernels else jobs,
                cluster=cluster,
                progress=progress,
            )
        show_outcomes(outcomes, out)
        return
    check_destination(out, as_text=False)
    result = load_model(model, init, inputs, outputs, strict).convert(
        rules or (),
        verify,
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out)
    show_report(result, out, _VERIFICATION)
