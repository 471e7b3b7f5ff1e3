"""A free size may be 0 at run time, which a Reshape takes for "copy the old size"."""

import itertools

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import netrule
from support.onnx_models import run_in_onnx_runtime

SIZES = "a = Shape<end=1>(z) b = Shape<start=1, end=2>(z) rest = Constant<value_ints=[-1]>()"
FOUR = "four = Constant<value_ints=[4]>()"


def answer(model, feeds):
    try:
        return [(v.shape, v.tolist()) for v in run_in_onnx_runtime(model, feeds)]
    except Fail, InvalidArgument, RuntimeException:
        return None


@pytest.mark.parametrize(
    "old, target",
    [
        ("2, 3, 4", "a, rest"),
        ("n, s, 4", "b, a, four"),
        ("n, s, 4", "b, rest"),
        ("n, s, 4", "a, rest, four"),
        ("n, 4, s", "rest, b, four"),
        ("s, n, 4", "a, four, b"),
        ("n, 8", "rest, b, four"),
    ],
)
def test_optimizing_keeps_every_answer_that_the_original_gives(old, target):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{old}] x, float[n, s] z) '
        f"=> (int64[?] sizes, float[?, ?] y) {{ {SIZES} {FOUR} c = Concat<axis=0>({target}) "
        "t = Reshape(x, c) sizes = Shape(t) u = Relu(t) y = Flatten(u) }"
    )
    optimized, compared = netrule.load(model).optimize(verify=False).to_proto(), 0
    for n, s in itertools.product(range(3), repeat=2):
        shape = [
            {"n": n, "s": s}.get(size) if size.isalpha() else int(size) for size in old.split(", ")
        ]
        feeds = {"x": np.ones(shape, np.float32), "z": np.ones((n, s), np.float32)}
        if (expected := answer(model, feeds)) is not None:
            assert answer(optimized, feeds) == expected, (n, s)
            compared += 0 in (n, s)
    assert compared
