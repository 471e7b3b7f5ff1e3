"""Programs that are rejected, each with the place, the cause and the advice that it earns."""

import re
from pathlib import Path

import pytest

from netrule import NetruleError
from netrule.matching.rule_sets import compile_file

TEXT = Path(__file__).with_name("mistakes.txt").read_text(encoding="utf-8")
MISTAKES = [block.split("\n----\n") for block in TEXT.rstrip("\n").split("\n\n")]


def diagnostics(folder, text):
    path = folder / "mine.rules"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(NetruleError) as caught:
        compile_file(path)
    return caught.value.diagnostics


def summary(diagnostic, folder):
    place = diagnostic.place
    marked = place.text[place.column - 1 :][: place.width]
    # DuckDB's own wording is not ours to fix.
    message = re.sub(r" (Candidate bindings|Did you mean).*", "", diagnostic.message)
    text = f"{place.line}:{place.column} <{marked}> {diagnostic.id}: {message}"
    return text.replace(f"{folder}/", "") + (f"\nhelp: {diagnostic.help}" * bool(diagnostic.help))


@pytest.mark.parametrize(("program", "expected"), MISTAKES, ids=range(len(MISTAKES)))
def test_mistake(tmp_path, program, expected):
    found = diagnostics(tmp_path, program + "\n")
    assert "\n".join(summary(each, tmp_path) for each in found) == expected


def test_all_mistakes_are_reported_in_one_run_in_order(tmp_path):
    found = diagnostics(
        tmp_path,
        "import nowhere\n"
        "rewrite a:\n  match y = Rellu(x), c: z = Conv(y, w)\n  where c.grup == 1\n"
        "  into z = Tanhh(x)\n"
        "rewrite b:\n  match y = Relu(x\n"
        'check c note:\n  match op: Relu\n  report op "{op.tipe}"\n',
    )
    assert [d.place.line for d in found] == [1, 3, 4, 5, 7, 10]


def test_a_mistake_is_shown_with_a_caret(tmp_path):
    (found,) = diagnostics(tmp_path, "rewrite a:\n  match y = Rellu(x)\n  into y = x\n")
    assert str(found).removeprefix(f"{tmp_path}/") == (
        'mine.rules:2:13: error[unknown_op]: there is no op "Rellu"\n'
        "  |\n"
        "2 |   match y = Rellu(x)\n"
        "  |             ^^^^^\n"
        '  = help: did you mean "Relu"?'
    )


def where(condition):
    return f'check c note:\n  match op: Relu\n  where {condition}\n  report op "a"\n'


def layers(order):
    lines = (f"relation r{n}(op):\n  match r{n - 1}(op)\n" for n in order)
    return "relation r0(op):\n  match op: Relu\n" + "".join(lines)


DOUBLING = ", ".join(f"n{i + 1} = n{i} + n{i}" for i in range(60))
PACKS = "".join(f"pack p{n}:\n  use p{n - 1}, p{n - 1}\n" for n in range(1, 30))
LIMITS = {
    "brackets": (where("(" * 5000 + "true" + ")" * 5000), "too_deep"),
    "negations": (where("not (reads(op, _), " * 12 + "true" + ")" * 12), "too_deep"),
    "clauses": (where(", ".join(["true"] * 500)), "too_large"),
    "doubling": (where(f"n0 = 1, {DOUBLING}"), "too_large"),
    "minima": (where("min(" * 30 + "1" + ", 2)" * 30 + " > 0"), "too_large"),
    "relations up": (layers(range(1, 60)), "too_deep"),
    "relations down": (layers(range(400, 0, -1)), "too_deep"),
    "packs": ("import fold\npack p0:\n  once merge_scales\n" + PACKS, "too_large"),
    "bytes": ("#" * (2 << 20), "too_large"),
    "utf-16": (where("true").encode("utf-16"), "bad_encoding"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_a_limit_is_refused(tmp_path, name):
    text, id = LIMITS[name]
    assert id in {found.id for found in diagnostics(tmp_path, text)}
