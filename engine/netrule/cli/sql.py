"""`netrule sql`."""

from pathlib import Path

import click

import netrule
from netrule.cli import options
from netrule.cli.options import Texts, catalog_among, load_models, parse_settings


@click.command
@click.argument("query", help="SQL, in DuckDB's dialect.")
@options.paths
@options.choice("--format", "table", "csv", "json", "parquet")
@options.rule_files
@options.loading
def sql(
    query: str,
    paths: tuple[Path, ...],
    format: str,
    rules: tuple[Path, ...],
    settings: Texts,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Run SQL over the tables of one model, of all the models in folder trees, or of a catalog."""
    from netrule.cli.query_output import write_result

    parameters = parse_settings(settings)
    if catalog := catalog_among(paths, init, inputs, outputs, strict):
        relation = catalog.sql(query, rules=rules, parameters=parameters)
    else:
        models = load_models(paths, init, inputs, outputs, strict)
        relation = netrule.sql(query, *models, rules=rules, parameters=parameters)
    if relation is not None:
        write_result(relation, format)
