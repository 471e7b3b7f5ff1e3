"""Flatten a pack, with the packs that it uses, into phases."""

from typing import TYPE_CHECKING

from netrule.errors import Diagnostic, NetruleError, error, suggest
from netrule.language import syntax as s
from netrule.language.compiled import (
    MAX_LAYERS,
    Phase,
)

if TYPE_CHECKING:
    from netrule.language.compiler import Compiler

MAX_PHASES = 1000
_VERB_TAKES = {
    "repeat": ("rewrite",),
    "once": ("rewrite",),
    "use": ("pack",),
    "refuse": ("check",),
    "report": ("check", "rewrite"),
}


def phases_of(compiler: Compiler, name: str, within: tuple[str, ...] = ()) -> list[Phase]:
    declaration = compiler.library.find(name)
    if not isinstance(declaration, s.Pack):
        return [Phase("report" if isinstance(declaration, s.Check) else "repeat", [name])]
    phases: list[Phase] = []
    problems: list[Diagnostic] = []
    for phase in declaration.phases:
        takes = _VERB_TAKES[phase.verb]
        for rule in phase.names:
            if compiler.keyword(rule.name) not in takes:
                help = compiler.import_hint(rule.name) or suggest(
                    rule.name, compiler.library.names(*takes)
                )
                message = f'"{phase.verb}" takes a {" or a ".join(takes)}, and '
                other = compiler.keyword(rule.name)
                message += f"{rule.name} is a {other}" if other else f'none is called "{rule.name}"'
                problems.append(Diagnostic("unknown_name", message, rule.place, help))
            elif rule.name in (name, *within):
                problems.append(Diagnostic("bad_recursion", "a pack cannot use itself", rule.place))
            elif phase.verb == "use":
                if len(within) >= MAX_LAYERS or len(phases) > MAX_PHASES:
                    message = f"packs nest at most {MAX_LAYERS} deep, with {MAX_PHASES:,} phases"
                    raise error("too_large", message, rule.place)
                phases += phases_of(compiler, rule.name, (name, *within))
        if phase.verb != "use":
            phases.append(Phase(phase.verb, [rule.name for rule in phase.names]))
    if problems:
        raise NetruleError(*problems)
    return phases
