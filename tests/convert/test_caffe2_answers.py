"""Converted models give real Caffe2's answers in ONNX Runtime."""

import numpy as np
import pytest

import netrule
from netrule import NetruleError, TensorType
from support.converting import run_session, session_of
from support.goldens import GOLDEN_NAMES, golden
from support.shared import SHARED, needs_shared

pytestmark = needs_shared

REFUSED = {
    "char_lstm": ["RecurrentNetwork", "hidden_init"],
    "style_transfer": ["StylizerPreprocess", "StylizerDeprocess"],
    "mask_rcnn_2go_fp32": ["soft_nms_enabled", "(If)"],
    "mask_rcnn_2go_int8_v1": ["Int8Conv", "Int8Quantize"],
    "mobilenet_v2_int8": ["Int8Conv", "Int8Softmax"],
}
VERIFIED = ("lenet_deploy", "resnet_cifar10", "squeezenet", "tiny_yolo", "transistor_adjoint")
OPS = SHARED / "goldens" / "ops"
# A few cases of each of these keep the test quick.
SAMPLED = """
    Add AffineChannel ArgMax AveragePool AveragePool3D BatchMatMul Cast ChannelShuffle Clip Concat
    ConstantFill Conv Conv1D ConvTranspose Div ElementwiseLinear Expand FC FCTransposed Gather Gelu
    GroupNorm InstanceNorm LeakyRelu MatMul MaxPool NormalizeL1 PRelu PadImage Pow Range
    ReduceFrontMean ReduceMean ResizeNearest Selu Slice Softmax SpatialBN Split Tile TopK
    UpsampleBilinear WeightedSum
"""
CASES_SAMPLED = 3
WHOLE = ("BBoxTransform", "BoxWithNMSLimit", "GenerateProposals", "RoIAlign")


@pytest.mark.parametrize("name", GOLDEN_NAMES)
def test_net(name):
    net = golden(name)
    model = netrule.load(net.folder)
    if name in REFUSED:
        with pytest.raises(NetruleError) as caught:
            model.convert()
        assert all(word in str(caught.value) for word in REFUSED[name])
        return
    converted = model.convert(verify=name in VERIFIED)
    assert (converted.inputs, converted.outputs) == (model.inputs, model.outputs)
    net.check(run_session(session_of(converted), net.inputs))


@pytest.mark.parametrize("type", [*SAMPLED.split(), *WHOLE])
def test_whatever_converts_is_exact(type):
    with np.load(OPS / f"{type}.npz") as archive:
        stored = dict(archive)
    checked = 0
    for case in sorted({key.partition("/")[0] for key in stored}, reverse=True):
        feed, expected = (
            {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith(prefix)}
            for prefix in (f"{case}/in/", f"{case}/out/")
        )
        types = {name: TensorType(value.dtype.name, value.shape) for name, value in feed.items()}
        model = netrule.load(stored[f"{case}/net"].tobytes(), inputs=types)
        try:
            converted = model.convert(verify=False)
        except NetruleError as refusal:
            assert {each.id for each in refusal.diagnostics} == {"unconvertible_op"}, case
            continue
        results = run_session(session_of(converted), feed).values()
        for name, actual in zip(model.outputs, results, strict=True):
            np.testing.assert_allclose(
                actual, expected[name], 1e-4, 1e-4, err_msg=case, strict=True
            )
        checked += 1
        if checked == CASES_SAMPLED and type not in WHOLE:
            break
    assert checked >= CASES_SAMPLED
