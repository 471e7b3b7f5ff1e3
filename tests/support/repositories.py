"""Small folders of models, for audits and for work on trees."""

import numpy as np
import onnx

import netrule
from support.onnx_files import parse

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n"

SOUND_TEXT = """\
external_input: "x"
external_output: "y"
op { type: "Relu" input: "x" output: "y" }
"""
BROKEN_TEXT = """\
external_input: "x"
external_output: "y"
op { type: "Relu" input: "x" output: "h" }
op {
  type: "Add" input: "h" input: "missing" output: "y"
}
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_onnx(path, kinds=("Relu",), **saving):
    """Write a MatMul, and then a chain of ops of one input."""
    chain = " ".join(f"t{i + 1} = {kind}(t{i})" for i, kind in enumerate(kinds))
    text = f"g (float[N, 4] x) => (float[N, 4] t{len(kinds)}) {{ t0 = MatMul(x, w) {chain} }}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text, w=np.eye(4, dtype=np.float32)), path, **saving)
    return path


def write_caffe2(folder, prefix="", weight=1.0):
    """Write an FC, a Copy and a Relu, as a predict net and an init net."""
    net = netrule.NetBuilder("tiny")
    x = net.input("x", (1, 4))
    w, b = net.weight("w", np.eye(4) * weight), net.weight("b", np.ones(4))
    net.output(net.op("Relu", net.op("Copy", net.op("FC", [x, w, b], "h"), "c"), "y"))
    model = net.build()
    write(folder / f"{prefix}predict_net.pb", model.to_proto().SerializeToString())
    write(folder / f"{prefix}init_net.pb", model.init_proto().SerializeToString())
    write(folder / "value_info.json", '{"x": [1, [1, 4]]}')
    return folder


def found(audit, severity="error"):
    """Return each finding's check and the name of its file."""
    findings = (f for f in audit.findings() if f.severity == severity)
    return [(finding.check, finding.path.rpartition("/")[2]) for finding in findings]
