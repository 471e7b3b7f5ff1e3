"""What programs that compile mean."""

import textwrap

import pytest

import netrule
from netrule import NetruleError
from netrule.authoring.listing import listing
from netrule.authoring.listing_reader import read_listing
from netrule.database import instances
from netrule.querying.finding import find
from netrule.querying.names import OpRef

DIAMOND = read_listing("x = input([1, 2])\na = Relu(x)\nb = Tanh(a)\nc = Sigmoid(a)\ny = Sub(b, c)")
OTHER = read_listing("p = input([1, 2])\nq = Abs(p)\nr = Tanh(q)")


def chain(length):
    return read_listing(
        "v0 = input([1])\n" + "".join(f"v{n + 1} = Relu(v{n})\n" for n in range(length))
    )


@pytest.fixture
def rules(tmp_path):
    def write(text, name="mine.rules"):
        (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return [tmp_path / name]

    return write


def rows(pattern, columns, *models, **options):
    """Return the sorted matches, with an op as its position."""
    found = ([m.values[c] for c in columns.split()] for m in find(pattern, *models, **options))
    plain = ([v.position if isinstance(v, OpRef) else v for v in row] for row in found)
    return sorted(tuple(row) if len(row) > 1 else row[0] for row in plain)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - -4", 11),
        ("7 / 2", 3.5),
        ("[-7 // 2, -7 % 2, 7 // -2, 7 % -2, 7 // 2]", [-4, 1, -4, -1, 3]),
        ("100000 * 100000", 10**10),
        ("2147483647 + 1", 2**31),
        ("[1, 2] + [3]", [1, 2, 3]),
        ("[1, 2.5][1]", 2.5),
        ("[4, 5, 6][-1]", 6),
        ("[4, 5, 6][0 - 2]", 5),
        ("[4][1]", None),
        ("none ?? 3", 3),
        ('"a" + "b" if 2 not in [1] else "c"', "ab"),
        ("[min(1, 2), max(1, 2), abs(-3), len([]), position([5, 6], 6)]", [1, 2, 3, 0, 1]),
        ("min(1, none)", None),
        ("product([2, 3])", 6),
        ("product([])", 1),
        ("[smallest([2, 1]), largest([2, 1])]", [1, 2]),
        ("take(reversed(range(3)), range_from(1, 3))", [1, 0]),
        ('starts_with(lower("AB"), "a") and ends_with("ab", "b") and matches("ab", "^a")', True),
        ('[one_of("A", "B | A"), one_of("A", "AB"), one_of("A", "*"), "b" in "abc"]', [1, 0, 1, 1]),
    ],
)
def test_expression(expression, value):
    assert rows(f"v = {expression}", "v", DIAMOND) == [value]


def test_negation_is_of_existence_even_where_a_column_is_none():
    assert rows("op: *, not blobs(producer=op, read_count=1)", "op", DIAMOND) == [0, 3]
    assert rows("op: y = *, not (reads(r, y), r: Tanh|Sub)", "op", DIAMOND) == [3]


def test_negation_sees_a_recursive_relation_whole(rules):
    files = rules("""
        relation after_tanh(op):
          match t: Tanh, flow(t, op)
          match after_tanh(earlier), flow(earlier, op)
    """)
    net = read_listing("a = Relu(x)\nb = Tanh(a)\nc = Relu(b)\nd = Relu(c)\ne = Relu(d)")
    assert rows("op: *, not after_tanh(op)", "op", net, rules=files) == [0, 1]


def test_aggregates_take_each_binding_once_and_have_values_for_no_rows():
    pattern = """op: y = Relu|Sub, n = count(r for reads(r, y)), total = sum(1 for reads(r, y)),
        last = max(r.position for reads(r, y)), types = list(r.type for reads(r, y))"""
    assert rows(pattern, "op n total last types", DIAMOND) == [
        (0, 2, 2, 2, ["Sigmoid", "Tanh"]),
        (3, 0, 0, None, []),
    ]


