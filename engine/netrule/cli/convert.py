"""The command that converts Caffe2 to ONNX."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from netrule.cli.options import (
    Init,
    Inputs,
    ModelPath,
    Outputs,
    Settings,
    Strict,
    load_model,
    parse_settings,
)
from netrule.cli.reporting import show_report

_VERIFICATION = {
    "values": "verified: ONNX's full check passes, and every value agrees in two runs",
    "off": "ONNX's full check passes; not verified by running",
}


def convert(
    model: ModelPath,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT.onnx", help="The file to write.")
    ],
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="PACK_OR_FILE", help="Rules to run first. Repeatable."),
    ] = None,
    settings: Settings = None,
    arrays: Annotated[
        Path | None, typer.Option("--inputs", metavar="IN.npz", help="Values to verify on.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Run both models, and compare.")] = True,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Convert a Caffe2 model to standard ONNX, verify the result, and save it."""
    from netrule.cli.arrays import read_arrays
    from netrule.formats.onnx.model_files import check_destination

    check_destination(out, as_text=False)
    result = load_model(model, init, inputs, outputs, strict).convert(
        rules or (),
        verify,
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out)
    show_report(result, out, _VERIFICATION)
