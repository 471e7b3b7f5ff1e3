"""Choose the checks of an audit, and work out what they need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from netrule.auditing.config import Config
from netrule.auditing.targets import read_target
from netrule.errors import error, suggest
from netrule.graph.signatures import Signature, builtin_signatures
from netrule.graph.tables import tables
from netrule.language.compiled import CompiledCheck, Query
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.matching.parameters import check_names, parameter_value
from netrule.matching.rule_sets import RuleSet, load_rules
from netrule.resources import RULES
from netrule.system.caching import digest
from netrule.text.sql import words

_DEFAULT_PACKS = ("audit_files", "audit")
_WEIGHTS_PACK = "audit_weights"


class Chosen(NamedTuple):
    compiler: Compiler
    check: CompiledCheck
    queries: Sequence[Query]
    """Its own, and those of the relations that it builds on."""
    may_compare_models: bool
    """It builds on a user's SQL, which sees all models at once."""

    @property
    def tables(self) -> set[str]:
        used = [name for query in self.queries for name in query.needs.tables]
        for name in used:
            used += (words(tables()[name].sql or "") & tables().keys()).difference(used)
        return set(used)


@dataclass(frozen=True)
class Selection:
    checks: Mapping[str, Chosen]
    parameters: Mapping[str, object]
    targets: Mapping[str, Sequence[str]]
    """The checks of each."""
    signatures: Sequence[Signature]
    """Those that the rule files declare."""
    signature_texts: Sequence[str]
    known: Mapping[str, Sequence[str]]
    """The checks that each name of a check or a pack stands for."""

    def named(self, patterns: Iterable[str], config: Config) -> set[str]:
        return _named(patterns, self.known, config)

    @cached_property
    def digest(self) -> str:
        """Changes if the findings could."""
        parts: list[object] = []
        for name, (compiler, check, queries, _) in sorted(self.checks.items()):
            macros = sorted({macro for query in queries for macro in query.needs.parameters})
            values = [parameter_value(compiler.parameter_of(m), self.parameters) for m in macros]
            parts.append((name, check.declaration.severity.name, [q.sql for q in queries], values))
        return digest(parts)


def select(config: Config) -> Selection:
    builtin = builtin_compiler()
    library = builtin.library
    known = {name: [name] for name in library.names("check")}
    packs = (name for name in library.names("pack") if name.startswith(("audit", "target")))
    known |= {name: _checks_of(builtin, name) for name in packs}
    rule_sets = [load_rules(name) for name in config.rules]
    compilers = [rule_set.compiler for rule_set in rule_sets]
    own = _own_checks(dict(zip(config.rules, rule_sets, strict=True)))
    known |= {name: [name] for name in own}
    for compiler in set(compilers) - {builtin}:
        known |= {
            name: [check for check in _checks_of(compiler, name) if check in known]
            for name in compiler.library.names("pack")
            if name not in known
        }

    parameters = dict(config.parameters)
    targets: dict[str, Sequence[str]] = {}
    for target in {t.name: t for t in map(read_target, config.targets)}.values():
        if known[target.pack] in targets.values():
            message = "an audit takes one opset, and one list of ops, as a target"
            raise error("bad_option", message, help=f"audit for {target.name} in another run")
        targets[target.name] = known[target.pack]
        parameters |= target.parameters
    check_names(parameters, [library, *(compiler.library for compiler in compilers)])

    # The checks of targets and of other commands make sense only where they are asked for.
    usual = {*own}.union(*(known[pack] for pack in (*_DEFAULT_PACKS, _WEIGHTS_PACK)))
    names = _named(config.select or [*_DEFAULT_PACKS, *own], known, config, usual)
    # Whatever else is selected, a file that could not be checked must not pass for a sound one.
    names.update(known[_DEFAULT_PACKS[0]], *targets.values())
    names.update(known[_WEIGHTS_PACK] if config.weights else ())
    names -= _named(config.ignore, known, config)
    declared = {
        signature.kind: signature
        for compiler in compilers
        for signature in compiler.signatures.values()
        if signature.kind not in builtin_signatures()
    }
    checks = {name: _chosen(own.get(name, builtin), name) for name in sorted(names)}
    files = (file for compiler in compilers for file in compiler.library.files.values())
    texts = sorted({chunk.text.strip() for file in files for chunk in file.of("signature")})
    return Selection(checks, parameters, targets, list(declared.values()), texts, known)


def _own_checks(rule_sets: Mapping[str, RuleSet]) -> dict[str, Compiler]:
    """Return the checks of rule files and packs. One with a built-in check's name replaces it."""
    own: dict[str, Compiler] = {}
    for given, rule_set in rule_sets.items():
        compiler, checks = rule_set.compiler, rule_set.names("check")
        if compiler is not builtin_compiler():
            checks += [chunk.name for root in compiler.library.roots for chunk in root.of("check")]
        if not (checks or compiler.signatures.keys() - builtin_signatures().keys()):
            help = "an audit runs checks; `netrule optimize` applies rewrites"
            raise error("unknown_rules", f"{given} has no checks", help=help)
        for name in checks:
            first = own.setdefault(name, compiler)
            if _home(first, name) != _home(compiler, name):
                message = f'"{name}" is also the name of a check in {_home(first, name)}'
                place = compiler.check(name).declaration.place
                raise error("duplicate_name", message, place, "choose another")
    return own


def _home(compiler: Compiler, name: str) -> Path:
    return Path(compiler.check(name).declaration.place.path).resolve()


def _checks_of(compiler: Compiler, pack: str) -> list[str]:
    return RuleSet(compiler, compiler.phases(pack)).names("check")


def _named(
    patterns: Iterable[str],
    known: Mapping[str, Sequence[str]],
    config: Config,
    for_wildcards: set[str] | None = None,
) -> set[str]:
    names: set[str] = set()
    for pattern in patterns:
        matched = [name for name in known if fnmatchcase(name.lower(), pattern.lower())]
        if not matched:
            is_in_file = config.path and pattern in config.path.read_text(encoding="utf-8-sig")
            help = suggest(pattern, known) or "see `netrule rules list`"
            place = str(config.path) if is_in_file else None
            raise error("unknown_rules", f'there is no check "{pattern}"', place, help)
        # A wildcard stands for checks alone, or `unused_*` could bring a whole pack.
        is_wild = pattern.lower() not in map(str.lower, matched)
        found = {check for n in matched if not is_wild or known[n] == [n] for check in known[n]}
        names |= (found & for_wildcards or found) if is_wild and for_wildcards else found
    return names


def _chosen(compiler: Compiler, name: str) -> Chosen:
    check = compiler.check(name)
    used = list(dict.fromkeys(check.query.needs.relations))
    queries, has_own_sql = [check.query], False
    for relation in map(compiler.compiled_relation, used):
        queries += relation.clauses
        for clause in relation.clauses:
            has_own_sql |= relation.is_sql and Path(clause.place.path).parent != RULES
            used += [other for other in dict.fromkeys(clause.needs.relations) if other not in used]
    return Chosen(compiler, check, queries, has_own_sql)
