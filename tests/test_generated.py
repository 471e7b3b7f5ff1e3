import doctest
import importlib
import pkgutil
from pathlib import Path

import pytest

import netrule
from build_example import EXAMPLE, tiny_resnet
from generate import generated
from netrule.graph.tables import tables
from netrule.language.library import builtin_library


@pytest.mark.parametrize(
    ("path", "content"), generated().items(), ids=lambda x: getattr(x, "name", "")
)
def test_generated_files_are_current(path, content):
    assert path.read_bytes() == content, "run python tools/generate.py"


def test_the_example_is_current():
    saved, built = netrule.load(EXAMPLE), tiny_resnet()
    assert (saved.to_proto(), saved.init_proto()) == (built.to_proto(), built.init_proto())


def test_tables_have_the_documented_columns_and_comments():
    query = """SELECT table_name, column_name, data_type, comment FROM duckdb_columns()
               WHERE NOT internal AND schema_name = 'main' ORDER BY table_name, column_index"""
    assert tiny_resnet().sql(query).fetchall() == [
        (name, column_name, column.sql_type, column.doc)
        for name, table in sorted(tables().items())
        for column_name, column in table.columns.items()
    ]


def test_built_in_rule_files_share_no_name():
    assert builtin_library().problems == []


def test_docstring_examples():
    names = (module.name for module in pkgutil.walk_packages(netrule.__path__, "netrule."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    results = [doctest.testmod(m) for m in modules if ">>>" in Path(m.__file__).read_text("utf-8")]
    assert sum(result.attempted for result in results) > 5
    assert sum(result.failed for result in results) == 0
