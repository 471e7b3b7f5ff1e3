"""Every case beside the built-in rules passes, and every rule has cases of both kinds."""

from pathlib import Path

import pytest

from netrule.authoring.case_files import parse_command, read_cases
from netrule.authoring.case_runs import case_paths, run_case
from netrule.language.compiler import builtin_compiler
from netrule.language.library import builtin_paths
from netrule.language.outline import read_text
from netrule.matching.rule_sets import compile_file
from netrule.resources import RULES

CASES = [case for path in case_paths([RULES]) for case in read_cases(read_text(path), str(path))]
COMMANDS = [parse_command(case.place) for case in CASES]


@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: f"{Path(case.place.path).stem}:{case.place.line}"
)
def test_case(case):
    result, problems = run_case(case, builtin_compiler())
    assert not problems, "\n".join(map(str, problems))
    assert result == case.expected


@pytest.mark.parametrize("option", ["expect", "expect-not"])
def test_every_rule_has_a_case_that_fires_and_one_that_does_not(option):
    options = [option, "expect-error"] if option == "expect" else [option]
    stated = {name for command in COMMANDS for o in options for name in command.lists[o]}
    # No listing spells a file that does not load, so the tests of the audit cover these.
    stated |= set(compile_file(builtin_paths()["audit_files"]).library.names("check"))
    assert set(builtin_compiler().library.names("rewrite", "check")) - stated == set()


@pytest.mark.parametrize("name", builtin_paths())
def test_each_file_compiles_with_only_its_own_imports(name):
    compiler = compile_file(builtin_paths()[name], with_builtins=True)
    assert compiler.library.roots[0].chunks
