"""`netrule find`."""

import re
import sys
from pathlib import Path
from typing import Any

import click

import netrule
from netrule.cli import options
from netrule.cli.options import (
    Texts,
    catalog_among,
    load_models,
    parse_settings,
)
from netrule.cli.output import say, show
from netrule.text.inert import finite, json_text, one_line


@click.command
@click.argument("pattern", help="What follows `match` in a rule.")
@options.paths
@options.choice("--format", "text", "json")
@options.flag("--count", "Print only how many match.")
@options.rule_files
@options.loading
def find(
    pattern: str,
    paths: tuple[Path, ...],
    format: str,
    count: bool,
    rules: tuple[Path, ...],
    settings: Texts,
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
    strict: bool,
) -> None:
    """Search models or a catalog for a pattern, such as 't = Conv(x, ...), y = Relu(t)'."""
    parameters = parse_settings(settings)
    if catalog := catalog_among(paths, init, inputs, outputs, strict):
        found = catalog.find(pattern, rules=rules, parameters=parameters)
        searched = catalog.model_count()
    else:
        models = load_models(paths, init, inputs, outputs, strict)
        found = netrule.find(pattern, *models, rules=rules, parameters=parameters)
        searched = len(models)
    if not found:
        _explain_other_kinds(pattern)
    if count:
        show(len(found))
        return
    if format == "json":
        records = ({"path": match.path, "values": _plain(match.values)} for match in found)
        lines = ",\n ".join(json_text(finite(record)) for record in records)
        sys.stdout.buffer.write(f"[{lines}]\n".encode())
    elif found:
        matches = (f"{match.path}: {match}" if match.path else str(match) for match in found)
        show("\n".join(map(one_line, matches)))
    matched = len({match.path for match in found} - {None})
    say(f"matches: {len(found):,}; models with a match: {matched:,} of {searched:,}")


def _explain_other_kinds(pattern: str) -> None:
    """A kind may have the name of a file's op type, and yet not cover it."""
    from netrule.graph.signatures import builtin_signatures

    signatures = builtin_signatures()
    named = set(re.findall(r"(?<![\w.])[A-Z]\w*", pattern)) & signatures.keys()
    for (format, type), spelt in signatures.all_by_type.items():
        if type in named and (others := sorted({s.kind for s, _ in spelt} - named)):
            kinds = " or ".join(others)
            say(f"note: {format}.{type} may be of the kind {kinds}; write {format}.{type} for any")


def _plain(value: Any) -> Any:
    """Return a match's value with an object for each op."""
    value = value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
