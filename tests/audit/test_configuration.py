"""Choosing checks, ignoring findings, and baselines."""

import json
import shutil
from itertools import permutations

import pytest

import netrule
from support.command_line import netrule_command
from support.repositories import BROKEN_TEXT, SOUND_TEXT, found, write, write_onnx

NO_RELU = '# No.\ncheck no_relu error:\n  match op: Relu\n  report op "{op} is not allowed"\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "models/old/a.pbtxt", BROKEN_TEXT)
    write(tmp_path / "models/new/b.pbtxt", BROKEN_TEXT)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("netrule.toml", ""),
        ("netrule.toml", "\ufeff"),
        ("NetRule.TOML", ""),
        ("pyproject.toml", "[tool.netrule]\r\n"),
    ],
)
def test_ignores_by_path_from_any_working_folder(project, monkeypatch, name, start):
    write(project / name, start + 'per-path-ignores = { "old/" = ["undefined_*"] }')
    for folder in (project, project / "models/new", project.parent):
        monkeypatch.chdir(folder)
        audit = netrule.audit(project / "models")
        assert (found(audit), audit.counts.ignored) == ([("undefined_input", "b.pbtxt")], 1)
    assert len(found(netrule.audit(project / "models", config=False))) == 2


def test_every_setting(project):
    write(project / "policy/team.rules", NO_RELU)
    write(project / "policy/ops.txt", "# ours\r\nRelu, Conv\r\n")
    settings = """
        rules = ["team.rules"]
        targets = ["ops.txt"]
        ignore = ["undefined_input"]
        fail-on = "warning"
        severity = { no_relu = "warning" }
    """
    audit = netrule.audit("models/new", config=write(project / "policy/netrule.toml", settings))
    assert ("no_relu", "b.pbtxt") in found(audit, "warning")
    assert "undefined_input" not in audit.checks
    assert (audit.blockers, audit.passed) == ({"ops.txt": [("Add", 1, 1)]}, False)


def test_select_wins_over_the_files_ignore(project):
    write(project / "netrule.toml", 'ignore = ["undefined_input"]')
    assert len(found(netrule.audit("models", select="undefined_input"))) == 2


