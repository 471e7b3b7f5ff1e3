"""The checks on real nets: nothing false, and each fusion is one that `optimize` makes."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import netrule
from netrule.graph.tensors import TensorType
from support.findings import findings
from support.goldens import golden
from support.shared import SHARED, needs_shared

pytestmark = needs_shared
CORPUS = SHARED / "corpus"


@pytest.fixture(scope="module")
def models():
    return netrule.load_all(CORPUS)[0]


@pytest.fixture(scope="module")
def found(models):
    return findings(models)


def folders(found, test):
    return {Path(finding.place.path).parent.name for finding in found if test(finding)}


def test_only_hand_written_importer_cases_have_errors(found):
    assert folders(found, lambda f: f.severity == "error") == {"glow-importer-cases"}


def test_the_one_misspelt_argument(found):
    (finding,) = (f for f in found if f.id == "misspelt_argument")
    assert "faster_rcnn_r50_c4" in finding.place.path
    assert '"nms_thres"' in finding.message


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("gpu_placement", {"char_lstm", "resnet_cifar10", "ssd_training", "yolo_v3"}),
        ("training_op", {"lenet_training", "transistor_adjoint"}),
        ("unsafe_op", {"lenet_training", "transistor_adjoint"}),
    ],
)
def test_known_quirks(found, check, expected):
    assert folders(found, lambda f: f.id == check) == expected


def test_published_weights_are_sound(models):
    found = findings(models, "audit_weights")
    assert folders(found, lambda f: f.severity != "note") == {"glow-importer-cases"}


def check_fusions(model, found):
    """Each rule alone removes every op that it is said to fuse."""
    told = [re.match(r"op (\d+) .* by (\w+)$", f.message).groups() for f in found]
    for rule, count in Counter(rule for _, rule in told).items():
        result = model.optimize(rule, verify=False)
        assert result.report.applied[rule] >= count
        assert not [f for f in findings([result]) if f.message.endswith(f" by {rule}")]


def test_fusions_of_the_corpus_are_made(models, found):
    fusions = [f for f in found if f.id == "missed_fusion"]
    assert len(fusions) > 20
    for model in models:
        check_fusions(model, [f for f in fusions if f.place.path == model.graph.path])


def test_fusions_of_a_golden_net_are_made():
    model = netrule.load(golden("resnet18_from_mxnet").folder)
    found = findings([model])
    assert [f for f in found if f.severity == "error"] == []
    fusions = [f for f in found if f.id == "missed_fusion"]
    assert fusions
    check_fusions(model, fusions)


def test_dead_ops_are_those_that_optimize_removes(models, found):
    dead = Counter(f.place.path for f in found if f.id == "dead_op")
    assert dead
    for model in (model for model in models if model.graph.path in dead):
        applied = model.optimize("remove_dead_op", verify=False).report.applied
        assert applied["remove_dead_op"] == dead[model.graph.path]


def test_no_op_case_that_caffe2_ran_has_a_fault():
    models = []
    for path in sorted((SHARED / "goldens" / "ops").glob("*.npz")):
        with np.load(path) as file:
            for case in sorted({key.split("/")[0] for key in file})[:3]:
                fed = {k.split("/in/")[1]: file[k] for k in file if k.startswith(f"{case}/in/")}
                types = {
                    name: TensorType(v.dtype.name, v.shape) if v.dtype.kind in "biuf" else None
                    for name, v in fed.items()
                }
                models.append(netrule.load(file[f"{case}/net"].tobytes(), inputs=types))
    doubts = ("misspelt_argument", "unknown_op")
    assert [f for f in findings(models) if f.severity == "error" or f.id in doubts] == []


def test_the_onednn_target_is_the_plan_of_a_run():
    net = golden("style_transfer")
    runner = (model := netrule.load(net.folder)).compile()
    runner.run(net.inputs)
    off = [f"op {row.position} ({row.type})" for row in runner.plan() if row.backend != "onednn"]
    if len(off) == len(runner.plan()):
        pytest.skip("oneDNN is absent")
    assert [f.message.split(" does not")[0] for f in findings([model], "target_onednn")] == off


@pytest.mark.parametrize("name", ["lenet_onnx", "style_transfer"])
def test_the_onnx_target_is_what_convert_refuses(name):
    model = netrule.load(CORPUS / name)
    try:
        model.convert(verify=False)
        refused = []
    except netrule.NetruleError as problem:
        refused = [
            d.message.split(":")[0] for d in problem.diagnostics if d.id == "unconvertible_op"
        ]
    assert [f.message.split(" does not")[0] for f in findings([model], "target_onnx")] == refused
