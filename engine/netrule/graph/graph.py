"""A model in memory: columns of ids, and the pools of values that they point into.

An op's or a blob's id is its row. A rewrite never moves rows: it appends some, and marks others
dead. Net 0 is the model's own net, and the rest are nested in it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netrule.graph.columns import NONE, Columns
from netrule.graph.facts import Facts
from netrule.graph.settings import Dialect, Placement, Settings
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import Array, TensorType

if TYPE_CHECKING:
    from netrule.graph.flow import Flow

MAIN_NET = 0


class Role(IntEnum):
    ACTIVATION = 0
    INPUT = 1
    WEIGHT = 2
    UNUSED = 3
    UNDEFINED = 4
    CAPTURE = 5


class Form(IntEnum):
    """How a file states one of a net's inputs or outputs."""

    IMPLIED = 0
    LIST = 1
    OP = 2


def _column(fill: Any, dtype: type = np.int64) -> Any:
    return field(metadata={"fill": fill, "dtype": dtype})


@dataclass(frozen=True, eq=False)
class Ops(Columns):
    position: Array
    settings: Array
    placement: Array
    net: Array = _column(MAIN_NET)
    record: Array = _column(NONE)
    """The position in the file of the op whose other fields this one keeps."""
    name: Array = _column("", object)
    is_gradient: Array = _column(False, bool)
    rule: Array = _column(None, object)
    sources: Array = _column(None, object)
    alive: Array = _column(True, bool)


@dataclass(frozen=True, eq=False)
class Blobs(Columns):
    name: Array
    net: Array = _column(MAIN_NET)
    role: Array = _column(Role.ACTIVATION)
    evidence: Array = _column(None, object)
    tensor: Array = _column(None, object)
    placement: Array = _column(NONE)
    """Where the init net puts its tensor."""
    overwrites: Array = _column(NONE)
    """The input that its op is meant to overwrite in place."""
    carries: Array = _column(NONE)
    """The input or weight whose last version this is, which the next run reads."""
    volatile: Array = _column(False, bool)
    """It shares storage through an alias, and a later write can change it."""
    omitted: Array = _column(False, bool)
    """It has the empty name, and stands for an optional input or output that is left out."""
    referenced: Array = _column(False, bool)
    """The file names it outside the dataflow, so it is kept as an output is."""
    became: Array = _column(NONE)
    """The blob that a rule put in its place."""
    alive: Array = _column(True, bool)


@dataclass(frozen=True, eq=False)
class Edges(Columns):
    op: Array
    blob: Array
    slot: Array
    """NONE for an access by a nested net, or a control input."""
    writes: Array = _column(False, bool)


@dataclass(frozen=True, eq=False)
class Ports(Columns):
    """Each net's inputs and outputs, in order. An entry listed twice has two rows."""

    blob: Array
    form: Array
    is_output: Array = _column(False, bool)
    net: Array = _column(MAIN_NET)
    op: Array = _column(NONE)


class Net(NamedTuple):
    name: str
    type: str
    placement: int
    owner: int = NONE
    argument: str = ""
    number: int = 0
    """Which of the argument's nets this is."""


@dataclass(frozen=True, eq=False)
class Graph:
    path: str
    format: str
    dialect: Dialect
    signatures: Signatures
    nets: Sequence[Net]
    ops: Ops
    blobs: Blobs
    edges: Edges
    ports: Ports
    names: Sequence[str]
    """Distinct, and includes every name that any net of the model uses."""
    settings: Sequence[Settings]
    placements: Sequence[Placement]
    declared: Mapping[str, TensorType]
    init_path: str | None = None
    init: Callable[[], Graph] | None = None
    known_types: Mapping[int, TensorType] = field(default_factory=dict)
    """The types of some blobs by id, which hold whatever ops compute them."""
    facts: Facts | None = None
    op_lines: Callable[[], Sequence[int]] | None = None
    """For a net in text form, gives the line of each top-level op of the file."""

    @cached_property
    def flow(self) -> Flow:
        from netrule.graph.flow import Flow

        return Flow(self)

    def blob_name(self, blob: int | np.integer[Any]) -> str:
        name: str = self.names[self.blobs.name[blob]]
        return name

    def describe_op(self, op: int) -> str:
        return f"op {self.ops.position[op]} ({self.settings[self.ops.settings[op]].type})"

    def ops_in_order(self, net: int = MAIN_NET) -> Array:
        rows = np.flatnonzero(self.ops.alive & (self.ops.net == net))
        result: Array = rows[np.argsort(self.ops.position[rows], kind="stable")]
        return result

    def ops_where(self, test: Callable[[Settings], object]) -> Array:
        """Return, for each op, whether it is alive and its settings pass `test`."""
        passes = np.array([bool(test(settings)) for settings in self.settings], bool)
        result: Array = passes[self.ops.settings] & self.ops.alive
        return result