CLOSURES = {
    "linear": "match path(a, c), flow(c, b)",
    "non-linear": "match path(a, c), path(c, b)",
}


@pytest.mark.parametrize("name", CLOSURES)
def test_recursion_reaches_its_fixed_point(rules, name):
    files = rules(f"relation path(a: op, b: op):\n  match flow(a, b)\n  {CLOSURES[name]}")
    assert chain(101).sql("SELECT count(*) FROM path", rules=files).fetchall() == [(5050,)]


def test_mutual_recursion(rules):
    files = rules("""
        relation even(op):
          match op: *, op.position == 0
          match odd(before), flow(before, op)
        relation odd(op):
          match even(before), flow(before, op)
    """)
    assert rows("odd(op)", "op", chain(7), rules=files) == [1, 3, 5]
    assert rows("even(op)", "op", chain(7), rules=files) == [0, 2, 4, 6]


def test_a_recursion_may_compute_numbers(rules):
    files = rules("""
        relation depth(op, n: int):
          match depth(before, m), flow(before, op), n = m + 1
          match op: Relu, n = 0
    """)
    assert rows("depth(op, n)", "op n", DIAMOND, rules=files) == [(0, 0), (1, 1), (2, 1), (3, 2)]


def test_a_recursion_without_end_is_stopped(rules, monkeypatch):
    files = rules("relation up(n: int):\n  match n = 1\n  match up(m), m > 0, n = m + 1")
    monkeypatch.setattr(instances, "MAX_QUERY_SECONDS", 0.5)
    monkeypatch.setattr(instances, "_shared", instances._shared.__wrapped__)
    with pytest.raises(NetruleError, match="too_slow"):
        find("up(n)", DIAMOND, rules=files)


def test_given_columns_are_not_captured_by_names_inside_the_relation(rules):
    files = rules("""
        relation later(given op, other: op):
          match other: *, other.position > op.position
        relation far(given other: op, op):
          match later(other, near), later(near, op)
        relation typed(given position: int, type: str):
          sql "SELECT type FROM ops AS op WHERE op.position = $position"
    """)
    assert rows("other: Tanh, later(other, op)", "op", DIAMOND, rules=files) == [2, 3]
    assert rows("op: Relu, far(op, other)", "other", DIAMOND, rules=files) == [2, 3]
    assert rows("op: Tanh, typed(op.position + 1, t)", "t", DIAMOND, rules=files) == ["Sigmoid"]
    query = "SELECT t.type FROM ops AS op, typed(op.position + 3) AS t"
    assert DIAMOND.sql(query, rules=files).fetchall() == [("Sub",)]


@pytest.mark.parametrize(
    "guard",
    [
        "x.rank == 2",
        "x.shape == y.shape",
        "x.shape[0] < 4",
        "[x.shape[0]] == [y.shape[0]]",
        "x.shape + [1] == [1]",
        "1 in x.shape",
        "x.elements > 0",
        "product(x.shape) > 0",
        "largest(x.shape) > 0",
        "sum(b.elements for reads(op, b)) > 0",
        "(1 if x.rank == 2 else 0) == 0",
    ],
)
def test_an_unknown_shape_satisfies_no_guard(guard):
    nets = [read_listing("x = input()\ny = Relu(x)")]
    if "rank" not in guard:
        nets.append(read_listing("x = input([None, None])\ny = Relu(x)"))
    for condition in (guard, f"not ({guard})"):
        assert find(f"op: y = Relu(x) where {condition}", *nets) == []
    known = read_listing("x = ConstantFill(shape=[1, 2])\ny = Relu(x)")
    assert len(find(f"op: y = Relu(x) where ({guard}) or not ({guard})", known)) == 1


