"""Run one library's queries against a database, computing the relations that they use."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from netrule.database import instances
from netrule.database.contents import Contents
from netrule.database.database import Database, Shown
from netrule.database.statements import rows_of
from netrule.errors import NetruleError, Place, error
from netrule.graph.tables import tables
from netrule.language import syntax
from netrule.language.compiled import CompiledRelation, Needs, Query, Signs
from netrule.language.compiler import Compiler
from netrule.language.signs import signs_of
from netrule.matching.parameters import parameter_value
from netrule.matching.read_only import check_relation
from netrule.matching.relation_sql import (
    empty_table_statement,
    macro_statement,
    table_statement,
    untyped_columns,
)
from netrule.resources import RULES
from netrule.system.interrupts import interruptible
from netrule.text.sql import identifier, literal, words


class Session[D: Shown = Database]:
    """With `dry`, relations are only bound, and have no rows."""

    def __init__(
        self,
        database: D,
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
        relations = needs.rows - tables().keys()
        for name in relations - self._may_have_rows.keys():
            # Within its own recursion, a relation is given the benefit of the doubt.
            self._may_have_rows[name] = True
            clauses = self.compiler.compiled_relation(name).clauses
            self._may_have_rows[name] = any(self.may_match(clause.needs) for clause in clauses)
        if not all(self._may_have_rows[name] for name in relations):
            return False
        return all(map(contents.may_have_rows, sorted(needs.rows - relations)))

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
            live = [c for c in relation.clauses if group or self._is_worth_running(c.needs)]
            if not (live or self._dry or relation.columns.given or untyped_columns(relation)):
                self._execute(empty_table_statement(relation), relation.clauses[0].place)
                self._may_have_rows[relation.name] = False
                return
            # A clause that cannot match is left out, but one must stay to give the columns' types.
            relation = relation._replace(clauses=live or relation.clauses[:1])
            for member in group or [relation]:
                for clause in member.clauses:
                    self.provide(clause.needs, bool(group) or "recursive" in words(clause.sql))
            uses = [clause.needs.relations.count(relation.name) for clause in relation.clauses]
            if len(group) > 1 or max(uses) > 1 or min(uses) > 0:
                self._iterate(group)
            else:
                self._create(relation)
        except NetruleError:
            self._current -= names
            raise

    def _create(self, relation: CompiledRelation) -> None:
        connection, place = self.database.connection, relation.clauses[0].place
        with self._guarded(place):
            # The tests try out the built-in relations.
            if relation.is_sql and (self._dry or Path(place.path).parent != RULES):
                check_relation(connection, relation)
            if relation.columns.given:
                self.database.execute(macro_statement(relation))
            elif self._dry:
                self.database.execute(f"{table_statement(relation)} LIMIT 0")
            elif connection.execute(table_statement(relation)).fetchall() == [(0,)]:
                self._may_have_rows[relation.name] = False

    def _iterate(self, group: Sequence[CompiledRelation]) -> None:
        """Compute relations to a fixed point. A recursive CTE loses rows unless it is linear."""
        for relation in group:
            place = relation.clauses[0].place
            if relation.columns.given:
                message = "a relation with given columns may use only itself, once in each match"
                raise error("bad_recursion", message, place)
            if untyped := untyped_columns(relation):
                help = f'declare it, as in "{untyped[0]}: int"'
                raise error("wrong_type", f'the type of "{untyped[0]}" is not clear', place, help)
            self._execute(empty_table_statement(relation), place)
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
