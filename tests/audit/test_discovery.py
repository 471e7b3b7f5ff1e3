"""Which files an audit takes for models, for faults, and for none of its business."""

import os

import numpy as np
import pytest
from onnx import numpy_helper

import netrule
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


def test_finds_both_formats_at_any_depth_and_counts_the_rest(tmp_path):
    write_onnx(tmp_path / "a/b/c/deep.onnx")
    write_onnx(tmp_path / "misnamed.bin", format="protobuf")
    write_onnx(tmp_path / ".git/hidden.onnx")
    write_caffe2(tmp_path / "pair")
    write(tmp_path / "README.md", "# Models\n")
    write(tmp_path / "photo.png", LFS_POINTER)
    audit = netrule.audit(tmp_path)
    names = [os.path.relpath(model.path, tmp_path) for model in audit.models]
    assert names == ["a/b/c/deep.onnx", "misnamed.bin", "pair/predict_net.pb"]
    assert (audit.counts.passed_over, audit.counts.unreadable, audit.passed) == (2, 0, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("input_0.pb", numpy_helper.from_array(np.ones((2, 3), "f"), "x").SerializeToString()),
        ("config.pbtxt", 'name: "resnet"\nplatform: "onnxruntime_onnx"\nmax_batch_size: 8\n'),
        ("label_map.pbtxt", "item {\n  id: 1\n  name: 'cat'\n}\n"),
        ("pred_labels.pbtxt", "# Classes\nitem {\n  id: 1\n  name: 'cat'\n}\n"),
        ("config.pbtxt", 'name: "resnet"\n'),
        ("config.pbtxt", ""),
        ("tokenizer.model", b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02" * 3),
        ("weights.npy", b"\x93NUMPY\x01\x00"),
        ("empty.txt", b""),
        ("pred_0.pb", numpy_helper.from_array(np.ones((2, 3), "f"), "y").SerializeToString()),
        ("notes.md", f"# A net\n\n```\n{SOUND_TEXT}```\n"),
        ("make.py", f'# Licence\nNET = """\n{SOUND_TEXT}"""\n'),
    ],
)
def test_passes_over_files_that_only_share_a_suffix(tmp_path, name, content):
    write_onnx(tmp_path / "model.onnx")
    write(tmp_path / name, content)
    audit = netrule.audit(tmp_path)
    assert (list(audit.findings()), audit.counts.passed_over) == ([], 1)


@pytest.mark.parametrize(
    ("name", "content", "check"),
    [
        ("net.onnx", LFS_POINTER, "lfs_pointer"),
        ("net.pb", LFS_POINTER, "lfs_pointer"),
        ("net.onnx", b"", "unreadable_file"),
        ("net.pb", b"", "unreadable_file"),
        ("net.onnx", "<!DOCTYPE html><html>", "unreadable_file"),
        ("net.onnx", b"\x08\x08\x3a\x7f\x0a", "unreadable_file"),
        ("net.pb", b"\n\x01n\x12\x7f\n\x01x", "unreadable_file"),
        ("net.pbtxt", SOUND_TEXT + "op {", "unreadable_file"),
        ("net.txt", SOUND_TEXT + "op {", "unreadable_file"),
        ("net.pbtxt", SOUND_TEXT.encode("utf-16"), "unreadable_file"),
        ("predict_net.pbtxt", "nonsense", "unreadable_file"),
        ("predict_net.pbtxt", "ops { type: 'Relu' }", "unreadable_file"),
        ("predict.pbtxt", "nmae: 'a' op { type: 'Relu' }", "unreadable_file"),
    ],
)
def test_a_file_that_does_not_load_is_a_finding_and_the_rest_go_on(tmp_path, name, content, check):
    write(tmp_path / "a" / name, content)
    write_onnx(tmp_path / "b/sound.onnx")
    audit = netrule.audit(tmp_path, select="unused_input")
    assert found(audit) == [(check, name)]
    assert (len(audit.models), audit.counts.unreadable) == (1, 1)


def test_a_tensor_named_weights_is_no_init_net(tmp_path):
    tensor = numpy_helper.from_array(np.ones((2, 3), "f"), "w").SerializeToString()
    write(tmp_path / "net.pbtxt", SOUND_TEXT)
    write(tmp_path / "weights.pb", tensor)
    audit = netrule.audit(tmp_path)
    assert (found(audit), audit.counts.passed_over) == ([], 1)
    write(tmp_path / "init_net.pb", tensor)
    assert found(netrule.audit(tmp_path)) == [("unreadable_file", "init_net.pb")]


def test_another_frameworks_model_is_only_a_note(tmp_path):
    write(tmp_path / "deploy.prototxt", 'name: "n"\nlayer {\n  type: "ReLU"\n}\n')
    write_onnx(tmp_path / "sound.onnx")
    audit = netrule.audit(tmp_path)
    assert (found(audit, "note"), audit.passed) == ([("foreign_model", "deploy.prototxt")], True)


@pytest.mark.parametrize("given", ["", "predict_net.pb", "init_net.pb"])
def test_a_broken_init_net_is_reported_once_and_its_net_is_still_checked(tmp_path, given):
    write(write_caffe2(tmp_path) / "init_net.pb", LFS_POINTER)
    audit = netrule.audit(tmp_path / given)
    assert (found(audit), len(audit.models)) == ([("lfs_pointer", "init_net.pb")], 1)


def test_a_dangling_link_is_a_finding_and_a_loop_of_links_ends(tmp_path):
    (tmp_path / "gone.onnx").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.onnx")
    assert found(netrule.audit(tmp_path)) == [("unreadable_file", "gone.onnx")]


