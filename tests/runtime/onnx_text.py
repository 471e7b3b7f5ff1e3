"""Small ONNX models from ONNX's text syntax, judged by ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import netrule
from support.onnx_models import run_in_onnx_runtime


def parsed(graph, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header}\n{graph}")


def model_of(body, feeds, weights=None, opset=18, outputs="y"):
    """Return a model of some nodes, whose inputs have the types of `feeds`."""
    model = parsed(f"g () => () {{ {body} }}", opset)
    for name, value in feeds.items():
        type = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, type, value.shape))
    for name, value in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def agreeing_runner(model, feeds, backend="auto"):
    """Run a model, check its results against ONNX Runtime's, and return the runner."""
    runner = netrule.load(model).compile(backend=backend)
    results = runner.run(feeds)
    for info, expected in zip(model.graph.output, run_in_onnx_runtime(model, feeds), strict=True):
        actual = results[info.name]
        if isinstance(expected, list):
            assert [part.tolist() for part in actual] == [part.tolist() for part in expected]
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
    return runner


def backends(runner):
    return {row.type: row.backend for row in runner.plan()}
