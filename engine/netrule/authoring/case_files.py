"""The text of a `.cases` file: for each case a reason, a command, a net, `----` and a result."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from netrule.errors import Place, error, suggest

SUFFIX = ".cases"
VERBS = ("run", "find", "sql")

_RULER = re.compile(r"-{3,}\s*$")
_COMMAND = re.compile(rf"({'|'.join(VERBS)})(\s+[^=\s].*)?\s*$")
_LISTS = ("expect", "expect-not", "expect-error", "skip")


@dataclass(frozen=True)
class Case:
    place: Place
    """Of its command, which is `place.text`."""
    reason: str
    net: str
    expected: Sequence[str]
    expected_at: range
    """Which of the file's lines, from 0, hold `expected`."""


@dataclass
class Command:
    verb: str
    text: str
    """All that follows the verb."""
    rules: list[str] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=lambda: {name: [] for name in _LISTS})
    parameters: dict[str, str] = field(default_factory=dict)


def read_cases(text: str, path: str) -> Iterator[Case]:
    lines = text.split("\n")
    reason: list[str] = []
    at = 0
    while at < len(lines):
        line, at = lines[at].rstrip(), at + 1
        if not line or line.lstrip().startswith("#"):
            reason = [*reason, line.lstrip("# \t")] if line else []
            continue
        place = Place(path, at, 1, len(line), line)
        if not _COMMAND.match(line):
            help = suggest(line.split()[0], VERBS) or "a result has no empty lines in it"
            raise error("bad_case", f"a case starts with one of: {', '.join(VERBS)}", place, help)
        ruler = at
        while ruler < len(lines) and not (
            _RULER.match(lines[ruler]) or _COMMAND.match(lines[ruler])
        ):
            ruler += 1
        if ruler == len(lines) or not _RULER.match(lines[ruler]):
            help = 'end the net with a line "----"; --update then writes the result below it'
            raise error("bad_case", 'this case has no "----"', place, help)
        end = ruler + 1
        while end < len(lines) and lines[end].strip():
            if _RULER.match(lines[end]):
                # Otherwise --update would overwrite the next case.
                second = Place(path, end + 1, 1, len(lines[end]), lines[end])
                help = "put an empty line between cases"
                raise error("bad_case", 'a case has one "----"', second, help)
            end += 1
        expected = [line.rstrip() for line in lines[ruler + 1 : end]]
        net = "\n".join(lines[at:ruler])
        yield Case(place, " ".join(reason), net, expected, range(ruler + 1, end))
        reason, at = [], end


def parse_command(place: Place) -> Command:
    verb, *rest = place.text.split(maxsplit=1)
    command = Command(verb, "".join(rest))
    try:
        words = shlex.split(command.text, comments=True) if verb == "run" else []
    except ValueError as problem:
        raise error("bad_case", str(problem).lower(), place) from None
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            command.rules += filter(None, word.split(","))
        elif name in command.lists:
            command.lists[name] += filter(None, value.split(","))
        elif name.startswith("expect"):
            raise error("bad_case", f'there is no option "{name}"', place, suggest(name, _LISTS))
        else:
            command.parameters[name] = value
    return command


def with_results(text: str, results: Sequence[tuple[Case, Sequence[str]]]) -> str:
    """Return a file's text with new results for some of its cases, given in the file's order."""
    lines = text.split("\n")
    for case, result in reversed(results):
        lines[case.expected_at.start : case.expected_at.stop] = result
    return "\n".join(lines).removesuffix("\n") + "\n"
