"""`netrule diff`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import netrule
from netrule.cli.kernels import Kernels, load_kernels
from netrule.cli.options import Arrays, Inputs, Outputs, TextOrJson, load_model
from netrule.cli.output import FOUND, show

if TYPE_CHECKING:
    from netrule.comparing.result import Difference

FORMAT_VERSION = 1


def diff(
    a: Annotated[Path, typer.Argument(metavar="A", help="The model before.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The model after.")],
    format: Annotated[TextOrJson, typer.Option("--format")] = TextOrJson.text,
    arrays: Arrays = None,
    run: Annotated[bool, typer.Option(help="Run both models, and compare their outputs.")] = True,
    kernels: Kernels = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
) -> None:
    """Show what differs between two models, whatever their names. The exit status is 1 if any."""
    from netrule.cli.arrays import read_arrays
    from netrule.reports.json_stream import write_json

    load_kernels(kernels)
    models = (load_model(path, None, inputs, outputs, strict=False) for path in (a, b))
    difference = netrule.diff(*models, inputs=read_arrays(arrays) if arrays else None, run=run)
    if format == TextOrJson.json:
        write_json(_document(difference), sys.stdout.buffer)
    else:
        show(difference)
    if difference:
        raise typer.Exit(FOUND)


def _document(difference: Difference) -> dict[str, Any]:
    changes = (
        change._asdict()
        | {"before": change.before and change.before._asdict()}
        | {"after": change.after and change.after._asdict()}
        for change in difference.changes
    )
    return {
        "format_version": FORMAT_VERSION,
        "differs": bool(difference),
        "changes": changes,
        "renamed": (renaming._asdict() for renaming in difference.renamed),
        "outputs": difference.outputs and difference.outputs._asdict(),
    }
