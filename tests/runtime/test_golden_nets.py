"""Whole networks give real Caffe2's answers, on both backends, before and after `optimize`."""

import pytest

import netrule
from runtime.building import needs_onednn
from support.goldens import GOLDEN_NAMES, golden
from support.shared import needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("name", GOLDEN_NAMES or ["resnet50"])
def test_golden_net(name):
    case = golden(name)
    original = netrule.load(case.folder)
    undeclared = not case.expected.keys() <= set(original.outputs)
    kept = netrule.load(case.folder, outputs=list(case.expected)) if undeclared else original
    for model in (original, kept.optimize(verify=False)):
        for backend in ("auto", "numpy"):
            runner = model.compile(backend=backend)
            # The second run reuses the plan and its buffers.
            for _ in range(2 if backend == "auto" else 1):
                case.check(runner.run(case.inputs, list(case.expected)))


@needs_onednn
def test_resnet50_runs_wholly_on_onednn_with_its_norms_sums_and_relus_fused():
    case = golden("resnet50")
    runner = netrule.load(case.folder).compile()
    runner.run(case.inputs)
    plan = runner.plan()
    assert [row.position for row in plan] == list(range(175))
    assert {row.backend for row in plan} == {"onednn"}
    unfused = {row.type for row in plan if row.fused_into is None}
    assert unfused == {"Conv", "MaxPool", "AveragePool", "FC", "Softmax"}
