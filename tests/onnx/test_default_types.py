"""What the rules of pack `default` may take for known in an ONNX model."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import netrule
from netrule.formats.source import Source
from netrule.inspection.twins import twins
from support.onnx_files import checked, load, parse, run, seeded, types


def parsed(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')


def dims(model, name="y"):
    return netrule.load(model).sql(f"SELECT dims FROM blobs WHERE name = '{name}'").fetchall()[0][0]


def test_stated_types_of_results_are_not_trusted():
    model = parsed("(float[N, 3] x) => (float[1, 3] y) <float[1, 3] t> { t = Relu(x) y = Abs(t) }")
    assert dims(model, "t") == dims(model) == ["N", "3"]


@pytest.mark.parametrize("word", ["None", "?", "-1", "3", "a*b"])
def test_words_for_an_unknown_size_are_no_symbols(word):
    model = parsed("(float[A, B] x) => (float[] y) { y = Relu(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = word
    assert len({word, *dims(model)}) == 3


def test_an_initializer_that_is_an_input_has_no_known_value():
    text = "(float[6] x{}) => (float[] y) <int64[2] s = {{2, 3}}> {{ y = Reshape(x, s) }}"
    assert dims(parsed(text.format(""))) == ["2", "3"]
    assert all(size.startswith("?") for size in dims(parsed(text.format(", int64[2] s"))))


def test_sizes_pass_through_shape_arithmetic_at_opset_11():
    text = """(float[N, S, 6] x) => (float[] y) <int64 zero = {0}, int64[2] rest = {-1, 2}> {
        s = Shape(x)  n = Gather(s, zero)  list = Unsqueeze<axes=[0]>(n)
        wanted = Concat<axis=0>(list, rest)  y = Reshape(x, wanted) }"""
    assert dims(parsed(text, 11)) == ["N", "3*S", "2"]


def test_broadcasting_two_symbols_gives_neither():
    model = parsed("(float[N] a, float[M] b) => (float[] y) { t = Add(a, b) y = Mul(t, a) }")
    assert dims(model) == dims(model, "t")
    assert dims(model)[0] not in ("N", "M")


def test_a_branch_gives_only_what_both_sides_agree_on():
    text = """(float[N, 3] x, bool c) => (float[] y) { y = If<
        then_branch = a () => (float[1, 3] p) { p = Relu(x) },
        else_branch = b () => (float[1, 3] q) { q = Concat<axis=1>(x, x) }>(c) }"""
    assert dims(parsed(text), "q") == ["N", "6"]
    batch, width = dims(parsed(text))
    assert (batch, width[0]) == ("N", "?")


def test_a_window_that_starts_in_the_padding_leaves_the_size_open():
    text = """(float[1, 1, 2] x) => (float[] y) {
        y = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x) }"""
    assert dims(parsed(text))[2] != "2"


def test_weights_that_start_differently_are_not_read_to_find_twins(tmp_path, monkeypatch):
    first, second = np.random.default_rng(0).standard_normal((2, 300_000), np.float32)
    late = np.append(first[:-1], np.float32(0))

    def found(*values):
        model = parsed("(float[1] x) => (float[] y) { y = Concat <axis = 0> (x, w0, w1, w2) }")
        model.graph.initializer.extend(
            numpy_helper.from_array(value, f"w{index}") for index, value in enumerate(values)
        )
        onnx.save(model, tmp_path / "model.onnx")
        graph = netrule.load(tmp_path / "model.onnx").graph
        lengths.clear()
        return dict(zip(*(map(graph.blob_name, ids) for ids in twins(graph).values()), strict=True))

    lengths, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda s, at, n: lengths.append(n) or read(s, at, n))
    assert found(first, second, first[1:]) == {}
    assert 0 < sum(lengths) < 1000
    assert found(first, late, first) == {"w2": "w0"}


def test_attention_never_takes_a_symbol_for_zero():
    text = """(float[1, 2, 3, 4] q, float[1, 2, P, 4] past, float[1, 3, H] x) => (float[] y) {
        y, keys, values, scores = Attention(q, q, q, , past, past)
        z = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x) }"""
    assert dims(parsed(text, 23)) == ["1", "2", "3", "4"]
    assert dims(parsed(text, 23), "scores") is None
    assert dims(parsed(text, 23), "z")[2].startswith("?")


@pytest.mark.parametrize("backend", ["auto", "numpy"])
def test_a_conv_without_attributes_takes_its_axes_from_its_filter(backend):
    text = """g (float[1, 2, 5] a, float[1, 2, 5, 5] b) => (float[1, 3, 3] y, float[1, 3, 4, 4] z) {
        t = Conv(a, line)
        y = BatchNormalization(t, k, k, k, k)
        u = Conv(b, square)
        z = BatchNormalization(u, k, k, k, k)
    }"""
    proto = parse(text, line=seeded(3, 2, 3), square=seeded(3, 2, 2, 2), k=seeded(3))
    feeds = {"a": seeded(1, 2, 5), "b": seeded(1, 2, 5, 5)}
    folded = load(proto).optimize()
    assert types(checked(folded)) == ["Conv", "Conv"]
    assert len(folded.find("Conv")) == 2
    results = folded.compile(backend).run(feeds).values()
    for result, expected in zip(results, run(proto, **feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("attributes", ["", "<strides = [1, 1]>"])
def test_a_conv_without_a_kernel_shape_has_that_of_its_filter(attributes):
    text = f"""g (float[1, 2, 5, 5] x) => (float[1, 3, 1, 3] y, float[1, 3, 4, 4] z) {{
        t = Conv{attributes}(x, tall)
        y = BatchNormalization(t, k, k, k, k)
        u = Conv{attributes}(x, square)
        z = BatchNormalization(u, k, k, k, k)
    }}"""
    model = load(parse(text, tall=seeded(3, 2, 5, 3), square=seeded(3, 2, 2, 2), k=seeded(3)))
    for each in (model, model.optimize()):
        kernels = each.sql("SELECT kernel FROM windows ORDER BY ALL").fetchall()
        assert kernels == [([2, 2],), ([5, 3],)]
        assert len(each.find("conv: Conv where largest(conv.kernel) > 3")) == 1
    assert "kernel_shape" not in str(each.to_proto())
