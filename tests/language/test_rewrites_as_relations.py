"""A rewrite's name stands for the rows of its `match` and `where`."""

import pytest

import netrule
from netrule import NetruleError, find
from netrule.authoring.listing_reader import read_listing
from netrule.database.database import Database
from netrule.language.compiled import Needs
from netrule.language.compiler import builtin_compiler
from netrule.matching.rule_sets import compile_file
from netrule.matching.session import Session

NET = read_listing("""
x = input([1, 2])
a = Scale(x, scale=2.0)
b = Scale(a, scale=3.0)
c = Scale(b, scale=9.0)
output(a, c)
""")
RULES = """
param most = 5.0

rewrite merge:
  match first: t = Scale(x, scale=net), second: y = Scale(t)
  where second.scale < most, not (reads(r, y), r: Relu)
  require net > 100
  into  y = Scale(x, scale=net * second.scale)

relation merged(op):
  match merge(second=op)

check unmerged note:
  match merge(first=op, net=factor), not merged(op)
  report op "{op} scales by {factor}"

pack look:
  report unmerged
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "mine.rules").write_text(RULES)
    return tmp_path / "mine.rules"


def test_the_columns_are_its_labels_and_variables(rules):
    columns = compile_file(rules).relation("merge").types
    assert list(columns) == ["first", "t", "x", "net", "second", "y"]
    assert list(columns.values()) == ["op", "blob", "blob", "float", "op", "blob"]


@pytest.mark.parametrize(("most", "positions"), [(5, [0]), (10, [0, 1]), (1, [])])
def test_where_applies_but_neither_require_nor_the_guards(rules, most, positions):
    found = find("merge(first=op)", NET, rules=[rules], parameters={"most": most})
    assert [match.values["op"].position for match in found] == positions


def test_in_checks_and_relations(rules):
    report = NET.optimize(rules).report
    assert [note.message for note in report.notes] == ["op 0 (Scale) scales by 2.0"]


def test_an_unknown_column_is_refused(rules):
    with pytest.raises(NetruleError, match='merge has no column "frist"'):
        netrule.find("merge(frist=op)", NET, rules=[rules])


def test_it_is_skipped_without_its_kinds():
    session = Session(Database([NET.graph], locked=True), builtin_compiler(), {})
    assert session.may_match(Needs(rows={"merge_scales"}))
    assert not session.may_match(Needs(rows={"fold_batch_norm"}))


def test_every_built_in_rewrite_is_one():
    compiler = builtin_compiler()
    for name in compiler.library.names("rewrite"):
        rule, columns = compiler.rewrite(name), compiler.relation(name).types
        ids = {n: t for n, t in rule.columns.items() if t in ("op", "blob") and n.isidentifier()}
        assert ids.items() <= columns.items(), name
