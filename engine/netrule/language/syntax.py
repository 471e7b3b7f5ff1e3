"""A rule file as immutable data. Every node keeps its place, for messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from netrule.errors import Place


@dataclass(frozen=True, eq=False)
class Node:
    place: Place

    @property
    def source(self) -> str:
        """The node's text, as far as the end of its first line."""
        start = self.place.column - 1
        return self.place.text[start : start + self.place.width]

    def walk(self) -> Iterator[Node]:
        """Yield this node and all below it."""
        yield self
        for child in self.children():
            yield from child.walk()

    def children(self) -> Iterator[Node]:
        for field in fields(self):
            value = getattr(self, field.name)
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, Node):
                    yield child


@dataclass(frozen=True, eq=False)
class Variable(Node):
    """A name, with the marks that it may have in a pattern. `_` binds nothing."""

    name: str
    const: bool = False
    optional: bool = False
    rest: bool = False


@dataclass(frozen=True, eq=False)
class Literal(Node):
    value: Any


@dataclass(frozen=True, eq=False)
class Template(Node):
    """Text with `{expressions}` in it."""

    parts: Sequence[Node]


@dataclass(frozen=True, eq=False)
class ListOf(Node):
    items: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Group(Node):
    """`(a, b)`: several outputs, or several clauses."""

    items: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Attribute(Node):
    owner: Node
    name: str
    name_place: Place


@dataclass(frozen=True, eq=False)
class Operation(Node):
    """An operator, `index`, or `if` with the operands (condition, then, otherwise)."""

    operator: str
    operands: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Keyword(Node):
    name: str
    value: Node


@dataclass(frozen=True, eq=False)
class Call(Node):
    """A function, or an atom of a relation."""

    name: str
    arguments: Sequence[Node]
    keywords: Sequence[Keyword]


@dataclass(frozen=True, eq=False)
class Aggregate(Node):
    function: str
    value: Node
    body: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Op(Node):
    """An op to match or to build. No `kinds` means any, and no `inputs` means any number."""

    kinds: Sequence[Variable]
    inputs: Sequence[Node] | None
    keywords: Sequence[Keyword]
    like: Variable | None
    outputs: Sequence[Variable] = ()
    label: Variable | None = None
    keep: bool = False


@dataclass(frozen=True, eq=False)
class Assignment(Node):
    target: Variable
    value: Node


@dataclass(frozen=True, eq=False)
class Require(Node):
    condition: Node


@dataclass(frozen=True, eq=False)
class Remove(Node):
    target: Variable


@dataclass(frozen=True, eq=False)
class Evaluate(Node):
    target: Variable


@dataclass(frozen=True, eq=False)
class RenameLike(Node):
    target: Variable
    source_blob: Variable


@dataclass(frozen=True, eq=False)
class RenameTo(Node):
    target: Variable
    name: Node


@dataclass(frozen=True, eq=False)
class SetColumn(Node):
    target: Variable
    column: Variable
    value: Node


@dataclass(frozen=True, eq=False)
class Body(Node):
    """The clauses after `match`, then those after `where`."""

    matched: Sequence[Node]
    conditions: Sequence[Node]

    @property
    def clauses(self) -> list[Node]:
        return [*self.matched, *self.conditions]


@dataclass(frozen=True, eq=False)
class Declaration(Node):
    """Its place is that of its name, and its `doc` the comment above it."""

    name: str
    doc: str


@dataclass(frozen=True, eq=False)
class Import(Declaration):
    is_path: bool


@dataclass(frozen=True, eq=False)
class Param(Declaration):
    default: Node | None


@dataclass(frozen=True, eq=False)
class OpSignature(Declaration):
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    arguments: Sequence[Keyword]
    traits: Sequence[Node]


@dataclass(frozen=True, eq=False)
class RelationColumn(Node):
    name: str
    given: bool
    type: Variable | None


@dataclass(frozen=True, eq=False)
class Relation(Declaration):
    columns: Sequence[RelationColumn]
    bodies: Sequence[Body]
    sql: Literal | None


@dataclass(frozen=True, eq=False)
class Rewrite(Declaration):
    inexact: bool
    body: Body
    steps: Sequence[Assignment | Require]
    actions: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Check(Declaration):
    severity: Variable
    body: Body
    subject: Variable
    message: Node
    help: Node | None


@dataclass(frozen=True, eq=False)
class Phase(Node):
    verb: str
    names: Sequence[Variable]


@dataclass(frozen=True, eq=False)
class Pack(Declaration):
    phases: Sequence[Phase]
