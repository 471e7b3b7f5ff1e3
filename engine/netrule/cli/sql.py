"""`netrule sql`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

import netrule
from netrule.cli.options import (
    Init,
    Inputs,
    Outputs,
    Paths,
    RuleFiles,
    Settings,
    Strict,
    catalog_among,
    load_models,
    parse_settings,
)

Format = StrEnum("Format", ["table", "csv", "json", "parquet"])


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    paths: Paths,
    format: Annotated[Format, typer.Option("--format")] = Format.table,
    rules: RuleFiles = None,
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
