"""Wrong rules that a careless comparison would let through."""

import numpy as np
import pytest

import netrule
from build_example import tiny_resnet

WRONG_EPSILON = """
rewrite wrong:
  match conv: t = Conv(x, const w), y = BatchNorm(t, const scale, const bias, const mean, const var)
  let   k = scale / sqrt(var + 0.0001)
  into  y = Conv(x, w * along(k, w, axis=0), bias - mean * k, **conv)
"""


def rules(tmp_path, text):
    (tmp_path / "wrong.rules").write_text(text)
    return [tmp_path / "wrong.rules"]


def dropping(tmp_path, kind):
    return rules(tmp_path, f"rewrite wrong:\n  match y = {kind}(x)\n  into y = x")


def chain(shape, *ops):
    net = netrule.NetBuilder()
    x = net.input("x", shape)
    for index, (type, args) in enumerate([*ops, ("Negative", {})]):
        x = net.op(type, x, f"v{index}", **args)
    net.output(x)
    return net.build()


def test_a_slightly_wrong_epsilon_is_caught(tmp_path):
    with pytest.raises(netrule.NetruleError, match=r'wrong changes .* "conv1_bn"'):
        tiny_resnet().optimize(rules(tmp_path, WRONG_EPSILON))


@pytest.mark.parametrize(
    ("shape", "op"), [((1, 1), ("Relu", {})), ((1, 32), ("Clip", {"min": -6.0, "max": 6.0}))]
)
def test_seeded_inputs_take_both_signs_and_large_values(tmp_path, shape, op):
    with pytest.raises(netrule.NetruleError, match="wrong changes"):
        chain(shape, op).optimize(dropping(tmp_path, op[0]))


def test_values_that_are_all_nan_get_a_run_on_positive_inputs(tmp_path):
    model = chain((1, 32), ("Log", {}), ("ReduceBackSum", {}), ("Tanh", {}))
    with pytest.raises(netrule.NetruleError, match="wrong changes"):
        model.optimize(dropping(tmp_path, "Tanh"))


def test_values_with_nothing_to_compare_are_not_called_verified(tmp_path):
    model = chain((None, 4), ("Relu", {}))
    result = model.optimize(dropping(tmp_path, "Relu"), inputs={"x": np.zeros((0, 4), "f")})
    assert result.report.verification == "partly"
    assert '"v0"' in result.report.notes[0].message
