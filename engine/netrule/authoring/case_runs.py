"""Run the cases in the `.cases` files beside rule files."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from netrule.arguments import PathLike
from netrule.authoring import case_files
from netrule.authoring.case_files import Case, Command, parse_command, read_cases
from netrule.authoring.dialects import as_seen_by
from netrule.authoring.listing import listing
from netrule.authoring.listing_reader import read_listing
from netrule.database.database import Database
from netrule.errors import Diagnostic, NetruleError, error, unreadable
from netrule.formats.atomic import write_files
from netrule.graph.graph import Graph
from netrule.language import library
from netrule.language.compiled import Phase, Query
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.language.outline import read_text
from netrule.matching.parameters import check_names
from netrule.matching.read_only import check_read_only
from netrule.matching.rule_sets import RuleSet, compile_file, file_rules
from netrule.matching.session import Session
from netrule.model import Model
from netrule.optimize import Job, optimize
from netrule.querying.choosing import declaring, graph_for
from netrule.querying.finding import find_with
from netrule.querying.names import shown
from netrule.resources import RULES
from netrule.rewrite.rounds import Rewriter

_Rewritten = tuple[Graph, set[str], Sequence[Diagnostic]]
"""The resulting net, the rewrites that were applied, and the findings."""

_RULES = ("rewrite", "check")


class Outcome(NamedTuple):
    case: Case
    problems: Sequence[Diagnostic]
    """Why the case failed. Empty if it passed, or was updated."""
    updated: bool = False


def run_cases(*paths: PathLike, update: bool = False) -> Iterator[Outcome]:
    """Run the cases in files and folder trees, or without any those of the built-in rules.

    With `update`, a result that differs is written into its file, if the case's `expect` options
    hold and verification passes.
    """
    for path in case_paths([Path(path) for path in paths] or [RULES]):
        text = read_text(path)
        compiler = compiler_beside(path)
        changed = []
        if not (cases := list(read_cases(text, str(path)))):
            raise error("no_cases", "there are no cases here", str(path))
        for case in cases:
            result, problems = run_case(case, compiler)
            differs = not problems and result != case.expected
            if differs and update:
                changed.append((case, result))
            elif differs:
                problems = [_mismatch(case, result)]
            yield Outcome(case, problems, differs and update)
        if changed:
            _rewrite(path, case_files.with_results(text, changed))


def case_paths(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        is_rules = path.suffix.lower() == library.SUFFIX
        wanted = path.with_suffix(case_files.SUFFIX) if is_rules else path
        files = [wanted]
        if path.is_dir():
            # A hidden folder, such as .venv, may hold the built-in cases.
            named = (f for f in path.rglob("*.*") if f.suffix.lower() == case_files.SUFFIX)
            inside = (file.relative_to(path) for file in named)
            files = [path / f for f in sorted(inside) if not any(p[0] == "." for p in f.parts)]
        if not files or (is_rules and path.is_file() and not wanted.exists()):
            help = f"the tests of NAME{library.SUFFIX} go in NAME{case_files.SUFFIX}, beside it"
            raise error("no_cases", "there are no cases here", str(path), help)
        found += files
    return list(dict.fromkeys(found))


def compiler_beside(path: Path) -> Compiler:
    """Return the compiler for a file of cases."""
    rules = path.with_suffix(library.SUFFIX)
    is_builtin = path.parent.resolve() == RULES.resolve()
    return compile_file(rules) if rules.exists() and not is_builtin else builtin_compiler()


def run_case(case: Case, compiler: Compiler) -> tuple[list[str], list[Diagnostic]]:
    """Return a case's result, and the problems that no update of the result would mend."""
    try:
        command = parse_command(case.place)
        for name in (
            *command.lists["expect"],
            *command.lists["expect-not"],
            *command.lists["skip"],
        ):
            declaring(name, compiler, _RULES, case.place)
        model = read_listing(case.net, case.place.path, case.place.line + 1)
        run = {"run": _run_rules, "find": _find, "sql": _sql}[command.verb]
    except NetruleError as problem:
        return [], _placed(problem, case)
    errors = command.lists["expect-error"]
    try:
        lines, fired = run(case, command, compiler, model)
        raised: set[str] = set()
    except NetruleError as problem:
        fired = raised = {diagnostic.id for diagnostic in problem.diagnostics}
        if not errors or not raised >= set(errors):
            failed = Diagnostic("case_failed", "the case ended in an error", case.place)
            return [], [*_placed(problem, case), failed]
        lines = [_finding(diagnostic) for diagnostic in problem.diagnostics]
    broken = [f"{name} did not fire" for name in command.lists["expect"] if name not in fired]
    broken += [f"{name} fired" for name in command.lists["expect-not"] if name in fired]
    broken += [f"there was no error {name}" for name in errors if name not in raised]
    result = [part.rstrip() for line in lines for part in line.split("\n") if part.strip()]
    help = "the result was:" + "".join(f"\n    {line}" for line in result)
    return result, [Diagnostic("case_failed", fact, case.place, help) for fact in broken]


