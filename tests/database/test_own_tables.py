"""The user's own data frames, in queries over models and catalogs."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import netrule

EXAMPLE = Path(__file__).parents[2] / "examples" / "tiny_resnet"
PRICES = {"type": ["Conv", "FC"], "price": [10, 1]}
JOIN = "SELECT type, sum(price) FROM ops JOIN mine USING (type) GROUP BY ALL ORDER BY ALL DESC"


@pytest.fixture(params=["model", "catalog"])
def subject(request, tmp_path):
    if request.param == "model":
        return netrule.load(EXAMPLE)
    netrule.audit(EXAMPLE, db=tmp_path / "c.duckdb")
    return netrule.Catalog(tmp_path / "c.duckdb")


def test_joins_with_and_without_a_rule_file(subject, tmp_path):
    (rules := tmp_path / "a.rules").write_text("relation first(op):\n  match ops(op, position=0)\n")
    for make in (pd.DataFrame, pa.table):
        for files in ((), [rules]):
            result = subject.sql(JOIN, tables={"mine": make(PRICES)}, rules=files)
            assert result.fetchall() == [("FC", 1), ("Conv", 30)]


def test_mistakes(subject):
    for tables, message in [
        ({}, 'tables={"mine": frame}'),
        ({"Costs": pa.table(PRICES)}, 'there is a table "Costs" already'),
        ({"mine": [1, 2]}, "of type list, cannot be a table"),
    ]:
        with pytest.raises(netrule.NetruleError) as caught:
            subject.sql(JOIN, tables=tables)
        assert message in str(caught.value)


def test_results_and_errors_that_are_kept_do_not_lock_a_catalog(tmp_path):
    netrule.audit(EXAMPLE, db=(db := tmp_path / "c.duckdb"))
    catalog = netrule.Catalog(db)
    kept = catalog.sql('SELECT position AS "a""b", type AS "a""b" FROM ops ORDER BY 1 DESC')
    with pytest.raises(netrule.NetruleError) as caught:
        catalog.sql("SELECT type::INT FROM ops")
    assert netrule.audit(EXAMPLE, db=db).passed
    assert caught.value.diagnostics[0].id == "bad_query"
    assert kept.columns == ['a"b', 'a"b']
    assert [position for position, _ in kept.fetchall()] == [*range(13, -1, -1)]
    for statement in ("DESCRIBE ops", "EXPLAIN FROM ops", "SHOW ALL TABLES", "SELECT NULL"):
        assert catalog.sql(statement).fetchall()


@pytest.mark.parametrize("before", ["1 AS `it's`,", "/* a /* b */ it's */ 1,", "1, -- it's\r"])
def test_a_relation_is_found_after_any_quote_or_comment(subject, before):
    query = f"SELECT {before} count(*) > 0 FROM last_reader WHERE 'a' = 'a'"
    assert subject.sql(query).fetchall() == [(1, True)]


def test_models_may_be_given_as_paths_and_lists(tmp_path):
    model = netrule.load(EXAMPLE)
    model.save(tmp_path / "good")
    (tmp_path / "bad.onnx").write_bytes(b"")
    with pytest.warns(UserWarning, match="bad.onnx"):
        count = netrule.sql("SELECT count(*) FROM models", tmp_path, [model, str(EXAMPLE)])
    assert count.fetchall() == [(3,)]
    assert len(netrule.find("FC", EXAMPLE.parent)) == 1
    with pytest.raises(netrule.NetruleError, match="the first is the models"):
        netrule.sql("FROM models", netrule.load_all(tmp_path))


def test_a_relation_of_ones_own_never_changes_a_built_in_one(subject, tmp_path):
    rules = tmp_path / "a.rules"
    both = "SELECT (SELECT count(*) FROM live_at(1)), (SELECT count(*) FROM live_range)"
    rules.write_text("import dataflow\n")
    assert subject.sql(both, rules=[rules]).fetchall() == subject.sql(both).fetchall()
    rules.write_text("relation live_range(blob):\n  match blobs(blob)\n")
    alone = "SELECT count(*) FROM live_at(1)"
    assert subject.sql(alone, rules=[rules]).fetchall() == subject.sql(alone).fetchall()
    with pytest.raises(netrule.NetruleError, match='needs the built-in relation "live_range"'):
        subject.sql(both, rules=[rules])