def test_unknown_sizes_do_not_join():
    net = read_listing(
        "a = input([None, 2])\nb = input([3, None])\nc = input([3, None])\ny = Foo(a, b, c)"
    )
    assert rows("blobs(p, shape=s), blobs(q, shape=s), p != q", "p", net) == []


def test_only_commutative_ops_match_either_way():
    net = read_listing(
        "x = input([2])\nk = weight([2])\na = Mul(k, x)\nb = Sub(k, x)\nc = Mul(k, x, broadcast=1)"
    )
    assert rows("op: Mul|Sub(x, const k)", "op x k", net) == [(0, "x", "k")]


def test_optional_and_variadic_inputs():
    net = read_listing(
        "x = input([1, 1, 2, 2])\nw = weight([1, 1, 1, 1])\nb = weight([1])\n"
        "p = Conv(x, w, kernel=1)\nq = Conv(x, w, b, kernel=1)\nr = Conv(x, w, p, kernel=1)\n"
        "y = Sum(p, q, r)"
    )
    assert rows("op: Conv(x, w)", "op", net) == [0]
    assert rows("op: Conv(x, w, const b?)", "op b", net) == [(0, None), (1, "b")]
    assert rows("Sum(first, rest...)", "first rest", net) == [("p", ["q", "r"])]
    assert rows("op: *(_, const rest...)", "op", net) == [0, 1]


def test_several_roots_and_outputs():
    assert rows("b = Tanh(a), c = Sigmoid(a)", "a b c", DIAMOND) == [("a", "b", "c")]
    net = read_listing("a, b = Split(x, axis=0)\nc, d, e = Split(x, axis=0)")
    assert rows("(p, q, r?) = Split(x)", "p q r", net) == [("a", "b", None), ("c", "d", "e")]


def test_arguments_have_defaults_and_one_spelling():
    net = read_listing(
        "a = MaxPool(x, kernel=3)\nb = MaxPool(x, kernel_h=3, kernel_w=3)\n"
        "c = MaxPool(x, kernels=[3, 3], stride=2)\nd = LeakyRelu(x, alpha=0.1)"
    )
    assert rows("op: MaxPool(x, kernel=[3, 3], strides=[1, 1])", "op", net) == [0, 1]
    for condition in ("op.alpha == 0.1", "op.alpha in [0.1]", "a = 0.1, a = op.alpha"):
        assert rows(f"op: LeakyRelu, {condition}", "op", net) == [3]


@pytest.mark.parametrize(
    "pattern",
    [
        "a: Relu, b: Abs",
        "a: Tanh, b: Tanh",
        "a: *, not Sigmoid",
        "n = count(op for op: *)",
        "a: Tanh, n = count(op for op: *)",
        "a: Tanh, ops(type=t)",
        'a: Tanh, blobs(name=name), not ops(kind="Abs")',
        "a: Tanh, name_is_reserved(_, name)",
        "a: Tanh, live_at(a, blob)",
        "a: Tanh, reaches(a, b), reachable_from(b, c)",
        "needed_source(blob)",
        "not Abs",
    ],
)
def test_models_in_one_query_never_mix(pattern):
    apart = [match.values for model in (DIAMOND, OTHER) for match in find(pattern, model)]
    assert [match.values for match in find(pattern, DIAMOND, OTHER)] == apart


def test_imports_may_be_circular_and_parameters_belong_to_a_file(rules):
    rules(
        'import "mine.rules"\nparam n = 1\nrelation at(op):\n  match ops(op, position=n)', "b.rules"
    )
    files = rules(
        'import "b.rules"\nparam n = 2\nrelation two(a: op, b: op):\n'
        "  match at(a), ops(b, position=n)"
    )

    def pairs(**parameters):
        return rows("two(a, b)", "a b", DIAMOND, rules=files, parameters=parameters)

    assert pairs() == [(1, 2)]
    assert pairs(n="3") == [(3, 3)]
    assert pairs(**{"b.n": 0}) == [(0, 2)]
    with pytest.raises(NetruleError, match="bad_parameter"):
        pairs(n="many")
    with pytest.raises(NetruleError, match="unknown_parameter"):
        pairs(m=1)


