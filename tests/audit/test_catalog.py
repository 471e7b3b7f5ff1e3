"""A catalog stays equal to a fresh audit, whatever happens to the files."""

import os
import shutil
import signal
import subprocess
import sys

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netrule
from netrule.catalog.layout import FORMAT_VERSION, creation
from support.command_line import netrule_command
from support.repositories import (
    BROKEN_TEXT,
    LFS_POINTER,
    SOUND_TEXT,
    found,
    write,
    write_caffe2,
    write_onnx,
)

NO_TANH = """
# Our chip has none.
check no_tanh error:
  match op: Tanh
  report op "{op} is not allowed"
"""
COPIES = """
relation copy(model):
  sql "SELECT model FROM models QUALIFY count(*) OVER (PARTITION BY structure) > 1"

# Another model has this architecture.
check has_copy error:
  match copy(model)
  report model "a copy"
"""


@pytest.fixture
def tree(tmp_path):
    write_onnx(tmp_path / "tree/a.onnx")
    write_onnx(tmp_path / "tree/b.onnx", ["Tanh", "Relu"])
    write_caffe2(tmp_path / "tree/pairs", "c_")
    write_caffe2(tmp_path / "tree/pairs", "d_", weight=2)
    return tmp_path / "tree"


@pytest.fixture
def db(tmp_path):
    return tmp_path / "models.duckdb"


def test_reads_only_what_changed(tree, db):
    def read():
        return netrule.audit(tree, db=db).counts.read

    assert [read(), read()] == [4, 0]
    write(tree / "pairs/README.md", "new")
    assert read() == 0
    write_onnx(tree / "a.onnx", ["Sigmoid"])
    assert read() == 1
    shutil.copy(tree / "pairs/d_init_net.pb", tree / "pairs/c_init_net.pb.old")
    os.utime(tree / "pairs/d_init_net.pb")
    assert read() == 1


def test_notices_a_change_that_keeps_size_and_time(tree, db):
    netrule.audit(tree, db=db)
    before = (tree / "b.onnx").stat()
    write_onnx(tree / "b.onnx", ["Relu", "Relu"])
    os.utime(tree / "b.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "Tanh" not in [op.type for op in netrule.audit(tree, db=db).inventory]


def test_follows_external_data(tmp_path, db):
    options = {"save_as_external_data": True, "location": "data/w.bin", "size_threshold": 0}
    data = tmp_path / "m/data/w.bin"
    data.parent.mkdir(parents=True)
    write_onnx(tmp_path / "m/net.onnx", **options)
    content = data.read_bytes()
    assert netrule.audit(tmp_path, db=db).counts.passed_over == 0
    data.unlink()
    assert found(netrule.audit(tmp_path, db=db)) == [("missing_external_data", "net.onnx")]
    write(data, content)
    assert netrule.audit(tmp_path, db=db).passed


def test_forgets_what_was_deleted_and_keeps_other_trees(tree, db):
    other = write_onnx(tree.parent / "other/e.onnx")
    netrule.audit(tree, other, db=db)
    shutil.rmtree(tree / "pairs")
    assert len(netrule.audit(tree, db=db).models) == 2
    counts = "SELECT count(DISTINCT model) FROM ops UNION ALL SELECT count(*) FROM files"
    assert netrule.Catalog(db).sql(counts).fetchall() == [(3,), (3,)]


def test_checks_again_without_reading_when_rules_change(tree, db):
    rules = write(tree.parent / "team.rules", NO_TANH)
    assert netrule.audit(tree, db=db).passed
    audit = netrule.audit(tree, db=db, rules=rules)
    assert (found(audit), audit.counts.read) == ([("no_tanh", "b.onnx")], 0)
    write(rules, NO_TANH.replace("op: Tanh", "op: Sigmoid"))
    assert netrule.audit(tree, db=db, rules=rules).passed


def test_a_check_that_compares_models_sees_them_all(tree, db):
    rules = write(tree.parent / "team.rules", COPIES)
    shutil.rmtree(tree / "pairs")
    assert netrule.audit(tree, db=db, rules=rules).passed
    shutil.copy(tree / "a.onnx", tree / "c.onnx")
    audit = netrule.audit(tree, db=db, rules=rules)
    assert found(audit) == [("has_copy", "a.onnx"), ("has_copy", "c.onnx")]
    (tree / "c.onnx").unlink()
    assert netrule.audit(tree, db=db, rules=rules).passed


def test_a_users_signature_gives_an_op_its_arguments(tmp_path, db):
    write(tmp_path / "net.pbtxt", SOUND_TEXT.replace("Relu", "Ours"))
    text = "signature y = Ours(x, beta=2.0)\n" + NO_TANH.replace("Tanh", "Ours(_, beta=2.0)")
    netrule.audit(tmp_path, db=db)
    audit = netrule.audit(tmp_path, db=db, rules=write(tmp_path / "ours.rules", text), jobs=2)
    assert found(audit) == [("no_tanh", "net.pbtxt")]


EDITS = st.tuples(
    st.sampled_from(["predict_net.pb", "predict_net.pbtxt", "init_net.pb", "x.pb", "m.onnx"]),
    st.sampled_from(["net", "init", "onnx", "sound", "broken", "pointer", None]),
)


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(EDITS, min_size=1, max_size=3), min_size=3, max_size=3), st.booleans())
def test_equals_a_fresh_audit_after_any_edits(tmp_path_factory, steps, is_crowded):
    scratch = tmp_path_factory.mktemp("edits")
    tree, parts = write_caffe2(scratch / "tree"), write_caffe2(scratch / "parts")
    contents = {"sound": SOUND_TEXT, "broken": BROKEN_TEXT, "pointer": LFS_POINTER}
    contents["net"] = (parts / "predict_net.pb").read_bytes()
    contents["init"] = (parts / "init_net.pb").read_bytes()
    contents["onnx"] = write_onnx(tree / "always.onnx").read_bytes()
    for number in range(17 * is_crowded):
        write(tree / f"note{number}.txt", "text")

    def seen(audit):
        findings = [finding._replace(model=0, op=0) for finding in audit.findings()]
        return findings, [model[1:] for model in audit.models], audit.counts[2:]

    chosen = {"select": ["undefined_*", "unused_*", "missing_*"]}
    for edits in steps:
        for name, content in edits:
            (tree / name).unlink(missing_ok=True)
            if content:
                write(tree / name, contents[content])
        kept = netrule.audit(tree, db=scratch / "db", **chosen)
        assert seen(kept) == seen(netrule.audit(tree, **chosen))


