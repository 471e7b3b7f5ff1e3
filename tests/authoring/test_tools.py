"""find, list, explain and why-not."""

import json

import pytest

from netrule import NetruleError
from netrule.authoring import explain, list_rules, why_not
from netrule.authoring.listing_reader import read_listing
from netrule.cli import main
from netrule.language.compiler import builtin_compiler

NET = """x = input([1, 2, 4, 4])
w = weight([2, 2, 1, 1])
s = weight([2], positive=True)
t = Conv(x, w, kernel=1)
y = SpatialBN(t, s, s, s, s, is_test=1)
output(y)"""


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, arguments)))
    return caught.value.code, capsys.readouterr().out


def reasons(rule, net, op, **options):
    notes = why_not(rule, read_listing(net), op, **options)
    return [(n.id, n.place.text[n.place.column - 1 :][: n.place.width], n.message) for n in notes]


@pytest.mark.parametrize("op", [0, 1])
@pytest.mark.parametrize(
    ("old", "new", "id", "marked", "message"),
    [
        ("", "", "fires", "fold_batch_norm", "conv=op 0 (Conv), norm=op 1 (SpatialBN)"),
        ("output(y)", "output(y, t)", "not_applied", "fold_batch_norm", '"t" is an output'),
        (
            "is_test=1",
            'is_test=1, order="NHWC"',
            "no_match",
            "norm.layout == conv.layout",
            'norm.layout is "NHWC", conv.layout is "NCHW"',
        ),
        (
            "w = weight",
            "w = input",
            "no_match",
            "w",
            '"w", which op 0 (Conv) reads, is no constant',
        ),
    ],
)
def test_why_not_from_either_op(op, old, new, id, marked, message):
    ((found_id, found_mark, found_message),) = reasons("fold_batch_norm", NET.replace(old, new), op)
    assert (found_id, found_mark) == (id, marked)
    assert message in found_message


@pytest.mark.parametrize(
    ("rule", "net", "message"),
    [
        ("remove_unit_scale", "y = Relu(x)", "op 0 (Relu) is not of the kind Scale"),
        ("remove_unit_scale", "y = Scale(x, scale=0.1)", "op 0 (Scale) has scale=0.1, not 1.0"),
        (
            "remove_single_input_op",
            "y = Sum(a, b)",
            "has 2 inputs, and the pattern takes at most 1",
        ),
        (
            "fold_batch_norm",
            "w = weight([1, 1, 1, 1])\ny = Conv(x, w, kernel=1)",
            'no op reads "y"',
        ),
        ("remove_same_type_cast", "y = Cast(x, to=1)", "x.dtype is none"),
        ("implied_input", "y = Relu(x)", "implied_input does fire"),
    ],
)
def test_why_not_names_the_part(rule, net, message):
    assert message in reasons(rule, net, 0)[0][2]


def test_why_not_enters_the_alternative_of_a_relation_that_comes_closest():
    net = NET.replace(
        "y = SpatialBN(t, s, s, s, s, is_test=1)", "k = input([2])\ny = AffineChannel(t, s, k)"
    )
    first, last = reasons("fold_per_channel", net, 0)
    assert first[2] == 'per_channel has no row with x="t"'
    assert last[1:] == ("bias", '"k", which op 1 (AffineChannel) reads, is no constant')


@pytest.mark.parametrize("type", ["Hardmax", "RandomNormalLike", "Relu"])
def test_a_pattern_finds_an_onnx_type_whatever_its_kind(type):
    model = read_listing(f"opset(17)\nx = input([1, 2])\nt = {type}(x)\ny = Tanh(t)\noutput(y)")
    assert len(model.find(f"t = onnx.{type}(x), y = Tanh(t)")) == 1


