"""`netrule rules test`, and the listings that cases are written in."""

import pytest

from netrule import NetruleError
from netrule.authoring import run_cases
from netrule.authoring.listing import listing
from netrule.authoring.listing_reader import read_listing
from netrule.cli import main

RULES = """
rewrite drop_relu:
  match t = Relu(x), y = Relu(t)
  into  y = Relu(x)

rewrite drop_tanh:
  match y = Tanh(x)
  into  y = Copy(x)

check has_abs note:
  match op: Abs
  report op "{op} is here"
"""
NET = "x = input([4])\nt = Relu(x)\ny = Relu(t)\noutput(y)\n"
RESULT = "x = input([4])\ny = Relu(x)\noutput(y)\n"
CASE = f"# A reason.\nrun expect=drop_relu expect-not=has_abs\n{NET}----\n"


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "mine.rules").write_text(RULES)

    def write(text):
        (tmp_path / "mine.cases").write_bytes(text.encode())
        return tmp_path / "mine.cases"

    return write


def problems(path, **options):
    return [str(problem) for outcome in run_cases(path, **options) for problem in outcome.problems]


@pytest.mark.parametrize(("result", "status"), [(RESULT, 0), ("unchanged\n", 1)])
def test_exit_status(cases, capsys, result, status):
    path = cases(CASE + result)
    for given in (path, path.parent, path.with_suffix(".rules")):
        with pytest.raises(SystemExit) as caught:
            main(["rules", "test", str(given)])
        assert caught.value.code == status
        assert ("+y = Relu(x)" in capsys.readouterr().out) == bool(status)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_update_changes_only_results(cases, newline):
    path = cases(f"{CASE}stale\n\n\n# Next.\n{CASE}".replace("\n", newline))
    assert problems(path, update=True) == []
    assert path.read_bytes().decode() == f"{CASE}{RESULT}\n\n# Next.\n{CASE}{RESULT}".replace(
        "\n", newline
    )
    assert problems(path) == []


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (f"run expect-not=drop_relu\n{NET}", "drop_relu fired"),
        (f"run expect=has_abs\n{NET}", "has_abs did not fire"),
        (f"run expect-not=drop_rleu\n{NET}", 'did you mean "drop_relu"'),
        (f"run expect_not=drop_relu\n{NET}", 'did you mean "expect-not"'),
        (f"run expect-error=rule_loop\n{NET}", "there was no error rule_loop"),
        (f"run types=Relu\n{NET}", "unknown_parameter"),
        ("run expect=drop_tanh\nx = input([4])\ny = Tanh(x)\n", "wrong_result"),
        ("run\nx = input([4])\ny = Relu(x\n", "mine.cases:3:9: error[bad_listing]"),
        (f"sql DROP TABLE ops\n{NET}", "bad_query"),
    ],
)
def test_update_cannot_mend(cases, case, problem):
    path = cases(f"{case}----\n")
    assert problem in "".join(problems(path, update=True))
    assert path.read_text() == f"{case}----\n"


@pytest.mark.parametrize(
    "case",
    [
        "run has_abs expect=has_abs\ny = Abs(x)\n----\nnote[has_abs]: op 0 (Abs) is here",
        "run has_abs\ny = Relu(x)\n----\nno findings",
        "run remove_ops types='Abs'\nx = input([1])\nt = Abs(x)\ny = Relu(t)\n"
        "----\nx = input([1])\ny = Relu(x)",
        'find op: y = Abs\nop { type: "Abs" input: "x" output: "y" }\n----\nop=op 0 (Abs), y="y"',
        'sql SELECT type FROM ops\ny = Abs(x)\n----\n"Abs"',
    ],
)
def test_commands(cases, case):
    assert problems(cases(case)) == []


def test_a_net_that_cannot_run_says_so(cases):
    path = cases(f"run\n{NET}Unheard(y)\n----\n")
    assert problems(path, update=True) == []
    assert path.read_text().splitlines()[-1].startswith("not verified: ")


@pytest.mark.parametrize(
    "text", [f"run\n{NET}\n{CASE}", f"{CASE}{RESULT}{CASE}", f"rn\n{NET}----\n", NET]
)
def test_a_malformed_file_is_left_alone(cases, text):
    path = cases(text)
    with pytest.raises(NetruleError, match="bad_case"):
        problems(path, update=True)
    assert path.read_text() == text


def test_no_cases_is_an_error(tmp_path, cases):
    with pytest.raises(NetruleError, match="no_cases"):
        problems(tmp_path)
    with pytest.raises(NetruleError, match="no_cases"):
        problems(cases("# Nothing yet.\n"))


def test_a_listing_prints_as_it_reads():
    lines = [
        "device(device_type=1)",
        "`gpu_0/data` = input([None, 2])",
        'c = input([], dtype="bool")',
        "k = weight([2], values=[0.1, -2.0], device_type=1)",
        'n = weight([1], dtype="int64", values=[7])',
        'r = weight([2], fill="GaussianFill")',
        "w = weight([2, 2], listed=False)",
        "def then_net():",
        "    y = Relu(`gpu_0/data`)",
        "y = If(c, then_net=then_net)",
        'y, `in` = Mine(y, k, n, r, w, `lambda`=0.1, a=[1, -2], s="`a\\"", engine="X")',
        "output(y)",
    ]
    assert listing(read_listing("\n".join(lines)).graph) == lines


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "y = Relu(Relu(x))",
        "y = Relu(x, a=print(1))",
        "y = a.b(x)",
        "y = x",
        "w = weight()",
        "w = weight([2], positve=True)",
        "w = weight([2], values=[1, 2, 3])",
        "w = weight([99999, 99999])",
        "x = input(3)",
        'x = input([1], dtype="real")',
        "x = inptu([1])",
        "y = Relu(x, a=99999999999999999999999)",
        "y = Relu(x, a=None)",
    ],
)
def test_a_bad_listing_names_its_line(line):
    with pytest.raises(NetruleError, match=r"^<listing>:2:\d+: error\[bad_listing\]"):
        read_listing(f"z = input([1])\n{line}")