def test_sql_and_find_answer_as_on_the_files(tree, db):
    netrule.audit(tree, db=db)
    query = (
        "SELECT path, type, name, live_range.last FROM writes JOIN live_range USING (blob)"
        " JOIN (SELECT op, type FROM ops) USING (op) JOIN blobs USING (blob)"
        " JOIN models ON models.model = writes.model ORDER BY ALL"
    )
    for command in (("sql", query), ("find", "a: t = *(xs...), b: y = Relu(t), nets(n)")):
        on_files, on_catalog = (netrule_command(*command, path) for path in (tree, db))
        assert on_catalog.status == 0
        assert sorted(on_catalog.out.splitlines()) == sorted(on_files.out.splitlines())
    assert netrule_command("find", "Relu", db, "--count").out == "4\n"


def test_is_an_ordinary_database_with_comments(tree, db):
    netrule.audit(tree, db=db)
    with duckdb.connect(db) as connection:
        assert connection.sql("FROM catalog").fetchall() == [(FORMAT_VERSION,)]
        assert connection.sql("SELECT count(*) FROM flow").fetchall() == [(7,)]
        bare = "FROM duckdb_columns() WHERE NOT internal AND comment IS NULL"
        assert connection.sql(bare).fetchall() == []
        connection.execute("CREATE TABLE owners AS SELECT 'me' AS owner").fetchall()
    netrule.audit(tree, db=db)
    assert netrule.Catalog(db).sql("FROM owners").fetchall() == [("me",)]


def test_a_table_that_was_not_filled_is_refused(tree, db):
    netrule.audit(tree, db=db)
    for table in ("twins", "'twins'", "query_table('twins')", "query('FROM twins')"):
        assert "--fill twins" in netrule_command("sql", f"FROM {table}", db).err
    assert netrule_command("sql", "FROM files WHERE path IS DISTINCT FROM 'twins'", db).status == 0
    assert netrule.audit(tree, db=db, fill="twins").counts.read == 4
    assert netrule.audit(tree, db=db).counts.read == 0
    assert netrule_command("sql", "FROM twins", db).status == 0


def test_never_writes_onto_another_file(tree, db):
    with duckdb.connect(db) as connection:
        connection.execute("CREATE TABLE ops AS SELECT 1").fetchall()
    for path in (db, tree / "a.onnx", write(tree / "table.csv", "a,b\n1,2\n")):
        before = path.read_bytes()
        assert "not_a_catalog" in netrule_command("audit", tree, "--db", path).err
        assert path.read_bytes() == before


def test_a_newer_or_locked_catalog_says_so(tree, db):
    netrule.audit(tree, db=db)
    with duckdb.connect(db) as connection:
        assert "catalog_locked" in netrule_command("audit", tree, "--db", db).err
        connection.execute("UPDATE catalog SET format_version = 1000").fetchall()
    assert "upgrade netrule" in netrule_command("sql", "FROM ops", db).err


KILLED = """
import os, signal, sys
import netrule
from netrule.auditing import refresh, store

store._SECONDS_HELD, refresh._LARGEST_BATCH = 0, 1
run, left = store.Store.execute, int(sys.argv[3])

def execute(self, *arguments):
    global left
    left -= "INSERT" in arguments[0]
    run(self, *arguments)
    if left == 0:
        os.kill(os.getpid(), signal.SIGKILL)

store.Store.execute = execute
netrule.audit(sys.argv[1], db=sys.argv[2], jobs=1)
"""


@pytest.mark.parametrize("inserts", [1, 20, 37])
def test_resumes_after_a_kill_within_a_transaction(tmp_path, db, inserts):
    for number in range(6):
        write(tmp_path / f"tree/{number}/net.pbtxt", BROKEN_TEXT)
    command = [sys.executable, "-c", KILLED, tmp_path / "tree", db, str(inserts)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    stored = netrule.Catalog(db).model_count()
    assert (stored > 0) == (inserts > 1)
    audit = netrule.audit(tmp_path / "tree", db=db)
    assert (audit.counts.read, audit.counts.unchanged) == (6 - stored, stored)
    assert (len(found(audit)), sum(op.ops for op in audit.inventory)) == (6, 12)


def test_the_layout_is_that_of_its_format_version(request):
    """If this fails, raise FORMAT_VERSION, add a migration, and keep the old file to test it."""
    stored = request.path.with_name(f"layout_{FORMAT_VERSION}.sql").read_text()
    assert creation(with_comments=False).replace(";", ";\n") + "\n" == stored
