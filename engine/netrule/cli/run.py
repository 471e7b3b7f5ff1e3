"""`netrule run`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from netrule.cli.kernels import Kernels, load_kernels
from netrule.cli.options import (
    Arrays,
    Init,
    Inputs,
    ModelPath,
    Outputs,
    Strict,
    load_model,
)
from netrule.cli.output import say, show_table

Backend = StrEnum("Backend", ["auto", "numpy"])


def run(
    model: ModelPath,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="OUT.npz", help="The file to write.")],
    arrays: Arrays = None,
    backend: Annotated[Backend, typer.Option("--backend")] = Backend.auto,
    precision: Annotated[str, typer.Option("--precision", metavar="f32|bf16")] = "f32",
    threads: Annotated[int | None, typer.Option("--threads", help="[default: all cores]")] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Show how each op ran.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Show the plan with times.")] = False,
    kernels: Kernels = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Run a model on oneDNN, with NumPy for the ops that it lacks."""
    from netrule.cli.arrays import read_arrays, write_arrays

    load_kernels(kernels)
    values = read_arrays(arrays) if arrays else {}
    loaded = load_model(model, init, inputs, outputs, strict)
    once = not (plan or profile)
    runner = loaded.compile(backend.value, precision=precision, threads=threads, once=once)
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
