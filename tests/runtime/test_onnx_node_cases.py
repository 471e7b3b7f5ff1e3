"""ONNX's own node cases. `tools/run_onnx_node_cases.py` runs every one after `optimize` too."""

import zlib

import pytest

from support.node_cases import load_cases, reference_passes, run_case


@pytest.fixture(scope="module")
def cases():
    return [case for case in load_cases() if reference_passes(case)]


def outcomes(cases, optimize):
    on_reference, failures = {}, {}
    for case in cases:
        try:
            on_reference[case.name] = run_case(case, optimize)
        except Exception as problem:
            failures[case.name] = repr(problem)[:300]
    assert failures == {}
    return on_reference


def test_every_case_that_the_reference_passes(cases):
    on_reference = outcomes(cases, optimize=False)
    assert len(on_reference) > 1000
    own = ("test_add", "test_conv_with_autopad_same", "test_slice_neg_steps", "test_gemm_alpha")
    assert not any(on_reference[name] for name in own)
    assert all(on_reference[name] for name in ("test_if", "test_add_uint64", "test_det_2d"))


def test_a_fixed_sample_after_optimize(cases):
    sample = [case for case in cases if zlib.crc32(case.name.encode()) % 25 == 0]
    assert len(outcomes(sample, optimize=True)) > 40
