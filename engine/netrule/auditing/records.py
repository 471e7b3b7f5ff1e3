"""What an audit asks of a worker, and what it remembers about each file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from netrule.formats.caffe2.file_names import Family
from netrule.formats.listing import stamp_of
from netrule.graph.signatures import Signature
from netrule.system.caching import digest


class Record(NamedTuple):
    """A row of the catalog's `files`, whose columns `schema/catalog.toml` describes."""

    model: int
    raw_path: bytes
    status: str
    format: str | None
    sources: Sequence[bytes]
    stamp: str
    neighbours: str
    reader: str
    extras: Sequence[str]


class Reader(NamedTuple):
    """How to read models."""

    engine: str
    """A digest of netrule itself, which every worker must share."""
    signatures: Sequence[Signature]
    tables: Sequence[str]
    extras: Sequence[str]
    """Those of the tables that are filled only on request."""
    digest: str


class Request(NamedTuple):
    """Some files of one family to look at."""

    family: Family
    numbers: Mapping[str, int]
    stamps: Mapping[str, str]
    """Of the files that they can depend on, taken before any was read."""
    neighbours: str
    current: Mapping[str, str]
    """The stamp of each model whose rows are still right if it pairs as it did."""


def stamp_of_sources(folder: Path, sources: Iterable[bytes], stamps: Mapping[str, str]) -> str:
    names = map(os.fsdecode, sources)
    return digest([(name, stamps.get(name) or stamp_of(folder / name)) for name in names])
