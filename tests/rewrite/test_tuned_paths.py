"""The shortcuts that make rewriting fast give the answers of the long way."""

import warnings

import numpy as np
import pytest

import netrule
from netrule.authoring.listing_reader import read_listing
from netrule.database.database import Database
from netrule.verify.differences import difference

NET = "x = input([2, 3])\na = Relu(x)\ny = Tanh(a)\noutput(y)"


def test_columns_that_were_provided_outlast_shape_inference():
    database = Database([read_listing(NET).graph], locked=True)
    database.provide(["blobs"], shapes=False, named={"name"})
    assert database.connection.sql("FROM blobs").columns == ["model", "name"]
    database.provide(["blobs"], shapes=True, named={"rank"})
    rows = database.connection.sql("SELECT name, rank FROM blobs ORDER BY name").fetchall()
    assert rows == [("a", 2), ("x", 2), ("y", 2)]


def test_rules_run_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(read_listing(NET).find("y = Relu(x)")) == 1


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        ([1, np.nan, np.inf], [1.00001, np.nan, np.inf], True),
        ([1, np.inf], [1, -np.inf], False),
        ([1, np.inf], [1, 5], False),
        ([1, np.inf], [1.01, np.inf], False),
        ([1, 2], [1, np.nan], False),
        ([1, np.nan], [1, 2], False),
        (1, 1.00001, True),
        (np.nan, np.nan, True),
        (np.inf, 1, False),
    ],
)
def test_values_that_are_not_finite_agree_only_with_themselves(expected, actual, agree):
    found = difference(np.array(expected, np.float32), np.array(actual, np.float32))
    assert (found is None) == agree


def test_a_shape_follows_from_computed_floats():
    net = netrule.NetBuilder("net")
    net.input("x", (1, 1))
    net.weight("k", np.array([1.5, 2], np.float32))
    net.op("Scale", ["k"], ["doubled"], scale=2.0)
    net.op("Cast", ["doubled"], ["sizes"], to=10)
    net.op("ConstantFill", ["sizes"], ["y"], input_as_shape=1)
    net.op("Add", ["x", "y"], ["z"])
    net.output("z")
    assert net.build().sql("SELECT shape FROM blobs WHERE name = 'y'").fetchall() == [([3, 4],)]


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("SELECT b.blob, b['rank'] FROM blobs b", 2),
        ("SELECT blob, to_json(b)->>'rank' FROM BLOBS b", 2),
        ("SELECT blob, steps FROM deep", 7),
        ("SELECT blob, deep FROM blobs, (SELECT 5 AS deep)", 5),
    ],
)
def test_sql_gets_all_that_it_reads(tmp_path, body, rank):
    (rules := tmp_path / "r.rules").write_text(
        "relation deep(blob, steps: int):\n  match blobs(blob), steps = 7\n"
        f'relation ranked(blob, deep: int):\n  sql "{body}"\n'
    )
    found = read_listing(NET).find("ranked(b, r)", rules=[rules])
    assert [match.values["r"] for match in found] == [rank] * 3


def test_a_column_named_like_a_relation_is_no_use_of_it(tmp_path):
    (rules := tmp_path / "r.rules").write_text(
        'relation placed(op, late: int):\n  sql "SELECT op, position AS late FROM ops"\n'
        "relation late(op):\n  match placed(op, 1)\n"
    )
    assert len(read_listing(NET).find("late(op)", rules=[rules])) == 1


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38])
@pytest.mark.parametrize(("factor", "agrees"), [(0.125, False), (1.01, False), (1.000001, True)])
def test_a_mask_hides_no_wrong_rule(tmp_path, mask, factor, agrees):
    (rules := tmp_path / "r.rules").write_text(
        "rewrite drop:\n  match t = Mul(x, const k), y = Add(t, const m)\n  into y = Add(x, m)\n"
    )
    net = read_listing(
        f"opset(17)\nx = input([16, 4])\nk = weight([], values={factor})\n"
        f"m = weight([4], values=[0.0, 0.0, {mask}, {mask}])\n"
        "t = Mul(x, k)\ns = Add(t, m)\ny = Softmax(s)\noutput(y)"
    )
    if agrees:
        assert not net.optimize(rules=[rules]).find("op: Mul")
    else:
        with pytest.raises(netrule.NetruleError, match="differs"):
            net.optimize(rules=[rules])


def test_large_values_that_are_no_mask_excuse_rounding_in_small_ones():
    expected = np.array([-1e8, -3e7, -1e7, -1], np.float32)
    assert difference(expected, expected + np.float32([0, 0, 0, 4])) is None
