"""The ops that run on `onnx.reference`, what may be fed to an ONNX model, and its sample inputs."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import netrule
from netrule.errors import NetruleError
from netrule.graph.tensors import TensorType
from netrule.ops.sample_inputs import sample_inputs
from netrule.runtime.schedule import purity
from runtime.building import normal
from runtime.onnx_text import agreeing_runner, backends, model_of, parsed

X = normal(2, 3, 4)
LOOP = """y, all = Loop<body = b (int64 i, bool c, float[2,3,4] s) =>
    (bool d, float[2,3,4] t, float top) {
        d = Identity(c)  t = Add(s, x)  top = ReduceMax<keepdims=0>(t) }>(n, "", x)"""
IF = """r = Relu(x)  y = If<
    then_branch = a () => (float[2,3,4] p) { p = Softmax(r) },
    else_branch = b () => (float[2,3,4] q) { q = Neg(x) }>(n)"""
MAP = """s = SplitToSequence(x)
    y = SequenceMap<body = b (float[1,3,4] p) => (float[2,3,4] q) { q = Add(p, x) }>(s)"""
SCAN = """y = Scan<num_scan_inputs=1,
    body = b (float[3,4] p) => (float[2,3,4] q) { q = Mul(p, x) }>(x)"""


def run(model, **feeds):
    return netrule.load(model).compile().run(feeds)


@pytest.mark.parametrize(
    ("type", "body", "opset", "weights", "outputs"),
    [
        ("Loop", LOOP, 18, {"n": 3}, "y all"),
        ("If", IF, 11, {"n": True}, "y"),
        ("If", IF, 18, {"n": False}, "y"),
        ("SequenceMap", MAP, 18, {}, "y"),
        ("Scan", SCAN, 18, {}, "y"),
        ("LogSoftmax", "y = LogSoftmax(x)", 11, {}, "y"),
        ("Hardmax", "y = Hardmax<axis=0>(x)", 11, {}, "y"),
        ("Optional", "o = Optional(x) y = OptionalGetElement(o)", 18, {}, "y"),
        ("Unique", 'y, "", i = Unique(x)', 18, {}, "y i"),
        ("Resize", 'y = Resize(x, "", "", k)', 18, {"k": [2, 6, 4]}, "y"),
        ("MaxPool", "y = MaxPool<kernel_shape=[2], dilations=[2]>(x)", 18, {}, "y"),
        ("Relu", "i = Cast<to=6>(x) s = Add(i, i) y = Relu(s)", 18, {}, "y"),
    ],
)
def test_the_plan_names_what_ran_on_the_reference(type, body, opset, weights, outputs):
    runner = agreeing_runner(model_of(body, {"x": X}, weights, opset, outputs), {"x": X})
    assert backends(runner)[type] == "onnx.reference"


FUNCTIONS = """g (float[2,3,4] x) => (float[2,3,4] y) {
    t = local.Outer(x) y = local.Leak<by=0.5>(t) }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer (a) => (b) { b = local.%s(a) }
    <domain: "local", opset_import: ["": 18]>
    Leak <by: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }"""


def test_functions_in_any_order_with_defaults():
    y = run(parsed(FUNCTIONS % "Leak"), x=X)["y"]
    np.testing.assert_allclose(y, np.where(X < 0, X / 8, X))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(NetruleError, match='the function "Outer" calls itself'):
        run(parsed(FUNCTIONS % "Outer"), x=X)


def test_a_subgraph_reads_its_external_data(tmp_path):
    branch = "b () => (float[2] p) <float[2] w = {1, 2}> { p = Neg(w) }"
    model = model_of(f"y = If<then_branch = {branch}, else_branch = {branch}>(c)", {}, {"c": True})
    for attribute in model.graph.node[0].attribute:
        attribute.g.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert run(tmp_path / "m.onnx")["y"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    "body",
    [
        "y = RandomUniformLike(k)",
        "y = Bernoulli(k)",
        "y = Dropout(k, half, yes)",
        "y = Dropout(k, half, fed)",
        """y = If<then_branch = a () => (float[64] p) { p = RandomNormal<shape=[64]>() },
                  else_branch = b () => (float[64] q) { q = RandomNormal<shape=[64]>() }>(yes)""",
    ],
)
def test_random_ops_stay_random_and_can_be_verified(body):
    weights = {"k": np.full(64, 0.5, np.float32), "half": np.float32(0.5), "yes": True}
    feeds = {"fed": np.array(True)}
    runner = netrule.load(model_of(body, feeds, weights)).optimize().compile()
    assert purity(runner.program.ops[-1]) != "pure"
    assert not np.array_equal(runner.run(feeds)["y"], runner.run(feeds)["y"])


def test_plain_ops_fold_on_the_reference():
    weights = {"k": np.float32([1, 2]), "u": np.uint64([5])}
    body = "d = CumSum(k, zero) v = Add(u, u) f = Cast<to=1>(v) s = Add(d, f) y = Mul(x, s)"
    model = model_of(body, {"x": X[..., :2]}, weights | {"zero": 0})
    runner = netrule.load(model).optimize().compile()
    np.testing.assert_allclose(runner.run({"x": X[..., :2]})["y"], X[..., :2] * [11, 13], 1e-6)
    assert [row.type for row in runner.plan()] == ["Mul"]


@pytest.mark.parametrize(
    ("node", "weights", "opset"),
    [
        ("Det(k)", {"k": normal(2, 2)}, 18),
        ('Resize(k, "", s)', {"k": normal(10), "s": np.float32([0.7])}, 18),
        ("Upsample(k, s)", {"k": normal(10), "s": np.float32([1.3])}, 9),
        ("Range(a, b, c)", dict(zip("abc", np.float32([0, 0.3, 0.1]), strict=True)), 18),
        ("Cast<to=8>(k)", {"k": np.float32([1, 0.1])}, 18),
        ("RoiAlign(k, b, i)", {"k": normal(1, 1, 4, 4), "b": abs(normal(1, 4)), "i": [0]}, 11),
        ("MaxPool<kernel_shape=[2], dilations=[2]>(k)", {"k": X}, 18),
    ],
)
def test_subtle_ops_are_not_folded(node, weights, opset):
    model = netrule.load(model_of(f"y = {node}", {}, weights, opset)).optimize(verify=False)
    assert [op.type for op in model.compile().program.ops] == [re.match(r"\w+", node)[0]]


@pytest.mark.parametrize(
    ("body", "weights", "message"),
    [
        ("y = Det(x)", {}, r'op 0 \(Det\): onnx.reference cannot run it: .*square(.|\n)*input "x"'),
        ("y = Gather(x, k)", {"k": 2}, "the index 2 is out of range for a size of 2"),
        ("t = Add(x, k) y = Relu(t)", {"k": normal(5)}, r"op 0 \(Add\): the shapes .* broadcast"),
        ("y = Expand(x, k)", {"k": [2**40, 1, 1, 1]}, "the limit is 4,294,967,296 elements"),
        ('y = Add("", x)', {}, r"op 0 \(Add\)"),
        ("y = NoSuchOp(x)", {}, r"op 0 \(NoSuchOp\): onnx.reference cannot run it"),
        ("y = local.Mine(x)", {}, "there is no kernel for Mine"),
    ],
)
def test_failures_name_the_op_and_the_cause(body, weights, message):
    with pytest.raises(NetruleError, match=message):
        run(model_of(body, {"x": X}, weights), x=X)


PAIR = parsed(
    "g (float[N, 3] a, int64[N] b) => (float[N, 3] y, int64[N] z) {y = Relu(a) z = Neg(b)}"
)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (normal(2, 4), [1, 2], r'"a" must be float32\[N, 3\], and is float32\[2, 4\]'),
        (normal(3), [1, 2], r'"a" must be float32\[N, 3\], and is float32\[3\]'),
        (normal(2, 3), [1], '"b" has "N" = 1, which is 2 in "a"'),
        (normal(2, 3), [1.5, 2], '"b" must be int64, which cannot hold'),
        (normal(2, 3), ["1", "2"], '"b" must hold int64'),
    ],
)
def test_declared_types_are_binding(a, b, message):
    with pytest.raises(NetruleError, match=message):
        run(PAIR, a=a, b=b)


@pytest.mark.parametrize(
    ("type", "given", "dtype", "expected"),
    [
        ("bfloat16", [1.0, 257.0], "bfloat16", [1, 256]),
        ("float8e5m2", [1.0, 0.5], "float8_e5m2", [1, 0.5]),
        ("int4", [-8, 7], "int4", [-8, 7]),
        ("string", [b"\xc3\xa9", b"b"], "object", ["é", "b"]),
    ],
)
def test_other_element_types_pass_through(type, given, dtype, expected):
    model = parsed(f"g ({type}[2] x) => ({type}[2] y) {{ y = Transpose(x) }}", 21)
    y = run(model, x=given)["y"]
    assert (y.dtype.name, y.tolist()) == (dtype, expected)
    assert sample_inputs(netrule.load(model).compile().program)["x"].dtype.name == dtype


def test_an_empty_optional_is_none():
    type = "optional(float[2])"
    model = parsed(
        f"g ({type} x) => ({type} y, bool z) {{y = Identity(x) z = OptionalHasElement(y)}}"
    )
    assert run(model, x=None) == {"y": None, "z": False}


TOKENS = parsed("""g (int64[B, T] ids, int64[B, T] attention_mask, float[T, B, 1] x, int64[1] to)
    => (float[?] y) <float[5, 1] table = {1, 2, 3, 4, 5}, int64[1] to = {-1}> {
    e = Gather(table, ids)  m = Cast<to=1>(attention_mask)
    s = Einsum<equation="btc,bt,tbc->bt">(e, m, x)
    y = Reshape(s, to) }""")


def test_sample_inputs_suit_symbols_tokens_masks_and_defaults():
    runner = netrule.load(TOKENS).compile()
    for seed in range(5):
        feeds = sample_inputs(runner.program, seed)
        ids, mask, x = feeds.pop("ids"), feeds.pop("attention_mask"), feeds.pop("x")
        assert feeds == {}
        assert ids.shape == mask.shape == x.shape[1::-1]
        assert set(ids.flat) <= set(range(5)) and len(set(ids.flat)) > 1
        assert set(mask.flat) <= {0, 1} and mask[:, 0].all()
        assert runner.run({"ids": ids, "attention_mask": mask, "x": x})["y"].shape == (ids.size,)
        assert runner.notes == []


def test_given_inputs_settle_the_symbols_of_the_others():
    program = netrule.load(TOKENS).compile().program
    given = {program.inputs["x"]: TensorType("float32", (7, 4, 1))}
    assert sample_inputs(program, 0, given)["ids"].shape == (4, 7)


def test_the_reference_is_imported_only_when_needed(tmp_path):
    onnx.save(PAIR, tmp_path / "m.onnx")
    script = """import sys, netrule
netrule.load(sys.argv[1]).compile().run({"a": [[1, 2, 3]], "b": [1]})
assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True)
