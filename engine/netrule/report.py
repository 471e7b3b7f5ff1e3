"""What the Python API says about a model, and about its rewriting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netrule.errors import Diagnostic
from netrule.graph.tensors import TensorType


class Report(NamedTuple):
    """What `optimize` did."""

    applied: Mapping[str, int]
    """How many matches of each rule it applied."""
    rounds: int
    ops_before: int
    ops_after: int
    verification: str
    """`values`; `partly` if some had nothing to compare; `structure` for inexact rules; `off`."""
    notes: Sequence[Diagnostic]
    """What the packs' `report` phases found."""


class Port(NamedTuple):
    name: str
    type: TensorType
    evidence: str


class Info(NamedTuple):
    """A figure is None if it needs a shape that is not known."""

    path: str
    init_path: str | None
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    op_counts: Mapping[str, int]
    weights: int
    missing_weights: int
    parameters: int | None
    weight_bytes: int | None
    flops: int | None
    peak_activation_bytes: int | None
