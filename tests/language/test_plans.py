"""Queries are skipped only if they have no rows, and those that run join by ids."""

import json

import pytest

from netrule import find
from netrule.authoring.listing_reader import read_listing
from netrule.database.database import Database
from netrule.language.compiler import builtin_compiler
from netrule.matching.rule_sets import compile_file
from netrule.matching.session import Session

NET = read_listing("""
x = input([1, 2])
k = weight([2])
a = Relu(x)
b = Tanh(a)
c = Mul(k, b, broadcast=0)
d = Sigmoid(c)
""")


def session_on(*models, compiler=None):
    database = Database([model.graph for model in models], locked=True)
    return Session(database, compiler or builtin_compiler(), {})


@pytest.mark.parametrize(
    ("pattern", "is_skipped"),
    [
        ("t = Relu(x), Tanh(t)", False),
        ("t = Relu(x), Sigmoid(t)", True),
        ("t = Relu(x), Sigmoid(u)", False),
        ("_ = Relu(_), Sigmoid(_)", False),
        ("t = Tanh(x), Mul(t, const k)", False),
        ("t = Relu(x), not Sigmoid(t)", False),
        ("Relu(x), Conv(x, ...) or true", False),
        ("Tanh(const k)", True),
        ("reshapes(_, x, y)", True),
        ("t = Tanh(x), channel_operand(_, t, _, _, _)", False),
        ("t = Relu(x), channel_operand(_, t, _, _, _)", True),
        ("per_channel(_, x, t), per_channel(_, t, y)", True),
        ("dead_ops(op)", True),
        ("op: Relu, not dead_ops(op)", False),
        ('models(format="onnx")', True),
        ('models(format="caffe2")', False),
        ("first = min(op for op: Conv), first != none", True),
        ("first = min(op for op: Relu), first != none", False),
        ("first = min(op for op: Conv), first == none", False),
        ("n = count(op for op: Conv), n != none", False),
    ],
)
def test_exactly_the_queries_without_rows_are_skipped(pattern, is_skipped):
    session = session_on(NET)
    query, _ = session.compiler.pattern(pattern)
    assert session.may_match(query.needs) != is_skipped
    session.provide(query.needs)
    assert bool(session.database.connection.sql(query.sql).fetchall()) != is_skipped


def test_a_type_matches_an_op_that_does_not_fit_its_signature():
    net = read_listing("x = input([1, 2])\ny = SpatialBN(x)")
    assert len(find("op: caffe2.SpatialBN", net)) == 1


def test_a_query_is_skipped_once_a_relation_that_it_needs_is_empty():
    session = session_on(NET)
    query, _ = session.compiler.pattern("trains(op), op.position > 0")
    assert session.may_match(query.needs)
    assert session.rows(query) is None


def test_jobs_on_the_shared_instance_see_only_their_own_rows(tmp_path):
    sessions = []
    for kind, net in (("Relu", NET), ("Abs", read_listing("x = input([1])\ny = Abs(x)"))):
        (tmp_path / "r.rules").write_text(f"relation chosen(op):\n  match op: {kind}, reads(op)")
        sessions.append(session_on(net, compiler=compile_file(tmp_path / "r.rules")))
    for session, kind in [*zip(sessions, ("Relu", "Abs"), strict=True)] * 2:
        query, _ = session.compiler.pattern("chosen(op), kind = op.kind")
        assert session.rows(query)["kind"].to_pylist() == [kind]


def test_structure_is_there_when_a_later_query_asks():
    session = session_on(NET)
    session.rows(session.compiler.pattern("models(format=format)")[0])
    rows = session.rows(session.compiler.pattern("models(structure=hash)")[0])
    assert [(value,) for value in rows["hash"].to_pylist()] == NET.sql(
        "SELECT structure FROM models"
    ).fetchall()


def steps(node):
    yield node
    for child in node.get("children", ()):
        yield from steps(child)


@pytest.fixture(scope="module")
def long_net():
    blocks = (
        f"a{n} = Mul(v{n}, k)\nb{n} = Add(v{n}, k)\nv{n + 1} = Mul(a{n}, b{n})" for n in range(500)
    )
    return read_listing("\n".join(["v0 = input([1, 2])", "k = weight([2])", *blocks]))


@pytest.mark.parametrize(
    "pattern",
    [
        "a = Mul(x, const k), b = Add(z, const j), y = Mul(a, b), x.dims == y.dims",
        "a = Mul(x, const k), b = Add(z, const j), y = Mul(a, b), x.dims == z.dims",
        "a = Mul(x, const k), y = Mul(a, b), b = Add(z, j), count(r for reads(r, x)) == 2",
        "flow(a, b), a.device_id == b.device_id",
        "flow(a, b), flow(b, c), a.net == c.net, a.position < c.position + 1",
    ],
)
def test_ops_are_joined_by_their_blobs(long_net, pattern):
    session = session_on(long_net)
    query, _ = session.compiler.pattern(pattern)
    session.provide(query.needs)
    explain = f"EXPLAIN (ANALYZE, FORMAT json) {query.sql}"
    ((_, plan),) = session.database.connection.execute(explain).fetchall()
    sizes = [step.get("intermediate_rows", 0) for step in steps(json.loads(plan)["operator"][0])]
    assert 500 <= max(sizes) <= 10_000


def test_a_recursion_reads_tables_that_stay_current():
    session = session_on(NET)
    plain, recursive = (
        session.compiler.pattern(text)[0]
        for text in ("flow(a, b)", "a: Relu, reachable_from(a, b)")
    )
    assert (len(session.rows(plain)), len(session.rows(recursive))) == (3, 3)
    listing = "SELECT table_name FROM duckdb_tables()"
    assert ("edges",) in session.database.connection.execute(listing).fetchall()
    session.database.show(read_listing("x = input([1])\ny = Relu(x)\nz = Abs(y)").graph)
    assert (len(session.rows(plain)), len(session.rows(recursive))) == (1, 1)
