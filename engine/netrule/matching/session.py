"""Run one library's queries against a database, computing the relations that they use."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic

import duckdb
import pyarrow as pa
from typing_extensions import TypeVar

from netrule.database import instances
from netrule.database.contents import Contents
from netrule.database.database import Database, Shown
from netrule.database.statements import rows_of
from netrule.errors import NetruleError, Place, error, interruptible
from netrule.graph.tables import tables
from netrule.language import syntax
from netrule.language.compiled import SQL_TYPES, CompiledRelation, Needs, Query, Signs, given_name
from netrule.language.compiler import Compiler
from netrule.language.signs import signs_of
from netrule.matching.parameters import parameter_value
from netrule.matching.read_only import check_relation, typed_sql
from netrule.resources import RULES
from netrule.text.sql import identifier, literal, words

_D = TypeVar("_D", bound=Shown, covariant=True, default=Database)


class Session(Generic[_D]):
    """With `dry`, relations are only bound, and have no rows."""

    def __init__(
        self,
        database: _D,
        compiler: Compiler,
        parameters: Mapping[str, object],
        dry: bool = False,
    ) -> None:
        self._dry = dry
        self._may_have_rows: dict[str, bool] = {}
        self.database, self.compiler, self.parameters = database, compiler, parameters
        self._contents: Contents | None = None
        self._current: set[str] = set()
        self._macros: set[str] = set()

    def rows(self, query: Query) -> pa.Table | None:
        """Return the rows of a query, or None if the graphs lack the ops for it to have any."""
        if not self._is_worth_running(query.needs):
            return None
        self.provide(query.needs)
        with self._guarded(query.place):
            return rows_of(self.database.connection, query.sql)

    def bind(self, query: Query) -> None:
        """Raise the errors that DuckDB finds in a query without running it."""
        self.provide(query.needs)
        with self._guarded(query.place):
            self.database.connection.sql(query.sql)

    def may_apply(self, name: str) -> bool:
        """Whether a rewrite's or a check's own patterns may match. Compiling it costs more."""
        chunk = self.compiler.library.chunks.get(name)
        if chunk and chunk.format not in (None, *self.database.contents.formats):
            return False
        rule = self.compiler.library.find(name)
        if not isinstance(rule, syntax.Rewrite | syntax.Check):
            return True
        return self.may_match(signs_of(rule.body.clauses, self.compiler.signatures))

    def may_match(self, needs: Signs) -> bool:
        self._notice_changes()
        contents = self.database.contents
        if (
            not needs.formats <= contents.formats
            or any(contents.kinds.isdisjoint(kinds) for kinds in needs.kinds)
            or not all(contents.may_feed(*pair) for pair in needs.feeds)
        ):
            return False
        for name in needs.rows - tables().keys() - self._may_have_rows.keys():
            # Within its own recursion, a relation is given the benefit of the doubt.
            self._may_have_rows[name] = True
            clauses = self.compiler.compiled_relation(name).clauses
            self._may_have_rows[name] = any(self.may_match(clause.needs) for clause in clauses)
        return all(self._may_have_rows[name] for name in needs.rows - tables().keys()) and all(
            map(contents.may_have_rows, needs.rows & tables().keys())
        )

    def _is_worth_running(self, needs: Needs) -> bool:
        """Compute the relations that must have rows, up to the first that has none."""
        for name in needs.relations:
            if name in needs.rows and name not in self._current and self.may_match(needs):
                self._compute(self.compiler.compiled_relation(name))
        return self.may_match(needs)

    def provide(self, needs: Needs, loops: bool = False) -> None:
        """Make the tables, parameters and relations that a query uses current."""
        self._notice_changes()
        self.database.provide(needs.tables, needs.shapes, needs.named, loops)
        for macro in needs.parameters - self._macros:
            value = parameter_value(self.compiler.parameter_of(macro), self.parameters)
            self._execute(
                f"CREATE OR REPLACE TEMP MACRO {identifier(macro)}() AS {literal(value)}", None
            )
            self._macros.add(macro)
        for name in needs.relations:
            if name not in self._current:
                self._compute(self.compiler.compiled_relation(name))

    def _notice_changes(self) -> None:
        if self._contents is not self.database.contents:
            self._contents = self.database.contents
            self._current.clear()
            self._may_have_rows.clear()

    def _compute(self, relation: CompiledRelation) -> None:
        group = self.compiler.recursion_group(relation.name)
        names = {member.name for member in group} | {relation.name}
        self._current |= names
        try:
            # A clause that cannot match is left out, but one must stay to give the columns' types.
            live = [c for c in relation.clauses if group or self._is_worth_running(c.needs)]
            relation = relation._replace(clauses=live or relation.clauses[:1])
            for member in group or [relation]:
                for clause in member.clauses:
                    self.provide(clause.needs, bool(group) or "recursive" in words(clause.sql))
            uses = [clause.needs.relations.count(relation.name) for clause in relation.clauses]
            if len(group) > 1 or max(uses) > 1 or min(uses) > 0:
                self._iterate(group)
            else:
                self._create(relation, self.relation_sql(relation))
        except NetruleError:
            self._current -= names
            raise

    def relation_sql(self, relation: CompiledRelation) -> str:
        """Return the query for a relation that is not recursive, or is linearly so."""
        name = identifier(relation.name)
        columns = ", ".join(map(identifier, relation.columns.types))
        if relation.is_sql:
            with self._guarded(relation.clauses[0].place):
                # The tests try out the built-in relations.
                if self._dry or Path(relation.clauses[0].place.path).parent != RULES:
                    check_relation(self.database.connection, relation)
            return typed_sql(relation)
        recursive = [c.sql for c in relation.clauses if relation.name in c.needs.relations]
        base = "\nUNION ALL\n".join(c.sql for c in relation.clauses if c.sql not in recursive)
        if not recursive:
            return f"SELECT DISTINCT * FROM (\n{base}\n)"
        step = "\nUNION ALL\n".join(recursive)
        return f"WITH RECURSIVE {name}({columns}) AS (\n({base})\nUNION\n({step})\n)\nFROM {name}"

    def _create(self, relation: CompiledRelation, sql: str) -> None:
        name, place = identifier(relation.name), relation.clauses[0].place
        if given := relation.columns.given:
            # DuckDB pastes arguments in as text. In a row of their own, no name of the body's can
            # capture one of the caller's.
            parameters = ", ".join(f"argument_{column}" for column in given)
            row = f'(SELECT {parameters}) AS "@given"({", ".join(map(given_name, given))})'
            body = f'SELECT "@rows".* FROM {row}, LATERAL ({sql}) AS "@rows"'
            if relation.is_sql and "order" in words(sql):
                numbered = f'SELECT *, row_number() OVER () AS "@order" FROM ({sql})'
                body = f'SELECT "@rows".* EXCLUDE ("@order") FROM {row}, LATERAL ({numbered})'
                body += ' AS "@rows" ORDER BY "@order"'
            self._execute(
                f"CREATE OR REPLACE TEMP MACRO {name}({parameters}) AS TABLE {body}", place
            )
        else:
            limit = " LIMIT 0" * self._dry
            with self._guarded(place):
                create = f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}{limit}"
                if self.database.connection.execute(create).fetchall() == [(0,)] and not self._dry:
                    self._may_have_rows[relation.name] = False

    def _iterate(self, group: Sequence[CompiledRelation]) -> None:
        """Compute relations to a fixed point. A recursive CTE loses rows unless it is linear."""
        for relation in group:
            place, types = relation.clauses[0].place, relation.columns.types
            if relation.columns.given:
                message = "a relation with given columns may use only itself, once in each match"
                raise error("bad_recursion", message, place)
            if untyped := [name for name, type in types.items() if type not in SQL_TYPES]:
                help = f'declare it, as in "{untyped[0]}: int"'
                raise error("wrong_type", f'the type of "{untyped[0]}" is not clear', place, help)
            columns = ", ".join(f"{identifier(n)} {SQL_TYPES[type]}" for n, type in types.items())
            self._execute(
                f"CREATE OR REPLACE TEMP TABLE {identifier(relation.name)} ({columns})", place
            )
        deadline = time.monotonic() + instances.MAX_QUERY_SECONDS
        added = not self._dry
        while added:
            added = False
            for relation in group:
                name = identifier(relation.name)
                for clause in relation.clauses:
                    with self._guarded(clause.place):
                        insert = f"INSERT INTO {name} ({clause.sql}) EXCEPT FROM {name}"
                        added |= self.database.connection.execute(insert).fetchall() != [(0,)]
                    if time.monotonic() > deadline:
                        raise _too_slow(clause.place)

    def _execute(self, sql: str, place: Place | None) -> None:
        with self._guarded(place):
            self.database.execute(sql)

    @contextmanager
    def _guarded(self, place: Place | None) -> Iterator[None]:
        try:
            with interruptible():
                yield
        except duckdb.InterruptException as problem:
            if "execution time" not in str(problem):
                raise KeyboardInterrupt from None
            raise _too_slow(place) from None
        except duckdb.OutOfMemoryException:
            help = "a recursion that computes new numbers needs a tight bound"
            raise error(
                "out_of_memory", "this needs more memory than there is", place, help
            ) from None
        except duckdb.Error as problem:
            cause = str(problem).split("\n\nLINE")[0].split("\n\tCandidate functions")[0]
            cause = re.sub(r"^[A-Za-z ]+ Error: ", "", " ".join(cause.split()))
            raise error("bad_query", cause, place) from None


def _too_slow(place: Place | None) -> NetruleError:
    help = "a recursion that computes new numbers needs a bound"
    return error(
        "too_slow", f"this ran for more than {instances.MAX_QUERY_SECONDS} seconds", place, help
    )
