"""One SELECT under construction: its sources, its conditions, and the variables that they bind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql import visitors

from netrule.graph.signatures import Signature
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT
from netrule.language.compiled import Signs
from netrule.text.sql import identifier, literal

_DIALECT = DefaultDialect(paramstyle="named", supports_native_boolean=True)
_KEYS = ("op", "blob", "port")
"""The ids that few rows share, so that a join on one stays small."""


@dataclass(eq=False)
class Source:
    """An item of a FROM list, with the look-ups that are left-joined to it."""

    table: Any
    joined: Any
    model: Any = None
    """The number of the model that its row is about."""
    lookups: dict[object, Any] = field(default_factory=dict)
    is_call: bool = False
    """It is given values from the sources before it."""
    neighbours: set[Source] = field(default_factory=set)
    """The sources with which it shares one of `_KEYS`."""

    def reaches(self, other: Source) -> bool:
        found, waiting = {self}, [self]
        while waiting:
            waiting += (new := waiting.pop().neighbours - found)
            found |= new
        return other in found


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
        self.joins: list[Any] = []
        """The conditions that are equalities of `_KEYS`."""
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

    def add(self, table: Any, model: Any, is_call: bool = False) -> Source:
        self.sources.append(Source(table, table, model, is_call=is_call))
        return self.sources[-1]

    def equate(self, left: Value, right: Value) -> None:
        if left.optional or right.optional:
            self.conditions.append(left.sql.is_not_distinct_from(right.sql))
            return
        (self.joins if left.type in _KEYS else self.conditions).append(left.sql == right.sql)
        self.connect(left, right)

    def connect(self, left: Value, right: Value) -> None:
        """Note that two equal values put their sources in one model."""
        if left.type in ENTITY_TABLES and left.source and right.source:
            self._part_of.setdefault(left.source, left.source)
            self._part_of.setdefault(right.source, right.source)
            self._part_of[self._part(right.source)] = self._part(left.source)
            if left.type in _KEYS and {left.source, right.source} <= {*self.sources}:
                left.source.neighbours.add(right.source)
                right.source.neighbours.add(left.source)

    def _part(self, source: Source) -> Source:
        while self._part_of.get(source, source) is not source:
            source = self._part_of[source]
        return source

    def select(self, *columns: Any) -> Any:
        sources = [source.joined for source in self._join_order()]
        conditions = [*self.joins, *map(self._as_filter, self.conditions), *self._same_model()]
        asking = list(filter(_has_subquery, conditions))
        if asking and len(sources) > 1:
            # DuckDB may number the rows for a subquery before WHERE, so the joins go in ON.
            plain = sa.and_(sa.true(), *(c for c in conditions if not _has_subquery(c)))
            product = reduce(lambda left, right: left.join(right, sa.true()), sources[:-1])
            sources, conditions = [product.join(sources[-1], plain)], asking
        statement = sa.select(*columns).select_from(*sources).where(*conditions)
        return statement.correlate_except(*sources, *self._tables()) if self.outer else statement

    def _join_order(self) -> list[Source]:
        """Put each source after a neighbour. DuckDB may keep any cross product that FROM has."""
        ordered: list[Source] = []
        waiting = list(self.sources)
        while waiting:
            free = (s for s in waiting if s is waiting[0] or not s.is_call)
            ordered.append(next((s for s in free if s.neighbours & {*ordered}), waiting[0]))
            waiting.remove(ordered[-1])
        return ordered

    def _as_filter(self, condition: Any) -> Any:
        """Keep DuckDB from joining by a shape or a device, which rows share, if ids will do."""
        owners = {t: s for s in self.sources for t in (s.table, *s.lookups.values())}
        parts = visitors.iterate(condition)
        tables = {part.table for part in parts if isinstance(part, sa.ColumnClause)} - {None}
        if len(tables) < 2 or not tables <= owners.keys():
            return condition
        first, *others = (owners[table] for table in tables)
        # Between neighbours it only narrows a join that is needed anyway.
        if (
            len(others) == 1
            and others[0] in first.neighbours
            and tables == {first.table, others[0].table}
        ):
            return condition
        is_connected = all(map(first.reaches, others))
        return sa.func.coalesce(condition, sa.false()) if is_connected else condition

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


def _has_subquery(condition: Any) -> bool:
    return any(isinstance(part, sa.ScalarSelect) for part in visitors.iterate(condition))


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
