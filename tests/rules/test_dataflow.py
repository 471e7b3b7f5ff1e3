"""Liveness, reachability and boundaries, asked for in SQL."""

import pytest

import netrule
from rules.nets import net, rows

# Op 2 writes the second version of `a`.
DIAMOND = net("a = Relu(x); c = Tanh(a); a = Mul(a, full); y = Sub(a, c); z = Relu(x)", "y z")
FOREVER = 2**40


def test_last_reader():
    query = "SELECT name, version, op FROM last_reader JOIN blobs USING (blob) ORDER BY ALL"
    assert rows(DIAMOND, query) == [
        ("a", 0, 2),
        ("a", 1, 3),
        ("c", 0, 3),
        ("full", 0, 2),
        ("x", 0, 4),
    ]


def test_inputs_weights_and_outputs_outlive_the_run():
    query = "SELECT name, first, last FROM live_range JOIN blobs USING (blob) ORDER BY ALL"
    assert rows(DIAMOND, query) == [
        ("a", 0, 2),
        ("a", 2, 3),
        ("c", 1, 3),
        ("full", -1, FOREVER),
        ("x", -1, FOREVER),
        ("y", 3, FOREVER),
        ("z", 4, FOREVER),
    ]


def test_an_input_that_the_net_overwrites_hands_over_to_its_last_version():
    query = "SELECT first, last FROM live_range JOIN blobs USING (blob) WHERE name = 'x' ORDER BY 1"
    assert rows(net("x = Relu(x); y = Tanh(x)"), query) == [(-1, 0), (0, FOREVER)]


@pytest.mark.parametrize(("op", "names"), [(0, "a full x"), (2, "a a c full x"), (4, "full x y z")])
def test_live_at(op, names):
    query = f"SELECT name FROM live_at({op}) JOIN blobs USING (blob) ORDER BY 1"
    assert [name for (name,) in rows(DIAMOND, query)] == names.split()


@pytest.mark.parametrize(
    ("call", "ops"),
    [
        ("reachable_from(0)", [1, 2, 3]),
        ("reachable_from(1)", [3]),
        ("reachable_from(4)", []),
        ("reaches(3)", [0, 1, 2]),
        ("reaches(4)", []),
    ],
)
def test_reachability(call, ops):
    assert [op for (op,) in rows(DIAMOND, f"SELECT op FROM {call} ORDER BY op")] == ops


def test_reachability_has_no_limit_of_depth():
    model = net("x = Relu(x); " * 3000, "x")
    assert rows(model, "SELECT count(*) FROM reachable_from(0)") == [(2999,)]


def test_models_in_one_database_stay_apart():
    query = "SELECT count(*) FROM ops AS start, reachable_from(start.op) WHERE start.position = 0"
    assert netrule.sql(query, DIAMOND, DIAMOND).fetchall() == [(6,)]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([0], [("leaves", "a", 1), ("leaves", "a", 2), ("enters", "x", None)]),
        (
            [1, 2],
            [("enters", "a", 0), ("leaves", "a", 3), ("leaves", "c", 3), ("enters", "full", None)],
        ),
        ([0, 1, 2, 3], [("enters", "full", None), ("enters", "x", None), ("leaves", "y", None)]),
        ([], []),
    ],
)
def test_boundary_is_sorted_by_name(members, expected):
    assert rows(DIAMOND, f"SELECT direction, name, other FROM boundary({members})") == expected


def test_with_declare_and_export_ops_those_are_on_the_other_side():
    model = net("a = Relu(x); y = Tanh(a)").optimize("declare_export")
    query = "SELECT direction, b.name, type FROM boundary([1, 2]) b LEFT JOIN ops ON op = other"
    assert sorted(rows(model, query), key=str) == [
        ("enters", "x", "Declare"),
        ("leaves", "y", "Export"),
    ]
