"""Rule files of a user's own: declared ops, wrong rules and loops."""

import subprocess
import sys

import pytest

from netrule import NetruleError
from rules.nets import listing, net, rows, rule_file, types

SWISH = """signature y = OwnSwish(x, beta=1.0): pure, keeps_shape, in_place(x, y)

rewrite fuse_swish:
  match scale: t = Scale(x), gate = Sigmoid(t), y = Mul(x, gate)
  into  y = OwnSwish(x, beta=scale.scale)

rewrite expand_swish:
  match swish: y = OwnSwish(x)
  where swish.beta == 1
  into  gate = Sigmoid(x), y = Mul(x, gate)
"""

WRONG_EPSILON = """rewrite drop_copy:
  match y = Copy(x)
  into  y = x

rewrite fold_carelessly:
  match conv: t = Conv(x, const w), y = BatchNorm(t, const s, const b, const mean, const var)
  let   k = s / sqrt(var)
  into  y = Conv(x, w * along(k, w, axis=0), b - mean * k, **conv)
"""


class TestDeclaredOp:
    def test_is_built(self, tmp_path):
        model = net("t = Scale(x, scale=2.0); gate = Sigmoid(t); y = Mul(gate, x)")
        result = model.optimize(rule_file(tmp_path, SWISH), verify=False)
        assert listing(result) == "y = OwnSwish(x)"
        assert rows(result, "SELECT name, f FROM args") == [("beta", 2.0)]

    def test_is_matched_with_its_defaults(self, tmp_path):
        model = net("t = OwnSwish(x); y = OwnSwish(t, beta=2.0)")
        result = model.optimize(rule_file(tmp_path, SWISH), verify=False)
        assert types(result) == "Sigmoid Mul OwnSwish"

    def test_is_known_to_the_built_in_packs(self, tmp_path):
        model = net("t = Relu(x); dead = OwnSwish(x, beta=3.0); y = OwnSwish(t, beta=2.0)")
        assert listing(model.optimize(verify=False)) == listing(model)
        result = model.optimize([rule_file(tmp_path, SWISH), "default"], verify=False)
        assert listing(result) == "y = Relu(x); y = OwnSwish(y)"


class TestWrongRule:
    # The softmax saturates, so the net's output alone would hide the wrong epsilon.
    MODEL = net(
        """c = Copy(x); t = Conv(c, w, kernel=1)
        normal = SpatialBN(t, s, b, m, v, is_test=1, epsilon=0.01)
        large = Scale(normal, scale=1e6); y = Softmax(large)"""
    )

    def test_is_named_with_the_first_blob_that_differs(self, tmp_path):
        with pytest.raises(NetruleError) as caught:
            self.MODEL.optimize(rule_file(tmp_path, WRONG_EPSILON))
        (diagnostic,) = caught.value.diagnostics
        assert (diagnostic.id, diagnostic.place.line) == ("wrong_result", 5)
        assert diagnostic.message.startswith("fold_carelessly changes the results")
        assert '"normal"' in diagnostic.message

    def test_nothing_is_written(self, tmp_path):
        self.MODEL.save(tmp_path / "in")
        command = [sys.executable, "-m", "netrule", "optimize", tmp_path / "in"]
        options = ["-o", tmp_path / "out", "--rules", rule_file(tmp_path, WRONG_EPSILON)]
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        assert done.returncode != 0
        assert "fold_carelessly" in done.stderr
        assert not (tmp_path / "out").exists()


def test_two_rules_that_undo_each_other_are_both_named(tmp_path):
    rules = """rewrite drop_copy:
  match y = Copy(x)
  into  y = x

rewrite sum_to_add:
  match y = Sum(a, b)
  into  y = Add(a, b)

rewrite add_to_sum:
  match y = Add(a, b, broadcast=false)
  into  y = Sum(a, b)
"""
    with pytest.raises(NetruleError) as caught:
        net("t = Copy(x); y = Sum(t, full)").optimize(rule_file(tmp_path, rules))
    (diagnostic,) = caught.value.diagnostics
    assert diagnostic.id == "rule_loop"
    assert set(diagnostic.message.split(": ")[-1].split(", ")) == {"sum_to_add", "add_to_sum"}
