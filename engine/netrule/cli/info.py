"""`netrule info`."""

import shlex
from pathlib import Path

import click

import netrule
from netrule.cli import options
from netrule.cli.options import (
    Texts,
    load_model,
)
from netrule.cli.output import say, show, show_table
from netrule.text.inert import one_line


@click.command
@options.model
@options.loading
def info(model: Path, init: Path | None, inputs: Texts, outputs: Texts, strict: bool) -> None:
    """Show inputs, outputs, op counts, parameters, FLOPs and peak activation memory."""
    loaded = load_model(model, init, inputs, outputs, strict)
    summary = loaded.info()
    show(one_line(f"net:      {summary.path}"))
    if summary.init_path:
        show(one_line(f"init net: {summary.init_path}"))
    show()
    sides = (("input", summary.inputs), ("output", summary.outputs))
    rows = (
        (side, port.name, str(port.type), port.evidence) for side, ports in sides for port in ports
    )
    show_table(("role", "name", "type", "evidence"), rows)
    show()
    show_table(("op", "count"), summary.op_counts.items())
    missing = f" ({summary.missing_weights:,} without a value)" if summary.missing_weights else ""
    show(f"\nops:                   {sum(summary.op_counts.values()):,}")
    show(f"weights:               {summary.weights:,}{missing}")
    figures = {
        "parameters": summary.parameters,
        "weight bytes": summary.weight_bytes,
        "FLOPs": summary.flops,
        "peak activation bytes": summary.peak_activation_bytes,
    }
    for label, figure in figures.items():
        show(f"{label + ':':23}{'unknown' if figure is None else f'{figure:,}'}")
    unshaped = [port.name for port in summary.inputs if port.type.shape is None]
    if None in figures.values() and unshaped:
        say(f"note: for more figures, give shapes, as in {_example_inputs(loaded, unshaped)}")


def _example_inputs(model: netrule.Model, names: list[str]) -> str:
    """Return `--input` options, with shapes that suit the net if some can be found."""
    from netrule.info import suitable_inputs

    values = (
        f"{name}={','.join(map(str, shape or ()))}" + f":{dtype}" * (dtype != "float32")
        for name, (dtype, shape) in suitable_inputs(model.graph).items()
        if name in names
    )
    return " ".join(f"--input {shlex.quote(o)}" for o in [*values] or [f"{names[0]}=SHAPE"])
