"""Rule files, through parsing, compiling and binding in DuckDB; and the cases beside them."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

from fuzzing import ROOT
from fuzzing.mutations import mutate_text
from netrule.authoring.case_files import parse_command, read_cases, with_results
from netrule.authoring.listing import listing
from netrule.authoring.listing_reader import read_listing
from netrule.errors import NetruleError
from netrule.language.outline import outline, read_text
from netrule.matching.rule_sets import compile_file, file_rules

_RULER = re.compile(rb"(?m)^---")


@cache
def seeds() -> list[bytes]:
    """Return each built-in declaration with those that it names, each mistake, and some cases."""
    files = sorted(ROOT.glob("rules/*.rules"))
    chunks = [chunk for path in files for chunk in outline(read_text(path), str(path))]
    named = {chunk.name: chunk.text for chunk in chunks if chunk.keyword != "import"}
    texts = [_with_its_needs(name, named) for name in named]
    mistakes = read_text(ROOT / "tests/language/mistakes.txt")
    texts += [case.partition("----")[0] for case in mistakes.split("\n\n")]
    for path in sorted(ROOT.glob("rules/*.cases")):
        texts += read_text(path).split("\n\n")[::3]
    return [text.encode() for text in texts if len(text) < 2000]


def _with_its_needs(name: str, named: dict[str, str]) -> str:
    needed = [name]
    for each in needed:
        words = re.findall(r"\w+", re.sub(r'#.*|".*"', "", named[each]))
        needed += [w for w in dict.fromkeys(words) if w in named and w not in needed]
    return re.sub(r"(?m)^#.*\n", "", "\n".join(named[each] for each in needed))


def mutate(data: bytes, random: Random) -> bytes:
    return mutate_text(data, random.choice(seeds()), random)


def check(data: bytes, folder: Path) -> None:
    path = folder / ("own.cases" if _RULER.search(data) else "own.rules")
    path.write_bytes(data)
    try:
        if path.suffix == ".cases":
            _check_cases(read_text(path), str(path))
        else:
            file_rules(compile_file(path))
    except NetruleError as problem:
        assert str(problem), "an error says nothing"
        for place in (d.place for d in problem.diagnostics if d.place):
            if place.path == str(path):
                assert place.line <= len(data.splitlines()) + 1, "an error is past the file's end"
        raise


def _check_cases(text: str, path: str) -> None:
    cases = list(read_cases(text, path))
    updated = read_cases(with_results(text, [(case, ["new"]) for case in cases]), path)
    kept = [(case.place.text, case.net, ["new"]) for case in cases]
    assert [(c.place.text, c.net, c.expected) for c in updated] == kept, "an update harms a case"
    for case in cases:
        with suppress(NetruleError):
            parse_command(case.place)
        listing(read_listing(case.net, path, case.place.line + 1).graph)
