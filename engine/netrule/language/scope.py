"""One SELECT under construction: its sources, its conditions, and the variables that they bind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from netrule.database.sql_text import identifier, literal
from netrule.graph.signatures import Signature
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT
from netrule.language.compiled import Signs

_DIALECT = postgresql.base.PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]


@dataclass(eq=False)
class Source:
    """An item of a FROM list, with the look-ups that are left-joined to it."""

    table: Any
    joined: Any
    model: Any = None
    """The number of the model that its row is about."""
    lookups: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Value:
    sql: Any
    type: str
    """An id's kind, a plain type (bool, int, float, str), either with `[]`, or `any`."""
    source: Source | None = None
    """Where look-ups by this value are joined."""
    row: Any = None
    """The row that describes this id, if the query already has it."""
    signatures: Sequence[Signature] = ()
    """The kinds that this op may be, if the pattern says."""
    const: bool = False
    optional: bool = False
    shape: bool = False
    """A list that may hold unknown sizes."""
    stored_as_float32: bool = False
    terms: int = 1
    """About how long its SQL is."""
    signs: Signs | None = None
    """What holds unless this is none."""


def constant(value: object) -> Any:
    """Return an SQL constant. It is quoted here, so that a compiled rule is plain text."""
    if isinstance(value, list):
        return sa.func.list_value(*map(constant, value))
    return sa.literal_column(literal(value))


def subscript(values: Any, *bounds: Any) -> Any:
    """Return an element of a list, or a slice, counting from 1."""
    bounds = tuple(constant(bound) if isinstance(bound, int) else bound for bound in bounds)
    return (sa.func.list_extract if len(bounds) == 1 else sa.func.list_slice)(values, *bounds)


def render(statement: Any) -> str:
    return str(statement.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))


def named(name: str) -> Any:
    """Return a name that is always quoted: DuckDB reserves more words than SQLAlchemy knows."""
    return sa.quoted_name(name, quote=True)


def macro(name: str, *arguments: Any) -> Any:
    return (
        sa.Function(named(name), *arguments)
        if arguments
        else sa.literal_column(f"{identifier(name)}()")
    )


class Scope:
    def __init__(self, outer: Scope | None = None, signs: Signs | None = None) -> None:
        self.signs = signs or Signs()
        self.owner: str = outer.owner if outer else ""
        """The relation, if this is the body of a macro."""
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.variables: dict[str, Value] = {}
        self.conditions: list[Any] = []
        self.sources: list[Source] = []
        self.given_model: Any = None
        """The model that a relation's given columns are about."""
        self._aliases: set[str] = outer._aliases if outer else set()
        self._part_of: dict[Source, Source] = {}

    def find(self, name: str) -> Value | None:
        return self.variables.get(name) or (self.outer.find(name) if self.outer else None)

    def names(self) -> list[str]:
        return [*self.variables, *(self.outer.names() if self.outer else [])]

    def alias(self, wanted: str) -> Any:
        """Return a name after `wanted` that no source of the statement has.

        DuckDB pastes a macro's arguments into its body, so no name there may equal this one.
        """
        name, count = wanted, 1
        while name.lower() in self._aliases:
            count += 1
            name = f"{wanted}_{count}"
        self._aliases.add(name.lower())
        return named(f"{self.owner}@{name}")

    def add(self, table: Any, model: Any) -> Source:
        self.sources.append(Source(table, table, model))
        return self.sources[-1]

    def equate(self, left: Value, right: Value) -> None:
        if left.optional or right.optional:
            self.conditions.append(left.sql.is_not_distinct_from(right.sql))
            return
        self.conditions.append(left.sql == right.sql)
        self.connect(left, right)

    def connect(self, left: Value, right: Value) -> None:
        """Note that two equal values put their sources in one model."""
        if left.type in ENTITY_TABLES and left.source and right.source:
            self._part_of.setdefault(left.source, left.source)
            self._part_of.setdefault(right.source, right.source)
            self._part_of[self._part(right.source)] = self._part(left.source)

    def _part(self, source: Source) -> Source:
        while self._part_of.get(source, source) is not source:
            source = self._part_of[source]
        return source

    def select(self, *columns: Any) -> Any:
        sources = [source.joined for source in self.sources]
        statement = sa.select(*columns).select_from(*sources)
        statement = statement.where(*self.conditions, *self._same_model())
        return statement.correlate_except(*sources, *self._tables()) if self.outer else statement

    def _tables(self) -> list[Any]:
        return [t for source in self.sources for t in (source.table, *source.lookups.values())]

    def model(self) -> Any:
        """Return the number of the model that a row is about, or None if no source says."""
        own = (source.model for source in self.sources if source.model is not None)
        return next(own, self.given_model)

    def _same_model(self) -> list[Any]:
        """Tie together the sources that share no id, so that a match stays within one model."""
        outer = self.outer
        models: dict[Source | None, Any] = {}
        while outer and outer.model() is None:
            outer = outer.outer
        outside = {self._part(s) for s in self._part_of if s not in self.sources}
        known = outer.model() if outer else self.given_model
        if known is not None:
            models[None] = known
        for source in self.sources:
            if source.model is not None:
                part = self._part(source)
                models.setdefault(None if part in outside else part, source.model)
        first, *others = models.values() or [None]
        return [first == other for other in others]


def model_of(ids: Sequence[tuple[Any, str]]) -> Any:
    """Return the model's number from SQL values with their types, or None if none is an id."""
    numbers = []
    for sql, type in ids:
        element = type.removesuffix("[]")
        if element == type == "model":
            return sql
        if element in ENTITY_TABLES:
            id = sql if element == type else subscript(sql, 1)
            shift = constant(0 if element == "model" else MODEL_SHIFT)
            numbers.append(sa.Grouping(id.op(">>", precedence=100)(shift)))
    return sa.func.coalesce(*numbers) if len(numbers) > 1 else next(iter(numbers), None)