def test_excluded_files_are_not_read(project):
    write(project / "netrule.toml", 'exclude = ["old/", "*.onnx", "!kept.onnx"]')
    write_onnx(project / "models/kept.onnx")
    write(project / "models/junk.onnx", "junk")
    audit = netrule.audit("models")
    assert [model.path for model in audit.models] == ["models/kept.onnx", "models/new/b.pbtxt"]
    assert audit.counts.unreadable == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('ignroe = ["x"]', 'did you mean "ignore"?'),
        ('ignore = "dead_op"', "takes a list"),
        ('ignore = ["undefined_inptu"]', 'did you mean "undefined_input"?'),
        ('severity = { dead_op = "fatal" }', '"severity" takes a table'),
        ('fail-on = ["error"]', "one of error, warning, note"),
        ("ignore = [\n", "not valid TOML"),
        ("ignore = []".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(project, text, cause):
    write(project / "netrule.toml", text)
    result = netrule_command("audit", "models")
    assert (result.status, "netrule.toml: " in result.err, cause in result.err) == (2, True, True)


def test_a_users_check_replaces_the_built_in_one_of_its_name(project):
    rules = write(project / "team.rules", NO_RELU.replace("no_relu", "undefined_input"))
    audit = netrule.audit("models/new", rules=rules)
    assert [f.op_type for f in audit.findings() if f.check == "undefined_input"] == ["Relu"]
    other = shutil.copy(rules, project / "other.rules")
    with pytest.raises(netrule.NetruleError, match="duplicate_name"):
        netrule.audit("models", rules=[rules, other])


def test_targets_rank_ops_by_the_models_that_they_block(project):
    write_onnx(project / "zoo/a.onnx", ["Tanh", "Tanh", "Tanh", "Sigmoid"])
    write_onnx(project / "zoo/b.onnx", ["Sigmoid"])
    audit = netrule.audit("zoo", targets=write(project / "chip.txt", "MatMul\n"))
    assert audit.blockers == {"chip.txt": [("Sigmoid", 2, 2), ("Tanh", 3, 1)]}


def audit_with_baseline(*arguments):
    return netrule_command("audit", *arguments, "--baseline", "ci/baseline.json")


def test_a_baseline_fails_only_on_new_findings(project):
    assert audit_with_baseline("models").status == 2
    assert audit_with_baseline("models", "--update-baseline").status == 0
    moved = 'op { type: "Tanh" input: "x" output: "x2" }\n\n' + BROKEN_TEXT
    write(project / "models/new/b.pbtxt", moved)
    assert audit_with_baseline(project / "models").status == 0
    write(project / "models/new/b.pbtxt", moved + 'op { type: "Exp" input: "lost" output: "z" }')
    result = audit_with_baseline("models")
    assert (result.status, '"lost"' in result.out, '"missing"' in result.out) == (1, True, False)


def test_a_baseline_moves_with_its_repository(project, tmp_path_factory, monkeypatch):
    audit_with_baseline("models", "--update-baseline")
    monkeypatch.chdir(shutil.copytree(project, tmp_path_factory.mktemp("ci") / "checkout"))
    assert audit_with_baseline("models").status == 0


def test_updating_part_of_a_baseline_keeps_the_rest(project):
    audit_with_baseline("models", "--update-baseline")
    write(project / "models/new/b.pbtxt", SOUND_TEXT)
    assert "now gone; --update-baseline" in audit_with_baseline("models").err
    audit_with_baseline("models/new", "--update-baseline")
    entries = json.loads((project / "ci/baseline.json").read_text())["findings"]
    assert {entry["path"] for entry in entries} == {"../models/old/a.pbtxt"}


def test_updating_never_replaces_a_file_that_is_no_baseline(project):
    write(project / "ci/baseline.json", '{"name": "precious"}')
    assert "bad_baseline" in audit_with_baseline("models", "--update-baseline").err
    assert "precious" in (project / "ci/baseline.json").read_text()


@pytest.mark.parametrize(
    "setting", ["exclude = ['{}']", "per-path-ignores = {{ '{}' = ['undefined_input'] }}"]
)
@pytest.mark.parametrize(
    ("folder", "pattern"),
    [("", "./models/old"), ("", "ROOT/models/old/"), ("ci", "old/"), ("ci", "../models/old")],
)
def test_patterns_as_people_type_them(project, setting, folder, pattern):
    text = setting.format(pattern.replace("ROOT", str(project)))
    config = write(project / folder / "netrule.toml", text)
    assert found(netrule.audit("models", config=config)) == [("undefined_input", "b.pbtxt")]


@pytest.mark.parametrize(("folder", "pattern"), [*permutations(["caf\u00e9", "cafe\u0301"])])
def test_a_pattern_matches_accents_however_they_are_stored(project, folder, pattern):
    (project / "models/old").rename(project / "models" / folder)
    write(project / "netrule.toml", f"exclude = ['{pattern}/']")
    assert found(netrule.audit("models")) == [("undefined_input", "b.pbtxt")]


def test_excluding_all_but_some_files(project):
    write(project / "netrule.toml", 'exclude = ["*", "!b.pbtxt"]')
    assert found(netrule.audit("models")) == [("undefined_input", "b.pbtxt")]


def test_settings_and_baseline_hold_where_the_models_are_behind_a_link(project, tmp_path_factory):
    audit_with_baseline("models/new", "--update-baseline")
    write(project / "netrule.toml", 'exclude = ["models/old"]')
    (project / "models").symlink_to(shutil.move("models", tmp_path_factory.mktemp("disk")))
    assert audit_with_baseline("models").status == 0


def test_a_wildcard_selects_no_check_of_another_command(project):
    checks = netrule.audit("models", select="*").checks.keys()
    assert checks == netrule.audit("models", weights=True).checks.keys()


@pytest.mark.parametrize("folder", ["", "ci"])
def test_a_pattern_for_hidden_files_spares_the_dots_of_a_path(project, folder):
    config = write(project / folder / "netrule.toml", 'exclude = [".*"]')
    assert len(netrule.audit(".", config=config).models) == 2
