"""The models and inputs of section `inference`."""

import json
import runpy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import netrule
from benchmarks.measuring import SHARED

BATCHES = (1, 16)
NETS = {
    "alexnet": None,
    "densenet121": None,
    "googlenet": None,
    "mobilenet_v2": None,
    "resnet50": None,
    "shufflenet_v2": None,
    "squeezenet": None,
    "super_resolution": None,
    "tiny_yolo": (416, 416),
    "vgg19": (224, 224),
}
"""Golden nets, with their published image size where the golden case has a smaller one."""
_FULL_WEIGHTS = {("vgg19", "fc6_w"): [4096, 25088]}
_TOKENS, _WORDS = 128, 1000


class Case(NamedTuple):
    name: str
    caffe2: Path | None
    onnx: Path
    folder: Path
    """It has `inputs{batch}.npz` and `expected{batch}.npy`."""

    def inputs(self, batch: int) -> Path:
        return self.folder / f"inputs{batch}.npz"

    def expected(self, batch: int) -> Any:
        return np.load(self.folder / f"expected{batch}.npy")


def golden_case(name: str, folder: Path) -> Case:
    """Write a golden net, with seeded weights, in both formats."""
    tools = runpy.run_path(str(SHARED / "goldens" / "materialize.py"))
    source = SHARED / "goldens" / "nets" / name
    spec = json.loads((source / "case.json").read_text("utf-8"))
    for weight in spec["params"]:
        if shape := _FULL_WEIGHTS.get((name, weight["name"])):
            weight.update(shape=shape, b=weight["b"] * (weight["shape"][1] / shape[1]) ** 0.5)
        if weight["dtype"] == "int64":
            _free_batch(weight["values"])
    for key in ("net", "init"):
        spec[key] = spec[key] and str(tools["_locate"](source, spec[key]))
    (image,) = spec["inputs"]
    image["shape"] = [2, image["shape"][1], *(NETS[name] or image["shape"][2:])]
    (folder / "case.json").write_text(json.dumps(spec), "utf-8")
    tools["materialize"](folder, folder / "golden")
    net = netrule.load(folder / "golden").to_proto()
    for op in net.op:
        for shape in (arg.ints for arg in op.arg if (op.type, arg.name) == ("Reshape", "shape")):
            _free_batch(shape)
    init, inputs = folder / "golden" / "init_net.pb", {image["name"]: image["shape"]}
    model = netrule.load(net.SerializeToString(), init, inputs=inputs)
    case = Case(name, folder / "caffe2", folder / "model.onnx", folder)
    model.save(folder / "caffe2")
    model.convert(verify=False).save(case.onnx)
    _write_arrays(case, model, dict(np.load(folder / "golden" / "inputs.npz")))
    return case


def _free_batch(shape: list[int]) -> None:
    """Make a Reshape that was exported for a batch of 1 keep its input's first size."""
    if shape[0] == 1:
        shape[0] = 0


def text_case(path: Path, folder: Path) -> Case | None:
    """Return a case for an ONNX model whose inputs are rows of tokens, or None for any other."""
    model = netrule.load(path)
    if "input_ids" not in model.inputs:
        return None
    inputs = {name: np.full((2, _TOKENS), "mask" in name, np.int64) for name in model.inputs}
    inputs["input_ids"] = np.random.default_rng(0).integers(_WORDS, size=(2, _TOKENS))
    case = Case(path.stem, None, path, folder)
    _write_arrays(case, model, inputs)
    return case


def _write_arrays(case: Case, model: netrule.Model, pair: dict[str, Any]) -> None:
    """Batches repeat a pair of samples, whose results come from the NumPy backend."""
    expected = next(iter(model.compile(backend="numpy").run(pair).values()))
    for batch in BATCHES:
        picks = np.arange(batch) % 2
        np.savez(case.inputs(batch), **{name: value[picks] for name, value in pair.items()})
        np.save(case.folder / f"expected{batch}.npy", expected[picks])
