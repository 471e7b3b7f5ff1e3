"""Rules after compilation: SQL text, what it needs, and what to do with its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netrule.errors import Place
from netrule.graph.signatures import Signature
from netrule.graph.tables import ENTITY_TABLES
from netrule.language import syntax

MAX_LAYERS = 40
"""How deep relations, or packs, may build on each other."""
MODEL_COLUMN = "the model"

SQL_TYPES = {"bool": "BOOLEAN", "int": "BIGINT", "float": "DOUBLE", "str": "VARCHAR"}
SQL_TYPES |= dict.fromkeys(ENTITY_TABLES, "BIGINT")
SQL_TYPES |= {f"{name}[]": f"{type}[]" for name, type in SQL_TYPES.items()}


def given_name(column: str) -> str:
    """Return the macro parameter that holds a given column."""
    return f"given_{column}"


class Ends(NamedTuple):
    """Kinds of op that write, or read, each blob of some. Empty if none are known to."""

    writers: frozenset[str] = frozenset()
    readers: frozenset[str] = frozenset()


class Columns(NamedTuple):
    """The type of each column of a table or a relation, and those that a caller must give."""

    types: Mapping[str, str]
    given: Sequence[str] = ()
    ends: Mapping[str, Ends] = {}


@dataclass(kw_only=True)
class Signs:
    """What holds if a query has any rows, and is cheap to test."""

    formats: set[str] = field(default_factory=set)
    """Some model has each of these."""
    kinds: list[frozenset[str]] = field(default_factory=list)
    """Some op has a kind from each of these."""
    feeds: list[tuple[frozenset[str], frozenset[str]]] = field(default_factory=list)
    """In each pair, an op of one of the first kinds writes what one of the second reads."""
    rows: set[str] = field(default_factory=set)
    """These tables and relations have a row."""

    def include(self, other: Signs) -> None:
        self.formats |= other.formats
        self.kinds += other.kinds
        self.feeds += other.feeds
        self.rows |= other.rows


@dataclass
class Needs(Signs):
    """What must exist before a query runs, and before it can have any rows."""

    tables: set[str] = field(default_factory=set)
    relations: list[str] = field(default_factory=list)
    parameters: set[str] = field(default_factory=set)
    shapes: bool = False
    named: frozenset[str] | None = None
    """Words among which is each column that it reads. None if it may read any."""
    negated: set[str] = field(default_factory=set)
    """The relations that it uses under `not`, `or` or an aggregate."""
    verified_ids: set[str] = field(default_factory=set)
    """The kinds of id that its SQL could make up, and that are therefore looked up."""


class Query(NamedTuple):
    sql: str
    needs: Needs
    place: Place


class CompiledRelation(NamedTuple):
    name: str
    columns: Columns
    clauses: Sequence[Query]
    """Its rows are the union of these."""
    is_sql: bool
    layers: int = 1
    """How deep it builds on other relations."""


class CompiledCheck(NamedTuple):
    """Its query has the columns subject, message and help."""

    declaration: syntax.Check
    query: Query
    subject_type: str


class Build(NamedTuple):
    """An op that a rewrite makes."""

    signature: Signature | None
    """None for the kind of the op `like`."""
    type: str | None
    """One format's op type, where the rule named it."""
    outputs: Sequence[str]
    inputs: Sequence[str | syntax.Node]
    """Each is a variable that holds blobs, or an expression for a new weight."""
    args: Mapping[str, syntax.Node]
    placement: Mapping[str, syntax.Node]
    like: str | None
    types: Mapping[str, str]
    """The type of each of `args`. That of an ONNX node's attribute is `attribute`."""
    is_literal: bool = False
    """It is the ONNX node `type`, and `args` are that node's own attributes."""


class CompiledRewrite(NamedTuple):
    declaration: syntax.Rewrite
    query: Query
    columns: Mapping[str, str]
    """The type of each column of the query. A variable's column has its name."""
    leaves: Mapping[syntax.Node, str]
    """The column for each part of a computed expression that the query supplies."""
    consumed: Sequence[str]
    """The columns of the ops that a match removes."""
    builds: Sequence[Build]
    forwards: Mapping[str, str]
    """The blobs that others replace."""
    constants: Mapping[str, syntax.Node]
    """The blobs that become weights."""

    @property
    def name(self) -> str:
        return self.declaration.name


class Phase(NamedTuple):
    verb: str
    """repeat, once, refuse or report."""
    rules: Sequence[str]