def _run_rules(
    case: Case, command: Command, compiler: Compiler, model: Model
) -> tuple[list[str], set[str]]:
    rule_sets = _rule_sets(case, command, compiler)
    compilers = [compiler, *(rule_set.compiler for rule_set in rule_sets)]
    check_names(command.parameters, [each.library for each in compilers])
    job = Job(rule_sets, command.parameters, command.lists["skip"])
    graph = as_seen_by(graph_for(model, *compilers), rule_sets)
    apply = _saved if graph.dialect.has_names else _lowered
    result, applied, notes = apply(model, graph, job, False)
    lines = []
    if applied:
        lines = listing(result)
        try:
            _, _, notes = apply(model, graph, job, True)
        except NetruleError as problem:
            if problem.diagnostics[-1].id != "cannot_verify":
                raise
            lines.append(f"not verified: {problem.diagnostics[0].message}")
    elif any(p.verb in ("repeat", "once") for rule_set in rule_sets for p in rule_set.phases):
        lines.append("unchanged")
    lines += dict.fromkeys(map(_finding, notes))
    checks = {name for each in compilers for name in each.library.names("check")}
    return lines or ["no findings"], applied | ({note.id for note in notes} & checks)


def _saved(model: Model, graph: Graph, job: Job, verify: bool) -> _Rewritten:
    _, result, report = optimize(model.files, graph, job, verify, None)
    return result, set(report.applied), report.notes


def _lowered(model: Model, graph: Graph, job: Job, verify: bool) -> _Rewritten:
    """Rewrite into the executor's own ops, which no file can hold."""
    from netrule.verify.runs import verify_values

    rewriter = Rewriter(graph, job.parameters, job.skip)
    applied = {done.rule.name for done in rewriter.run(job.rule_sets)}
    doubts: Sequence[Diagnostic] = ()
    if verify:
        difference, doubts = verify_values(rewriter.start, rewriter.graph, None, "rewriting")
        if difference:
            raise error("wrong_result", f"the rules change the results: {difference}")
    return rewriter.graph, applied, [*rewriter.reports, *doubts]


def _rule_sets(case: Case, command: Command, compiler: Compiler) -> list[RuleSet]:
    if not command.rules:
        path = Path(case.place.path).with_suffix(library.SUFFIX)
        return [file_rules(compile_file(path) if compiler is builtin_compiler() else compiler)]
    rule_sets = []
    for name in command.rules:
        owner = declaring(name, compiler, (*_RULES, "pack"), case.place)
        refusals = [Phase("report", [name])] if owner.keyword(name) == "rewrite" else []
        rule_sets.append(RuleSet(owner, [*owner.phases(name), *refusals]))
    return rule_sets


def _find(
    case: Case, command: Command, compiler: Compiler, model: Model
) -> tuple[list[str], set[str]]:
    return [*map(str, find_with(compiler, command.text, [model], {}))] or ["no matches"], set()


def _sql(
    case: Case, command: Command, compiler: Compiler, model: Model
) -> tuple[list[str], set[str]]:
    session = Session(Database([graph_for(model, compiler)], locked=True), compiler, {})
    query = Query(command.text, compiler.needs_of_sql(command.text), case.place)
    check_read_only(session.database.connection, query)
    table = session.rows(query)
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True) if table else ()
    return [", ".join(map(shown, row)) for row in rows] or ["no rows"], set()


def _finding(diagnostic: Diagnostic) -> str:
    return f"{diagnostic.severity}[{diagnostic.id}]: {diagnostic.message}"


def _placed(problem: NetruleError, case: Case) -> list[Diagnostic]:
    return [replace(d, place=d.place or case.place) for d in problem.diagnostics]


def _mismatch(case: Case, result: Sequence[str]) -> Diagnostic:
    difference = difflib.unified_diff(case.expected, result, n=len(result), lineterm="")
    help = "if the lines with + are right, run again with --update"
    help += "".join(f"\n    {line}" for line in list(difference)[3:])
    return Diagnostic("case_failed", "the result is not the expected one", case.place, help)


def _rewrite(path: Path, text: str) -> None:
    try:
        newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
        content = text.replace("\n", newline).encode("utf-8", "backslashreplace")
    except OSError as problem:
        raise unreadable(problem, path) from None
    write_files({path.resolve(): lambda file: file.write(content)})