def test_overlapping_paths_count_once(tmp_path):
    path = write(tmp_path / "a/net.pbtxt", BROKEN_TEXT)
    audit = netrule.audit(tmp_path, tmp_path / "a/../a", path)
    assert found(audit) == [("undefined_input", "net.pbtxt")]


def test_a_large_folder_pairs_by_name(tmp_path):
    for number in range(12):
        write_caffe2(tmp_path, f"m{number}_", weight=number + 1)
    with netrule.audit(tmp_path).tables() as connection:
        pairs = connection.sql("SELECT path, init_path FROM models").fetchall()
    assert len(pairs) == 12
    assert all(init == path.replace("predict_net", "init_net") for path, init in pairs)


def test_a_text_net_has_lines_even_with_windows_line_ends(tmp_path):
    write(tmp_path / "net.pbtxt", "\ufeff# op {\n" + BROKEN_TEXT.replace("\n", "\r\n"))
    (finding,) = (f for f in netrule.audit(tmp_path).findings() if f.severity == "error")
    assert (finding.line, finding.position, finding.op_type) == (5, 1, "Add")


def test_odd_names_stay_text(tmp_path):
    path = write(tmp_path / os.fsdecode(b"it's \"a\"\n\xff/n';--.pbtxt"), BROKEN_TEXT)
    for read in (1, 0):
        audit = netrule.audit(tmp_path, db=tmp_path / "it's.duckdb")
        assert ({f.path for f in audit.findings()}, audit.counts.read) == ({str(path)}, read)


def test_exit_status(tmp_path):
    write(tmp_path / "README.md", "nothing")
    empty = netrule_command("audit", tmp_path)
    assert (empty.status, "no_model" in empty.err) == (2, True)
    assert netrule_command("audit", tmp_path / "absent").status == 2
    write(tmp_path / "sound.pbtxt", SOUND_TEXT + 'external_input: "unused"')
    assert netrule_command("audit", tmp_path).status == 0
    assert netrule_command("audit", tmp_path, "--fail-on", "note").status == 1
    write(tmp_path / "broken.pbtxt", BROKEN_TEXT)
    assert netrule_command("audit", tmp_path).status == 1


def test_a_report_never_replaces_an_input(tmp_path):
    net = write(tmp_path / "net.pbtxt", SOUND_TEXT)
    assert "output_is_input" in netrule_command("audit", tmp_path, "-o", net).err
    assert net.read_text() == SOUND_TEXT
    assert netrule_command("audit", tmp_path, "-o", tmp_path / "r.sarif").status == 0
    assert '"2.1.0"' in (tmp_path / "r.sarif").read_text()


@pytest.mark.parametrize("name", ["m.pbtxt", "m.textproto", "m.onnxtxt", "m.json"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_onnx_as_text_is_named_for_what_it_is(tmp_path, name):
    write_onnx(tmp_path / name)
    (finding,) = netrule.audit(tmp_path).findings()
    assert (finding.check, "ONNX model as text" in finding.message) == ("foreign_model", True)


def test_noise_named_onnx_is_not_blamed_for_being_no_caffe2(tmp_path):
    write(tmp_path / "m.onnx", b"\xf7\x01\x02" * 9)
    (finding,) = netrule.audit(tmp_path).findings()
    assert finding.message == "this is not an ONNX model, or is damaged"


def test_external_data_that_is_an_lfs_pointer_though_long_enough(tmp_path):
    write_onnx(tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    assert netrule.audit(tmp_path, db=tmp_path / "c.duckdb").passed
    write(tmp_path / "m.data", LFS_POINTER)
    audit = netrule.audit(tmp_path, db=tmp_path / "c.duckdb")
    assert (found(audit), len(audit.models)) == ([("lfs_pointer", "m.data")], 1)


def test_an_init_net_that_fills_only_other_names_leaves_the_weights_missing(tmp_path):
    def checks():
        audit = netrule.audit(tmp_path / "m", db=tmp_path / "c.duckdb")
        return [(f.check, f.path.rpartition("/")[2]) for f in audit.findings()]

    fill = 'op { type: "ConstantFill" output: "other" arg { name: "shape" ints: 1 } }'
    net = write(
        tmp_path / "m/predict_net.pbtxt", 'op { type: "FC" input: ["x", "w", "b"] output: "y" }'
    )
    assert checks() == [("no_weights", net.name)]
    write(tmp_path / "m/init_net.pbtxt", fill)
    assert checks() == [("missing_weight", net.name)] * 2
    user = write(tmp_path / "m/model.pbtxt", 'op { type: "Relu" input: "other" output: "y" }')
    assert checks() == [("no_weights", net.name)]
    user.unlink()
    write(net, SOUND_TEXT)
    assert checks() == []


def test_a_folder_that_cannot_be_listed_is_a_finding(tmp_path, monkeypatch):
    def refuse(path, scandir=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    def audit():
        return netrule.audit(tmp_path / "m", db=tmp_path / "c.duckdb", jobs=1)

    write_onnx(tmp_path / "m/closed/a.onnx")
    write_onnx(tmp_path / "m/b.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        assert found(audit()) == [("unreadable_file", "closed")]
        outcomes = netrule.optimize_all(tmp_path / "m", tmp_path / "out", jobs=1)
        assert [outcome.status for outcome in outcomes] == ["written", "failed"]
    assert (audit().passed, len(audit().models)) == (True, 2)
