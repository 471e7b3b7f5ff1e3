"""Converted models, judged by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import netrule


def small_model(*ops, init=(), outputs=("y",), **inputs):
    """Return a Caffe2 model from the texts of its ops and fills, with the shapes of inputs."""
    declared = "".join(f'external_output: "{name}"\n' for name in outputs)
    net, fills = "".join([*ops, declared]).encode(), "".join(init).encode()
    return netrule.load(net, fills or None, inputs=inputs)


def session_of(converted):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    proto = converted.to_proto()
    assert {node.domain for node in proto.graph.node} <= {""}
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def run_session(session, feeds):
    names = [output.name for output in session.get_outputs()]
    values = session.run(names, {port.name: feeds[port.name] for port in session.get_inputs()})
    return dict(zip(names, values, strict=True))


def check_agreement(model, converted, *feeds):
    """Assert that ONNX Runtime gives the Caffe2 model's results for each of `feeds`."""
    onnx.checker.check_model(converted.to_proto(), full_check=True)
    session, runner = session_of(converted), model.compile(backend="numpy")
    for feed in feeds:
        expected, actual = runner.run(feed), run_session(session, feed)
        assert list(actual) == list(expected)
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, 1e-4, 1e-4, err_msg=name, strict=True)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
