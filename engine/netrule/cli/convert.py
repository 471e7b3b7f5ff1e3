"""`netrule convert`."""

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
from netrule.cli.progress import progress_bar
from netrule.cli.reporting import show_outcomes, show_report

_VERIFICATION = {
    "values": "verified: ONNX's full check passes, and every value agrees in two runs",
    "partly": "verified in part: ONNX's full check passes, but some values had nothing to compare",
    "off": "ONNX's full check passes; not verified by running",
}


@click.command
@options.model_or_tree
@options.out("OUT.onnx", "The file; for a tree, a folder.")
@options.repeatable("--rules", metavar="PACK_OR_FILE", help="Rules to run first.")
@options.settings
@options.arrays
@options.unless_off("verify", "Run both models, and compare.")
@options.kernels
@options.loading
@options.workers
def convert(
    model: Path,
    out: Path,
    rules: Texts,
    settings: Texts,
    arrays: Path | None,
    verify: bool,
    kernels: Path | None,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
    jobs: int | None,
    cluster: str | None,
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
                rules,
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
        rules,
        verify,
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out)
    show_report(result, out, _VERIFICATION)
