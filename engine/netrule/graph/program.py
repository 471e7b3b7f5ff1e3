"""A net as plain Python objects, for the parts that go op by op: shapes and execution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from netrule.graph.tensors import Tensor, TensorType

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Op(NamedTuple):
    """One op. Blobs are ids: each is written once, so names and in-placing play no part."""

    position: int
    type: str
    kind: str | None
    """None for an opaque op: an unknown type, or one with a `problem`."""
    args: Mapping[str, Any]
    """Every argument of the kind, normalised; for an opaque op, the file's own.

    Ops with equal arguments share this object.
    """
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    problem: str | None = None
    """Why an op of a known type does not fit its signature."""
    seed: int | None = None
    sources: tuple[int, ...] = ()
    """The positions of the ops that a rule made this one from."""
    nets: Mapping[str, Program] = _EMPTY
    """Nested nets, by argument name."""
    captured: Mapping[str, int] = _EMPTY
    """The outer blobs, by name, that the nested nets may read or leave as they are."""
    exported: Mapping[str, int] = _EMPTY
    """The outer blobs, by name, that the nested nets may write."""

    def __str__(self) -> str:
        return f"op {self.position} ({self.type})"


@dataclass(frozen=True, eq=False)
class Program:
    """The ops of one net in running order, and its interface."""

    path: str
    ops: Sequence[Op]
    names: Sequence[str]
    """The name of each blob, by id."""
    inputs: Mapping[str, int]
    """The fed blobs. For a nested net, every name that it reads before writing it."""
    weights: Mapping[str, int]
    """The other blobs that exist before the first op. One that is not in `tensors` must be fed."""
    outputs: Mapping[str, int]
    """The results. For a nested net, the same as `final`."""
    final: Mapping[str, int]
    """The last version of each name that some op writes."""
    tensors: Mapping[int, Tensor]
    """Stored values: weights, and placeholders of inputs."""
    constants: frozenset[int]
    """The weights whose stored value is the same in every run, unless they are fed."""
    carried: Mapping[int, int]
    """For each input or weight that the net overwrites, its last version: the next run sees it."""
    declared: Mapping[int, TensorType]
    """The types that the user or `value_info.json` gave to inputs, with their sample batch size."""
    init: Callable[[], Program] | None = None
    """The init net, whose `final` blobs give the tensors that have no `load`."""
    results: Sequence[int] = ()
    """The outputs that the net lists, in order."""
    format: str = "caffe2"
