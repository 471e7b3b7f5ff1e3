"""`netrule find`."""

from __future__ import annotations

import json
import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from netrule.cli.options import (
    Init,
    Inputs,
    Outputs,
    Paths,
    Settings,
    Strict,
    load_models,
    parse_settings,
)
from netrule.cli.output import say, show

Format = StrEnum("Format", ["text", "json"])
RuleFiles = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE", help="A rule file of your own. Repeatable."),
]


def find(
    pattern: Annotated[str, typer.Argument(metavar="PATTERN")],
    paths: Paths,
    format: Annotated[Format, typer.Option("--format")] = Format.text,
    rules: RuleFiles = None,
    settings: Settings = None,
    init: Init = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    strict: Strict = False,
) -> None:
    """Search models for a pattern, such as 't = Conv(x, ...), y = Relu(t)'."""
    from netrule import authoring

    models = load_models(paths, init, inputs, outputs, strict)
    found = authoring.find(pattern, *models, rules=rules or (), parameters=parse_settings(settings))
    if format == Format.json:
        records = ({"path": match.path, "values": _plain(match.values)} for match in found)
        print("[" + ",\n ".join(json.dumps(record, default=str) for record in records) + "]")
    elif found:
        show("\n".join(f"{match.path}: {match}" if match.path else str(match) for match in found))
    matched = len({match.path for match in found} - {None})
    say(f"matches: {len(found):,}; models with a match: {matched:,} of {len(models):,}")


def _plain(value: Any) -> Any:
    """Return a match's value for JSON: an op is an object, and a NaN or an infinity is text."""
    value = value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
