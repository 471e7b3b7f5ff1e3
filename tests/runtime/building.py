"""Small Caffe2 nets for the runtime's tests."""

import numpy as np
import pytest

import netrule
from netrule.formats.caffe2.fills import fill_record
from netrule.formats.wire import field
from netrule.graph.to_program import to_program
from netrule.runtime import Runner
from netrule.runtime.onednn.device import Device
from netrule.runtime.onednn.library import Absent, load_library


def _has_onednn():
    try:
        return bool(load_library())
    except Absent:
        return False


needs_onednn = pytest.mark.skipif(not _has_onednn(), reason="oneDNN is absent or turned off")
needs_avx2 = pytest.mark.skipif(
    not (_has_onednn() and Device(1).has_avx2), reason="our own kernels need oneDNN and AVX2"
)
both_backends = pytest.mark.parametrize("backend", ["auto", "numpy"])


def net_bytes(ops, outputs=""):
    text = "".join(ops) + "".join(f'external_output: "{name}"\n' for name in outputs.split())
    return text.encode()


def init_bytes(weights):
    return b"".join(field(2, fill_record(name, value)) for name, value in weights.items()) or None


def program(*ops, outputs="", weights=None, init=None, declared=None):
    """Return a Program. `weights` are arrays by name, and `init` is a list of ops."""
    init_net = net_bytes(init) if init else init_bytes(weights or {})
    return to_program(netrule.load(net_bytes(ops, outputs), init_net, inputs=declared).graph)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def backends(runner):
    return [row.backend for row in runner.plan()]


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, 1e-4, 1e-4, err_msg=name, strict=True)


def outcome(runner, inputs):
    """Return the results, or the text of the error."""
    try:
        return runner.run(inputs)
    except netrule.NetruleError as error:
        return str(error)


def run_on_both(program, inputs, outputs=None):
    """Assert that the backends agree, over two runs, and return the runner that has oneDNN."""
    runner, expected = Runner(program), Runner(program, backend="numpy").run(inputs, outputs)
    for _ in range(2):
        assert_close(runner.run(inputs, outputs), expected)
    return runner
