"""Make relations available to a user's own SQL."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from netrule.database.database import Shown
from netrule.errors import error
from netrule.language.compiled import Needs
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.matching.parameters import check_names
from netrule.matching.rule_sets import compile_file
from netrule.matching.session import Session


def export_relations(
    database: Shown, sql: str, paths: Sequence[Path], parameters: Mapping[str, object]
) -> None:
    """Add each relation that `sql` names, from the rule files or else from the built-in ones."""
    builtin = builtin_compiler()
    own = compile_file(*paths) if paths else builtin
    check_names(parameters, [builtin.library, own.library])
    names = own.needs_of_sql(sql).relations
    others = [name for name in builtin.needs_of_sql(sql).relations if name not in names]
    _check_unshadowed(builtin, others, own, names)
    Session(database, builtin, parameters).provide(Needs(relations=others))
    Session(database, own, parameters).provide(Needs(relations=names))


def _check_unshadowed(
    builtin: Compiler, borrowed: Sequence[str], own: Compiler, names: Sequence[str]
) -> None:
    """A relation with given columns looks up others when it runs, and would find the user's."""
    made = {used.lower(): used for name in names for used in (name, *own.used_by(name))}
    for name in borrowed:
        if not builtin.compiled_relation(name).columns.given:
            continue
        for used in sorted(made.keys() & builtin.used_by(name)):
            chunk = own.library.chunks[made[used]]
            if chunk is not builtin.library.chunks[used]:
                message = f'the query uses {name}, which needs the built-in relation "{used}"'
                raise error("duplicate_name", message, chunk.place(), "give yours another name")
