"""The types of the weights that rules make, and long chains that must take one round."""

import numpy as np
import onnx
import pytest

import netrule
from support.onnx_models import run_in_onnx_runtime


def rule(tmp_path, into):
    (tmp_path / "r.rules").write_text(f"rewrite r:\n  match y = Negative(x)\n  into {into}")
    return tmp_path / "r.rules"


def negation(type):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return netrule.load(
        onnx.parser.parse_model(f"{header} g ({type}[3] x) => ({type}[3] y) {{ y = Neg(x) }}")
    )


@pytest.mark.parametrize(
    "into", ["y = Mul(x, -1)", "t = Mul(x, 2.0), u = Sub(0, t), y = Add(u, x)"]
)
@pytest.mark.parametrize("type, dtype", [("float", "f4"), ("double", "f8"), ("int32", "i4")])
def test_a_number_takes_the_type_beside_it(tmp_path, into, type, dtype):
    result = negation(type).optimize(rule(tmp_path, into)).to_proto()
    onnx.checker.check_model(result, full_check=True)
    (y,) = run_in_onnx_runtime(result, {"x": np.array([1, -2, 3], dtype)})
    np.testing.assert_array_equal(y, np.array([-1, 2, -3], dtype), strict=True)


def test_a_number_keeps_its_digits_beside_a_double(tmp_path):
    result = negation("double").optimize(rule(tmp_path, "y = Mul(x, 0.1)"), verify=False)
    assert run_in_onnx_runtime(result.to_proto(), {"x": np.ones(3)})[0].tolist() == [0.1] * 3


def test_a_number_beside_an_untyped_caffe2_input_is_a_float(tmp_path):
    model = netrule.load(b'op { type: "Negative" input: "x" output: "y" }')
    result = model.optimize(rule(tmp_path, "y = Mul(x, -1)"), verify=False)
    assert result.sql("SELECT dtype FROM tensors").fetchall() == [("float32",)]


def test_a_number_that_the_type_cannot_hold_is_an_error(tmp_path):
    with pytest.raises(netrule.NetruleError, match=r"number 0\.5 as int32"):
        negation("int32").optimize(rule(tmp_path, "y = Mul(x, 0.5)"), verify=False)


def test_a_long_chain_of_constants_folds_in_one_round():
    net = netrule.NetBuilder()
    total = one = net.weight("one", np.ones(3))
    for index in range(500):
        total = net.op("Add", [total, one], f"total{index}")
    net.output(net.op("Mul", [net.input("x", (1, 3)), total], "y"))
    result = net.build().optimize("fold_constants")
    assert (result.report.rounds, result.report.ops_after) == (1, 1)
    assert result.compile("numpy").run({"x": np.ones((1, 3), "f4")})["y"].tolist() == [[501] * 3]


def test_a_long_branch_that_repeats_another_goes_in_one_round():
    net = netrule.NetBuilder()
    x = left = right = net.input("x", (1, 3))
    for index in range(250):
        left = net.op("Tanh", net.op("Add", [left, x], f"a{index}"), f"left{index}")
        right = net.op("Tanh", net.op("Add", [x, right], f"b{index}"), f"right{index}")
    net.output(net.op("Mul", [left, right], "y"))
    report = net.build().optimize("merge_duplicate_ops").report
    assert (report.rounds, report.ops_after) == (1, 501)
