"""Show what rules compile to, and what they do to a model, round by round."""

import difflib
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from netrule.arguments import PathLike, Paths
from netrule.authoring.dialects import as_seen_by
from netrule.authoring.inventory import queries_of
from netrule.authoring.listing import listing
from netrule.authoring.verdicts import verdicts
from netrule.database.database import Database
from netrule.errors import Diagnostic, NetruleError, Place
from netrule.graph.graph import Graph
from netrule.language.compiled import Phase
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.language.library import builtin_paths
from netrule.matching.parameters import check_names
from netrule.matching.rule_sets import RuleSet, load_rules
from netrule.matching.session import Session
from netrule.model import Model
from netrule.querying.choosing import compiler_for, declaring, graph_for
from netrule.rewrite.names import settle
from netrule.rewrite.rounds import Rewriter, attempt

_BREAKS = re.compile(r"""'[^']*'|"[^"]*"|--.*|(?<=\S) (?=LEFT OUTER JOIN |AND )|(?<=",) """)


class Sql(NamedTuple):
    """The query of a rule, or of one `match` of a relation."""

    keyword: str
    name: str
    place: Place
    text: str


class Step(NamedTuple):
    """A round of one rewrite: each match with what became of it, and the change to the listing."""

    rule: str
    matches: Sequence[tuple[str, str]]
    diff: Sequence[str] = ()


class Explanation(NamedTuple):
    queries: Sequence[Sql]
    steps: Sequence[Step] = ()
    refused: Sequence[Step] = ()
    """The matches in the final net that the engine refuses."""
    findings: Sequence[Diagnostic] = ()
    failure: NetruleError | None = None
    """What stopped the rules after `steps`, such as a loop."""


def explain(
    name: PathLike,
    model: Model | None = None,
    *,
    rules: Paths = (),
    parameters: Mapping[str, object] | None = None,
) -> Explanation:
    """Explain a rule file, or a pack, rule or relation of `rules` or the built-in files.

    Nothing is verified, so this also shows what a wrong rule does.
    """
    rule_set, names = _chosen(name, compiler_for(rules))
    compiler = rule_set.compiler
    check_names(parameters or {}, [compiler.library])
    queries = [
        Sql(str(compiler.keyword(owner)), owner, query.place, _laid_out(query.sql))
        for owner, owned in queries_of(compiler, names).items()
        for query in owned
    ]
    if model is None:
        return Explanation(queries)
    rewriter = Rewriter(as_seen_by(graph_for(model, compiler), [rule_set]), parameters or {})
    steps: list[Step] = []
    try:
        steps += _steps(rewriter, rule_set)
    except NetruleError as problem:
        return Explanation(queries, steps, (), rewriter.reports, problem)
    session = Session(Database([rewriter.graph], locked=True), compiler, parameters or {})
    refused = [
        Step(done.rule.name, matches)
        for done in filter(None, (attempt(session, name) for name in rule_set.names("rewrite")))
        if (matches := verdicts(done, ~done.matches.allowed))
    ]
    return Explanation(queries, steps, refused, rewriter.reports)


def _laid_out(sql: str) -> str:
    """Return a query with a line for each column, join and condition."""
    text = textwrap.dedent(sql).strip()
    if not sql.startswith("SELECT") or " \nFROM" not in sql:
        return text
    return _BREAKS.sub(lambda found: "\n  " if found[0] == " " else found[0], text)


def _chosen(name: PathLike, own: Compiler) -> tuple[RuleSet, list[str]]:
    if isinstance(name, str) and not (own.keyword(name) or builtin_compiler().keyword(name)):
        name = builtin_paths().get(name, name)
    if isinstance(name, str) and name.isidentifier():
        compiler = declaring(name, own, ("pack", "rewrite", "check", "relation"))
        if compiler.keyword(name) == "relation":
            return RuleSet(compiler, []), [name]
        phases: Sequence[Phase] = compiler.phases(name)
    else:
        compiler, phases = load_rules(name)
    rule_set = RuleSet(compiler, phases)
    relations = [chunk.name for root in compiler.library.roots for chunk in root.of("relation")]
    return rule_set, rule_set.names() or relations


def _steps(rewriter: Rewriter, rule_set: RuleSet) -> Iterator[Step]:
    before = _listing(rewriter.start)
    for done in rewriter.run([rule_set]):
        after = _listing(done.graph)
        diff = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
        yield Step(done.rule.name, verdicts(done, done.matches.allowed), diff)
        before = after


def _listing(graph: Graph) -> list[str]:
    return listing(settle(graph) if graph.dialect.has_names else graph)
