"""Pack `default` keeps the results of random ONNX graphs, without the help of verification."""

import numpy as np
import onnx
import pytest

import netrule
from netrule.ops.summary import blob_types
from support.onnx_models import run_in_onnx_runtime
from support.random_graphs import draw_graph


@pytest.mark.parametrize("seed", range(50))
def test_default_keeps_results_and_reaches_a_fixed_point(seed):
    original, feeds = draw_graph(seed)
    rewritten = netrule.load(original).optimize(verify=False).to_proto()
    onnx.checker.check_model(rewritten, full_check=True)
    assert rewritten.graph.output == original.graph.output
    assert rewritten.opset_import == original.opset_import
    assert len(rewritten.graph.node) <= len(original.graph.node)
    for feed in feeds:
        results = (run_in_onnx_runtime(model, feed) for model in (original, rewritten))
        for before, after in zip(*results, strict=True):
            scale = 2e-5 * max(1, np.abs(before).max())
            np.testing.assert_allclose(after, before, 1e-4, scale, strict=True)
    assert netrule.load(rewritten).optimize(verify=False).report.applied == {}


@pytest.mark.parametrize("seed", range(1000, 1010))
def test_verification_accepts_the_built_in_rules(seed):
    original, _ = draw_graph(seed)
    assert netrule.load(original).optimize().report.verification == "values"


@pytest.mark.parametrize("seed", range(2000, 2060))
def test_inferred_sizes_hold_in_every_run(seed):
    model, feeds = draw_graph(seed)
    graph = netrule.load(model).graph
    types = {
        graph.blob_name(b): t for b, t in enumerate(blob_types(graph)) if not graph.blobs.net[b]
    }
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    for feed in feeds:
        symbols = {}
        for name, value in zip(names, run_in_onnx_runtime(model, feed), strict=True):
            type = types[name]
            assert type.dtype == value.dtype.name
            claims = [*zip(type.shape, value.shape, strict=True)]
            claims += zip(getattr(type, "sizes", ()), value.ravel().tolist(), strict=False)
            for claimed, size in claims:
                known = symbols.setdefault(claimed, size) if isinstance(claimed, str) else claimed
                assert known in (size, None), name
