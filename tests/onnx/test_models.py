"""Pack `default` on whole ONNX models. Their nodes are at most OnnxSlim's and onnxscript's."""

import numpy as np
import onnx
import pytest

import netrule
from support.onnx_models import light_model, run_in_onnx_runtime


@pytest.mark.parametrize(
    ("name", "nodes"),
    [("light_squeezenet", 65), ("light_shufflenet", 154), ("light_densenet121", 367)],
)
def test_a_light_model_shrinks_and_keeps_its_results(name, nodes):
    original = light_model(name)
    model = netrule.load(original)
    rewritten = model.optimize().to_proto()
    onnx.checker.check_model(rewritten, full_check=True)
    assert len(rewritten.graph.node) == nodes
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    feeds = dict.fromkeys(model.inputs, image)
    (before,), (after,) = (run_in_onnx_runtime(each, feeds) for each in (original, rewritten))
    assert before.std() > 0
    np.testing.assert_allclose(after, before, 1e-4, 2e-5 * np.abs(before).max())


def test_a_grouped_conv_transpose_without_a_kernel_shape_runs_as_in_onnx_runtime():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2, 4, 3, 3] x, float[4, 3, 2, 2] w, float[6] b) => (float[2, 6, 4, 4] y)
        { y = ConvTranspose<group=2>(x, w, b) }""")
    shapes, random = {"x": (2, 4, 3, 3), "w": (4, 3, 2, 2), "b": (6,)}, np.random.default_rng(0)
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    (expected,) = run_in_onnx_runtime(model, feeds)
    np.testing.assert_allclose(netrule.load(model).compile().run(feeds)["y"], expected, 1e-5, 1e-5)
