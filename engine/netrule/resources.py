"""The data folders, which are in the same place in a checkout, a wheel and an install from git."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent
SCHEMA = PACKAGE / "schema"
RULES = PACKAGE / "rules"


@cache
def schema_file(name: str) -> Any:
    """Return the content of a TOML or JSON file in `schema/`. All callers share it."""
    parser = import_module("json" if name.endswith(".json") else "tomllib")
    return parser.loads((SCHEMA / name).read_text("utf-8"))
