"""Real models that other people published."""

import pytest

import netrule
from netrule.formats.caffe2 import text
from support.command_line import netrule_command
from support.shared import SHARED, needs_shared

pytestmark = needs_shared
CORPUS = SHARED / "corpus"
NETS = [
    path
    for path in sorted(CORPUS.glob("*/*"))
    if path.parent.name != "not-models" and path.name != "train_plan.pbtxt"
]


def test_the_corpus_is_here():
    assert len(NETS) > 180


@pytest.mark.parametrize("path", NETS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_untouched_means_identical(path, tmp_path):
    model = netrule.load(path)
    model.save(tmp_path)
    files = {"predict_net.pb": model.files.net, "init_net.pb": model.files.init}
    for name, file in files.items():
        original = file.origin.path.read_bytes() if file else b""
        if file and file.is_text:
            original = text.parse(original, "").SerializePartialToString()
        assert (tmp_path / name).read_bytes() == original


@pytest.mark.parametrize(
    ("model", "init", "inputs"),
    [
        ("densenet121", None, ["data"]),
        ("deeplab_v3", None, ["inpImg"]),
        ("faster_rcnn_r50_c4", None, ["data", "im_info"]),
        ("lenet_training/deploy_net.pbtxt", "train_init_net.pbtxt", ["data"]),
        ("mask_rcnn_2go_fp32", None, ["data", "im_info"]),
        ("mask_rcnn_2go_int8", None, ["data", "im_info"]),
        ("mask_rcnn_2go_int8_v1", "model_init.pb", ["data", "im_info"]),
        ("mlp_mnist", "onnx-init.pb", ["0"]),
        ("perception_cnn", "init_net.pb", ["in"]),
        ("resnet18_from_mxnet", None, ["data"]),
        ("resnet18_onnx", None, ["0"]),
        ("resnet50", None, ["gpu_0/data"]),
        ("resnet50_int8", None, ["gpu_0/data_0"]),
        ("resnet50_int8_from_tensorflow", None, ["input_tensor:0"]),
        ("resnet_cifar10", "init_net.pb", ["data"]),
        ("squeezenet_traffic_light", "init_net.pb", ["data"]),
        ("ssd_training", None, ["data"]),
        ("style_transfer", "crayon_init.pb", ["data_int8_bgra"]),
        ("super_resolution", "init_net.pb", ["1"]),
        ("vgg19", None, ["data"]),
        ("yolo_v3", "param_init_net.pbtxt", ["gpu_0/data"]),
    ],
)
def test_pairing_and_inputs(model, init, inputs):
    loaded = netrule.load(CORPUS / model)
    assert (loaded.files.init and loaded.files.init.origin.path.name) == init
    assert loaded.inputs == inputs


def test_undeclared_outputs_are_the_unread_final_values():
    assert netrule.load(CORPUS / "resnet_cifar10").outputs == ["softmax"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("not-models/init_net.pb", "a Git LFS pointer"),
        ("not-models/deploy.prototxt", "a Caffe 1 net"),
        ("not-models/alexnet_graph.pb", "a TensorFlow graph"),
        ("not-models", "a TensorFlow graph"),
        ("char_lstm/train_plan.pbtxt", 'the PlanDef "lstm_train_plan"'),
        ("alexnet", "alexnet_predict_net.pb"),
    ],
)
def test_refusals_say_what_the_file_is(path, message):
    result = netrule_command("info", CORPUS / path)
    assert result.status == 2
    assert message in result.err


def test_one_query_covers_the_tree():
    query = "SELECT count(DISTINCT model) > 100, count(*) = count(DISTINCT op) FROM ops"
    result = netrule_command("sql", query, CORPUS, "--format", "csv")
    assert result.out.splitlines()[1] == "true,true"
    assert "Git LFS pointer" in result.err
