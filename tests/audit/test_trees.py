"""`optimize` and `convert` on a tree of models."""

import os

import pytest

import netrule
from support.command_line import netrule_command
from support.repositories import LFS_POINTER, SOUND_TEXT, write, write_caffe2, write_onnx


@pytest.fixture
def tree(tmp_path):
    write_onnx(tmp_path / "in/a.onnx", ["Identity", "Relu"])
    write_caffe2(tmp_path / "in/alone")
    write_caffe2(tmp_path / "in/two", "c_")
    write_caffe2(tmp_path / "in/two", "d_", weight=2)
    write(tmp_path / "in/README.md", "models")
    return tmp_path / "in"


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def test_optimize_mirrors_the_tree(tree, tmp_path):
    outcomes = netrule.optimize_all(tree, tmp_path / "out", jobs=2)
    places = [os.path.relpath(outcome.destination, tmp_path / "out") for outcome in outcomes]
    assert places == ["a.onnx", "alone", "two/c_predict_net", "two/d_predict_net"]
    for outcome in outcomes:
        assert (outcome.ops_before, outcome.ops_after, outcome.verification) == (3, 2, "values")
        assert sum(netrule.load(outcome.destination).info().op_counts.values()) == 2


def test_convert_mirrors_the_tree(tree, tmp_path):
    result = netrule_command("convert", tree, "-o", tmp_path / "out", "-j", 1)
    written = sorted(str(p.relative_to(tmp_path / "out")) for p in tmp_path.glob("out/**/*.onnx"))
    assert written == ["alone/predict_net.onnx", "two/c_predict_net.onnx", "two/d_predict_net.onnx"]
    assert (result.status, "ONNX already" in result.out) == (0, True)


def test_resumes_and_does_again_what_changed(tree):
    def run(**options):
        return statuses(netrule.optimize_all(tree, tree / "out", jobs=1, **options))

    assert run() == ["written"] * 4
    with (tree / "out/.netrule-journal").open("a") as journal:
        journal.write('{"to": "cut sh')
    assert run() == ["kept"] * 4
    write_onnx(tree / "a.onnx", ["Tanh"])
    (tree / "out/alone/init_net.pb").unlink()
    assert run() == ["written", "written", "kept", "kept"]
    assert run() == ["kept"] * 4
    assert run(skip=["remove_copy"]) == ["written"] * 4


def test_a_failure_is_a_row_and_the_rest_go_on(tree, tmp_path):
    write(tree / "alone/init_net.pb", LFS_POINTER)
    result = netrule_command("optimize", tree, "-o", tmp_path / "out", "-j", 1)
    (failure,) = (line for line in result.out.splitlines() if "failed" in line)
    assert (result.status, "alone/predict_net.pb" in failure) == (2, True)
    assert "lfs_pointer" in failure
    assert "3 written" in result.err


@pytest.mark.parametrize("out", [".", "..", "two"])
def test_never_writes_among_its_inputs(tree, out):
    with pytest.raises(netrule.NetruleError, match="output_is_input"):
        netrule.optimize_all(tree, tree / out)


def test_one_models_folder_is_no_tree(tree):
    for _ in range(2):
        result = netrule_command("optimize", tree / "alone", "-o", tree / "alone/out")
        assert "3 ops before, 2 after" in result.err


@pytest.mark.parametrize("work", [netrule.optimize_all, netrule.convert_all])
def test_no_two_results_share_a_place(tmp_path, work):
    tree = tmp_path / "in"
    for name in ("x.onnx", "x.bin", "x.bin.onnx"):
        write_onnx(tree / name, format="protobuf")
    for name in ("m.pbtxt", "m.pbtxt.pbtxt", "m.prototxt"):
        write(tree / name, f'name: "{name}" {SOUND_TEXT}')
    for status in ("written", "kept"):
        outcomes = work(tree, tmp_path / "out", verify=False, jobs=1)
        made = [outcome for outcome in outcomes if outcome.status != "skipped"]
        assert statuses(made) == [status] * len({outcome.destination for outcome in made})


def test_a_link_never_leads_a_result_onto_another_input(tmp_path):
    write_onnx(tmp_path / "in/a/m.onnx", ["Tanh"])
    other = write_onnx(tmp_path / "in/b/m.onnx")
    before = other.read_bytes()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").symlink_to(other.parent)
    outcomes = netrule.optimize_all(tmp_path / "in", tmp_path / "out", jobs=1)
    assert (statuses(outcomes), other.read_bytes()) == (["failed", "written"], before)
