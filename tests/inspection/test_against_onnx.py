"""The audit agrees with ONNX's own checker, on sound models and on damaged ones."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import netrule
from netrule.errors import NetruleError
from support.findings import findings
from support.node_cases import load_cases

STRICTER = {"damaged_tensor", "shape_mismatch", "type_mismatch", "wrong_declared_type"}
"""The checker lets surplus values pass, and its inference skips some ops and sizes."""
REFUSALS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def is_refusal(finding):
    return finding.severity == "error" or finding.id in (
        "nonstandard_model",
        "wrong_declared_shape",
    )


def refusal(model, full=False):
    try:
        onnx.checker.check_model(model, full_check=full)
    except REFUSALS as problem:
        return str(problem)
    return None


def verdicts(models, folder):
    """Return each model's findings that amount to a refusal, or None if it does not load."""
    loaded, found = [], {}
    for number, model in enumerate(models):
        path = folder / f"{number}.onnx"
        path.write_bytes(model.SerializeToString())
        try:
            loaded.append(netrule.load(path))
            found[str(path)] = []
        except NetruleError:
            found[str(path)] = None
    for finding in filter(is_refusal, findings(loaded)):
        found[finding.place.path].append(finding)
    return list(found.values())


@pytest.fixture(scope="module")
def sound():
    return [case.model for case in load_cases() if not refusal(case.model, full=True)]


def test_no_node_case_is_refused(sound, tmp_path):
    assert len(sound) > 1000
    pairs = zip(sound, verdicts(sound, tmp_path), strict=True)
    assert {model.graph.name: found for model, found in pairs if found != []} == {}


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(item)


def damaged(model, chance):
    """Return a copy with one field, of a message of any type, cleared, repeated or changed."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    by_type = {}
    for message in _messages(copy):
        if message.ListFields():
            by_type.setdefault(message.DESCRIPTOR.name, []).append(message)
    message = chance.choice(chance.choice(list(by_type.values())))
    field, value = chance.choice(message.ListFields())
    if chance.random() < 0.3:
        message.ClearField(field.name)
    elif isinstance(value, str | bytes):
        setattr(message, field.name, chance.choice([value[:-1], value * 2, value[:0]]))
    elif isinstance(value, int):
        setattr(message, field.name, chance.choice([1, 2, 3, 6, 7, 9, 14]))
    elif hasattr(value, "append") and chance.random() < 0.5:
        value.append("" if isinstance(value[0], str) and chance.random() < 0.5 else value[0])
    elif hasattr(value, "append"):
        del value[chance.randrange(len(value))]
    return copy


def with_rare_parts():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "my": 1], metadata_props: ["a": "b"]>
        rare (float[2] x, bool c) => (float[2] y) <float[2] k = {1, 2}, int64[1] n = {2}> {
          s = Reshape(x, n)
          t = my.Twice(s)
          y = If(c) <
            then_branch = then () => (float[2] a) <float[2] j = {3, 4}> { a = Sum(t, k, j, raw) },
            else_branch = else () => (float[2] b) { b = LeakyRelu<alpha = 0.5>(t) }>
        }
        <domain: "my", opset_import: ["": 18]>
        Twice (p) => (q) { q = Add(p, p) }
    """)
    values = numpy_helper.from_array(np.ones(1, np.float32), "sparse")
    indices = helper.make_tensor("indices", TensorProto.INT64, [1], [1])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2, np.float32), "raw"))
    assert not refusal(model)
    return model


def check_agreement(originals, chance, folder):
    models = [damaged(model, chance) for model in originals]
    refused = 0
    for model, found in zip(models, verdicts(models, folder), strict=True):
        if reason := refusal(model):
            refused += 1
            assert found != [], reason
        elif not refusal(model, full=True):
            # The checker takes any text for a mode or a direction.
            found = [
                finding for finding in found or () if "which is none of" not in finding.message
            ]
            errors = {finding.id for finding in found if finding.severity == "error"}
            assert errors <= STRICTER, found
    assert refused > len(models) // 4


def test_damaged_node_cases(sound, tmp_path):
    chance = random.Random(0)
    small = [model for model in sound if model.ByteSize() < 2000]
    check_agreement(chance.sample(small, 600), chance, tmp_path)


def test_damaged_functions_branches_and_tensors(tmp_path):
    check_agreement([with_rare_parts()] * 500, random.Random(0), tmp_path)


@pytest.mark.parametrize(("change", "expected"), [(0, []), (-4, ["missing_external_data"])])
def test_external_data_must_be_whole(change, expected, tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(
        with_rare_parts(), path, save_as_external_data=True, location="data", size_threshold=0
    )
    data.write_bytes(data.read_bytes()[: data.stat().st_size + change])
    assert [f.id for f in findings([netrule.load(path)]) if is_refusal(f)] == expected


@pytest.mark.parametrize("surplus", [-4, 4])
def test_a_long_tensor_is_judged_by_its_length(surplus):
    model = with_rare_parts()
    model.graph.initializer.add(name="long", data_type=1, dims=[9999]).raw_data = bytes(
        4 * 9999 + surplus
    )
    assert [f.id for f in findings([netrule.load(model)]) if is_refusal(f)] == ["damaged_tensor"]
