"""The commands that work on models."""

from __future__ import annotations

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import netrule
from netrule.cli.kernels import Kernels, load_kernels
from netrule.cli.options import (
    Cluster,
    Init,
    Inputs,
    Jobs,
    ModelOrTree,
    ModelPath,
    Outputs,
    Paths,
    Settings,
    Strict,
    catalog_among,
    load_model,
    load_models,
    may_be_tree,
    parse_settings,
)
from netrule.cli.output import say, show, show_table
from netrule.cli.progress import progress_bar
from netrule.cli.reporting import show_outcomes, show_report

Format = StrEnum("Format", ["table", "csv", "json", "parquet"])
Backend = StrEnum("Backend", ["auto", "numpy"])

_VERIFICATION = {
    "values": "verified: the net reloads as meant, and every rewritten value agrees in two runs",
    "partly": "verified in part: the runs gave some rewritten values nothing to compare",
    "structure": "verified in structure only: the rules are asked to change results",
    "off": "not verified by running",
}


def info(
    model: ModelPath,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Show inputs, outputs, op counts, parameters, FLOPs and peak activation memory."""
    loaded = load_model(model, init, inputs, outputs, strict)
    summary = loaded.info()
    show(
        f"net:      {summary.path}\n" + f"init net: {summary.init_path}\n" * bool(summary.init_path)
    )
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

    options = (
        f"{name}={','.join(map(str, shape or ()))}" + f":{dtype}" * (dtype != "float32")
        for name, (dtype, shape) in suitable_inputs(model.graph).items()
        if name in names
    )
    return " ".join(f"--input {shlex.quote(o)}" for o in [*options] or [f"{names[0]}=SHAPE"])


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    paths: Paths,
    format: Annotated[Format, typer.Option("--format")] = Format.table,
    rules: Annotated[
        list[Path] | None,
        typer.Option("--rules", metavar="FILE", help="A rule file whose relations the query uses."),
    ] = None,
    settings: Settings = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Run SQL over the tables of one model, of all the models in folder trees, or of a catalog."""
    from netrule.cli.query_output import write_result

    parameters = parse_settings(settings)
    if catalog := catalog_among(paths, init, inputs, outputs, strict):
        relation = catalog.sql(query, rules=rules or (), parameters=parameters)
    else:
        models = load_models(paths, init, inputs, outputs, strict)
        relation = netrule.sql(query, *models, rules=rules or (), parameters=parameters)
    if relation is not None:
        write_result(relation, format)


def optimize(
    model: ModelOrTree,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="A folder or .onnx file.")
    ],
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="PACK_OR_FILE", help="Repeatable.  [default: default]"),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option("--skip", metavar="RULE", help="Repeatable.")
    ] = None,
    settings: Settings = None,
    arrays: Annotated[
        Path | None, typer.Option("--inputs", metavar="IN.npz", help="Values to verify on.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Run the net before and after, and compare.")] = True,
    text: Annotated[bool, typer.Option("--text", help="Write text NetDefs.")] = False,
    kernels: Kernels = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Rewrite a model, or a tree of them, by rules, verify the result, and save it."""
    from netrule.cli.arrays import read_arrays

    load_kernels(kernels)
    if may_be_tree(model, out, arrays, init, inputs, outputs, strict):
        from netrule.trees.survey import is_one_net

        if not is_one_net(model, out):
            with progress_bar() as progress:
                outcomes = netrule.optimize_all(
                    model,
                    out,
                    rules or ["default"],
                    verify,
                    skip=skip or (),
                    parameters=parse_settings(settings),
                    text=text,
                    jobs=1 if kernels else jobs,
                    cluster=cluster,
                    progress=progress,
                )
            show_outcomes(outcomes, out)
            return
    loaded = load_model(model, init, inputs, outputs, strict)
    loaded.check_destination(out, text=text)
    result = loaded.optimize(
        rules or ["default"],
        verify,
        skip=skip or (),
        parameters=parse_settings(settings),
        inputs=read_arrays(arrays) if arrays else None,
    )
    result.save(out, text=text)
    if result.report and not result.report.applied:
        say("note: no rule changed the model; `netrule rules why-not` says why one does not")
    show_report(result, out, _VERIFICATION)


def run(
    model: ModelPath,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="OUT.npz", help="The file to write.")],
    arrays: Annotated[
        Path | None, typer.Option("--inputs", metavar="IN.npz", help="The value of each input.")
    ] = None,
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