def test_a_declared_op_can_be_matched_and_built(rules):
    files = rules("""
        signature y = MySwish(x, beta=1.0): keeps_shape, in_place(x, y)
        rewrite fuse_swish:
          match s = Sigmoid(x), y = Mul(x, s)
          into  y = MySwish(x, beta=2.0)
    """)
    net = read_listing("x = input([2])\ns = Sigmoid(x)\ny = Mul(s, x)\nz = MySwish(y)\noutput(z)")
    fused = net.optimize(files, verify=False)
    assert listing(fused.graph)[1] == "y = MySwish(x, beta=2.0)"
    assert rows("op: MySwish(x, beta=beta)", "op beta", fused, rules=files) == [(0, 2.0), (1, 1.0)]


TEXTS = [
    "it's",
    'a"b',
    ":name",
    "100%",
    "%(x)s %s",
    "a\\b\\",
    "$n ?",
    "'); --",
    "{a}",
    "é中",
    "__[POSTCOMPILE_x]",
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text(rules, text):
    builder = netrule.NetBuilder()
    builder.output(builder.op("Relu", builder.input("x", [1]), text))
    net = builder.build()
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    message = quoted.replace("{", "{{").replace("}", "}}")
    files = rules(f"""
        param wanted
        relation named(blob):
          sql "SELECT blob FROM blobs WHERE name = $wanted"
        check found note:
          match named(blob), blob.name == wanted, blob.name == "{quoted}"
          report blob "{message} is {{blob}}"
    """)
    (note,) = net.optimize(files, parameters={"wanted": text}).report.notes
    assert note.message == f"{text} is {text}"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 FROM read_csv('{file}')",
        "SELECT 1 FROM '{file}'",
        "SELECT 1 FROM glob('{file}')",
        "SELECT 1 FROM query('SELECT 1')",
        "COPY (SELECT 1) TO '{file}'",
        "ATTACH '{file}.db'",
        "LOAD json",
        "SET enable_external_access = true",
        "SELECT 1; DROP TABLE ops",
        "SELECT 1) AS t; DROP TABLE ops; SELECT * FROM (SELECT 1",
        "WITH gone AS (DELETE FROM ops RETURNING 1) SELECT * FROM gone",
        "CREATE TABLE t AS SELECT 1",
    ],
)
def test_sql_is_one_query_that_only_reads_the_tables(rules, tmp_path, sql):
    file = tmp_path / "numbers.csv"
    file.write_text("n\n7\n")
    files = rules(f'relation r(n):\n  sql "{sql.format(file=file)}"')
    with pytest.raises(NetruleError, match="bad_query"):
        find("r(n)", DIAMOND, rules=files)
    assert file.read_text() == "n\n7\n"
    assert {path.name for path in tmp_path.iterdir()} == {"numbers.csv", "mine.rules"}


def test_sql_cannot_make_up_an_id(rules):
    files = rules(
        "relation r(op):\n  sql \"SELECT op + 2 FROM ops WHERE name != '\u00e9;'; -- two on\""
    )
    with pytest.raises(NetruleError, match="must be the id of an op"):
        find("r(op)", DIAMOND, rules=files)


SOURCE = "# A comment.\nrelation r(op):\n  match op: Tanh\n  where op.position > 0\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SOURCE,
        SOURCE.replace("\n", "\r\n"),
        SOURCE.replace("\n", "  \n\n"),
        SOURCE.replace("  ", "\t"),
        SOURCE.replace("  ", ""),
        SOURCE.replace(" ", "\u00a0"),
        SOURCE.rstrip(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "a.rules").write_bytes(text.encode())
    assert rows("r(op)", "op", DIAMOND, rules=[tmp_path / "a.rules"]) == [1]
