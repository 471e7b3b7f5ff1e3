"""`netrule draw`."""

from pathlib import Path

import click

from netrule.cli import options
from netrule.cli.options import (
    Texts,
    load_model,
    parse_settings,
)
from netrule.cli.output import say
from netrule.text.plurals import counted


@click.command
@options.model
@options.out("OUT.svg")
@click.option("--op", type=int, metavar="N", help="Draw around the op at this position.")
@click.option("--find", metavar="PATTERN", help="Draw around its matches.")
@click.option("--check", metavar="ID", help="Draw around its findings.")
@click.option("--radius", default=2, show_default=True, metavar="STEPS", help="How far around.")
@options.rule_files
@options.loading
def draw(
    model: Path,
    out: Path,
    op: int | None,
    find: str | None,
    check: str | None,
    radius: int,
    rules: tuple[Path, ...],
    settings: Texts,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Draw a net, or a part of it, as SVG."""
    picture = load_model(model, init, inputs, outputs, strict).draw(
        op=op,
        find=find,
        check=check,
        radius=radius,
        rules=rules,
        parameters=parse_settings(settings),
    )
    picture.save(out)
    say(f"wrote {out}: {counted(picture.ops, 'op')}")
