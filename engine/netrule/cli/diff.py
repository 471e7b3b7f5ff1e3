"""`netrule diff`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import netrule
from netrule.cli import options
from netrule.cli.kernels import load_kernels
from netrule.cli.options import (
    Texts,
    load_model,
)
from netrule.cli.output import FOUND, show

if TYPE_CHECKING:
    from netrule.comparing.result import Difference

FORMAT_VERSION = 1


@click.command
@click.argument("a", type=Path, help="The model before.")
@click.argument("b", type=Path, help="The model after.")
@options.choice("--format", "text", "json")
@options.arrays
@options.unless_off("run", "Run both models, and compare their outputs.")
@options.kernels
@options.ports
def diff(
    a: Path,
    b: Path,
    format: str,
    arrays: Path | None,
    run: bool,
    kernels: Path | None,
    inputs: Texts,
    outputs: Texts,
) -> None:
    """Show what differs between two models, whatever their names. The exit status is 1 if any."""
    from netrule.cli.arrays import read_arrays
    from netrule.reports.json_stream import write_json

    load_kernels(kernels)
    models = (load_model(path, None, inputs, outputs, strict=False) for path in (a, b))
    difference = netrule.diff(*models, inputs=read_arrays(arrays) if arrays else None, run=run)
    if format == "json":
        write_json(_document(difference), sys.stdout.buffer)
    else:
        show(difference)
    if difference:
        sys.exit(FOUND)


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
