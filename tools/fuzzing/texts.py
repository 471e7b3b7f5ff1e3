"""Text nets, `value_info.json`, configurations, baselines and lists of op types.

The first byte of an input says which it is.
"""

import json
import re
from functools import cache
from pathlib import Path
from random import Random

from google.protobuf import text_format

import netrule
from fuzzing import ROOT, nets
from fuzzing.binary import check_net
from fuzzing.mutations import mutate_text
from netrule.auditing.baseline import read_baseline, write_baseline
from netrule.auditing.config import read_config
from netrule.auditing.targets import read_target
from netrule.errors import NetruleError
from netrule.formats.caffe2 import messages, text
from netrule.formats.caffe2.value_info import read_value_info, render_value_info

_NET = b'external_input: "x" external_output: "y" op { type: "Relu" input: "x" output: "y" }'
_BASELINE = b"""{"netrule_baseline": 1, "findings": [
  {"path": "a/net.pb", "check": "dead_op", "subject": "Relu y", "count": 2},
  {"path": "b.onnx", "check": "unused_input", "subject": "x", "count": 1}
]}"""


@cache
def seeds() -> list[bytes]:
    models = [parts for parts in map(nets.split, nets.seeds()) if len(parts) > 1][::8]
    configs = re.findall(rb"```toml\n(.*?)```", (ROOT / "docs/audit.md").read_bytes(), re.DOTALL)
    return [
        *(b"n" + text.render(net, "") for net, _, _ in models),
        *(b"v" + info for _, _, info in models[::3]),
        *[b"c" + config for config in configs] * 10,
        *[b"b" + _BASELINE, b"tConv  # ours\nRelu, Add\ncom.example::Gelu\n"] * 10,
    ]


def mutate(data: bytes, random: Random) -> bytes:
    return data[:1] + mutate_text(data[1:], random.choice(seeds())[1:], random)


def check(data: bytes, folder: Path) -> None:
    name, check_file = _KINDS.get(data[:1], _KINDS[b"n"])
    (folder / name).write_bytes(data[1:])
    check_file(folder / name)


def _check_text_net(path: Path) -> None:
    model, content = netrule.load(path), path.read_bytes()
    if not model.graph.op_lines:
        return
    source = path.read_text("utf-8-sig", "surrogateescape")
    assert len(model.graph.op_lines()) == len(model.graph.ops_in_order()), "an op has no line"
    if b"cuda_gpu_id" not in content:
        check_net(model.graph, text_format.Merge(source, messages.raw("NetDef")()))
    model.info()
    model.save(path.parent / "saved", text=True)
    first, second = (
        text.parse(file.read_bytes(), "")
        for file in (path, path.parent / "saved/predict_net.pbtxt")
    )
    assert str(first) == str(second), "a text net changed when it was saved"


def _check_value_info(path: Path) -> None:
    types = read_value_info(path)
    assert types.keys() == json.loads(path.read_bytes()).keys(), "an input is lost"
    model = netrule.load(_write(path.with_name("predict_net.pbtxt"), _NET))
    model.info()
    model.save(path.parent / "saved")
    assert read_value_info(_write(path, render_value_info(types))) == types, "a type changed"


def _check_config(path: Path) -> None:
    config = read_config(path)
    for patterns in (config.exclude, config.per_path_ignores):
        config.matcher(patterns)("models/a.onnx", path.parent / "models/a.onnx", False)
    for target in config.targets:
        read_target(target)
    if config.baseline:
        read_baseline(Path(config.baseline), may_be_new=True)


def _check_baseline(path: Path) -> None:
    baseline = read_baseline(path, may_be_new=False)
    write_baseline(path, baseline)
    try:
        assert read_baseline(path, may_be_new=False) == baseline, "a baseline changed"
    except NetruleError as problem:
        raise AssertionError(f"a written baseline does not load: {problem}") from None


def _check_target(path: Path) -> None:
    supported = str(read_target(str(path)).parameters["supported"])
    assert all(name.encode() in path.read_bytes() for name in supported.split("|"))


def _write(path: Path, content: bytes) -> Path:
    path.write_bytes(content)
    return path


_KINDS = {
    b"n": ("predict_net.pbtxt", _check_text_net),
    b"v": ("value_info.json", _check_value_info),
    b"c": ("netrule.toml", _check_config),
    b"b": ("baseline.json", _check_baseline),
    b"t": ("ops.txt", _check_target),
}
