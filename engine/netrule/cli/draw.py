"""`netrule draw`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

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
from netrule.cli.output import say
from netrule.text.plurals import counted


def draw(
    model: ModelPath,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="OUT.svg", help="The file to write.")],
    op: Annotated[
        int | None, typer.Option("--op", metavar="N", help="Draw around the op at this position.")
    ] = None,
    find: Annotated[
        str | None, typer.Option("--find", metavar="PATTERN", help="Draw around its matches.")
    ] = None,
    check: Annotated[
        str | None, typer.Option("--check", metavar="ID", help="Draw around its findings.")
    ] = None,
    radius: Annotated[int, typer.Option(metavar="STEPS", help="How far around.")] = 2,
    rules: RuleFiles = None,
    settings: Settings = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Draw a net, or a part of it, as SVG."""
    picture = load_model(model, init, inputs, outputs, strict).draw(
        op=op,
        find=find,
        check=check,
        radius=radius,
        rules=rules or (),
        parameters=parse_settings(settings),
    )
    picture.save(out)
    say(f"wrote {out}: {counted(picture.ops, 'op')}")
