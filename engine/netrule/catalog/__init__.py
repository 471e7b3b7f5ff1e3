"""The tables of many models, kept in a DuckDB file."""

from pathlib import Path


def log_of(catalog: Path) -> Path:
    """Return the file in which DuckDB keeps a catalog's latest changes."""
    return catalog.with_name(f"{catalog.name}.wal")
