"""`netrule run`."""

from pathlib import Path

import click

from netrule.cli import options
from netrule.cli.kernels import load_kernels
from netrule.cli.options import Texts, load_model
from netrule.cli.output import say, show_table


@click.command
@options.model
@options.out("OUT.npz")
@options.arrays
@options.choice("--backend", "auto", "numpy")
@click.option("--precision", metavar="f32|bf16", default="f32", show_default=True)
@click.option("--threads", type=int, metavar="N", help="[default: all cores]")
@options.flag("--plan", "Show how each op ran.")
@options.flag("--profile", "Show the plan with times.")
@options.kernels
@options.loading
def run(
    model: Path,
    out: Path,
    arrays: Path | None,
    backend: str,
    precision: str,
    threads: int | None,
    plan: bool,
    profile: bool,
    kernels: Path | None,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Run a model on oneDNN, with NumPy for the ops that it lacks."""
    from netrule.cli.arrays import read_arrays, write_arrays

    load_kernels(kernels)
    values = read_arrays(arrays) if arrays else {}
    loaded = load_model(model, init, inputs, outputs, strict)
    once = not (plan or profile)
    runner = loaded.compile(backend, precision=precision, threads=threads, once=once)
    results = runner.run(values)
    write_arrays(out, results, [*loaded.files.sources, *([arrays] if arrays else [])])
    for note in runner.notes:
        say(f"note: {note}")
    if profile:
        # The first run also planned, so the times come from a second.
        runner.run(values, profile=True)
    if plan or profile:
        headers = ["op", "type", "backend", "how", "ms"][: 4 + profile]
        rows = (
            (
                row.position,
                row.type,
                row.backend,
                row.implementation or row.reason
                if row.fused_into is None
                else f"fused into op {row.fused_into}",
                "" if row.seconds is None else round(row.seconds * 1000, 3),
            )[: len(headers)]
            for row in runner.plan()
        )
        show_table(headers, rows)
    say(f"wrote {out}: {', '.join(results)}")
