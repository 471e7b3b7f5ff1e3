"""ONNX's own node test cases, run through netrule."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import netrule

_READERS = {
    onnx.TensorProto: numpy_helper.to_array,
    onnx.SequenceProto: numpy_helper.to_list,
    onnx.OptionalProto: numpy_helper.to_optional,
}


def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def reference_passes(case):
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(case.model)
            _check(case, lambda feeds: evaluator.run(None, feeds))
    except Exception:
        return False
    return True


def run_case(case, optimize=False):
    """Raise unless netrule passes the case. Return whether any op ran on `onnx.reference`."""
    model = netrule.load(case.model)
    runner = (model.optimize(verify=False) if optimize else model).compile()
    names = [output.name for output in case.model.graph.output]
    _check(case, lambda feeds: [*map(runner.run(feeds).get, names)])
    return any(row.backend == "onnx.reference" for row in runner.plan())


def _check(case, run):
    names = [info.name for info in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        results = run(dict(zip(names, map(_value, inputs), strict=False)))
        for actual, expected in zip(results, map(_value, outputs), strict=True):
            _compare(actual, expected, case)


def _value(stored):
    if type(stored) in _READERS:
        return _READERS[type(stored)](stored)
    return np.asarray(stored) if isinstance(stored, np.generic) else stored


def _compare(actual, expected, case):
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for pair in zip(actual or (), expected or (), strict=True):
            _compare(*pair, case)
        return
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OSU":
        assert actual.tolist() == expected.tolist()
        return
    assert actual.dtype == expected.dtype
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, case.atol)