def test_why_not_on_a_users_rule(tmp_path):
    files = [tmp_path / "mine.rules"]
    files[0].write_text(
        "rewrite r:\n  match y = Mul(x, const k)\n  where not (reads(other, y), other: Tanh)\n"
        "  require k == 1\n  into y = x\n"
    )
    net = "x = input([2])\nk = weight([2])\ny = Mul(x, k)\nz = {}(y)"
    assert reasons("r", net.format("Relu"), 0, rules=files)[0][:2] == ("not_applied", "k == 1")
    assert "other=op 1 (Tanh)" in reasons("r", net.format("Tanh"), 0, rules=files)[0][2]
    with pytest.raises(NetruleError, match="there is no op 2"):
        reasons("r", net.format("Tanh"), 2, rules=files)


@pytest.mark.parametrize("rule", builtin_compiler().library.names("rewrite", "check"))
def test_why_not_has_an_answer_for_every_rule(rule):
    notes = reasons(rule, NET, 1, parameters={"types": "Relu", "supported": "Relu"})
    assert notes
    assert {id for id, _, _ in notes} <= {"fires", "not_applied", "no_match"}


def test_explain_shows_sql_matches_and_a_diff():
    result = explain("fold_batch_norm", read_listing(NET))
    (step,) = result.steps
    assert result.queries[0].text.startswith("SELECT DISTINCT")
    assert [verdict for _, verdict in step.matches] == ["applied"]
    assert {"-t = Conv(x, w, kernel=1)", "+y = Conv(x, y_w, y_b, kernel=1)"} <= set(step.diff)


def test_explain_shows_refusals_and_the_relations_used():
    (refused,) = explain("fold_batch_norm", read_listing(f"{NET}\noutput(t)")).refused
    assert refused.matches[0][1] == 'refused: "t" is an output of the net'
    assert {"run_in_place", "can_overwrite"} <= {q.name for q in explain("in_place").queries}
    assert "live_range" in {query.name for query in explain("dataflow").queries}


def test_explain_keeps_the_rounds_before_a_loop(tmp_path):
    path = tmp_path / "loop.rules"
    path.write_text(
        "rewrite there:\n  match y = Relu(x)\n  into y = Tanh(x)\n"
        "rewrite back:\n  match y = Tanh(x)\n  into y = Relu(x)\n"
    )
    result = explain(path, read_listing("y = Relu(x)"))
    assert [step.rule for step in result.steps[:2]] == ["there", "back"]
    assert result.failure.diagnostics[0].id == "rule_loop"


def test_list(tmp_path):
    path = tmp_path / "mine.rules"
    path.write_text(
        "import dataflow\nparam n = 2\n\n# Ops from some\n# position on. More.\n"
        "relation late(given model, op):\n  match ops(op, model), op.position >= n\n"
        'check c note:\n  match models(m), late(m, op)\n  report op "a"\n'
    )
    assert [(e.form, e.parameters, e.summary) for e in list_rules(path)] == [
        ("c note", ["n=2"], ""),
        ("late(given model, op)", ["n=2"], "Ops from some position on."),
    ]
    assert {"default", "fold_batch_norm", "live_at"} <= {entry.name for entry in list_rules()}


def test_find_on_the_command_line(tmp_path, capsys):
    read_listing(NET).save(tmp_path / "a")
    read_listing("q = Relu(p)").save(tmp_path / "b")
    first, second = (str(tmp_path / name / "predict_net.pb") for name in "ab")
    assert printed(capsys, "find", "y = Conv|Relu", tmp_path) == (
        0,
        f'{first}: op 0 (Conv), y="t"\n{second}: op 0 (Relu), y="q"\n',
    )
    _, text = printed(capsys, "find", "op: Relu(x)", tmp_path, "--format", "json")
    op = {"position": 0, "type": "Relu", "within": None}
    assert json.loads(text) == [{"path": second, "values": {"op": op, "x": "p"}}]
    assert printed(capsys, "find", "Tanh", tmp_path) == (0, "")
    for pattern in ("Tanhh", "", "y = Relu(", "\udcff"):
        assert printed(capsys, "find", pattern, tmp_path) == (2, "")
