"""Discovery and pairing. Each line of an input is a file: a word for its content, and its path."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

import netrule
from fuzzing.mutations import mutate_text
from netrule.errors import NetruleError
from netrule.formats.caffe2.text import render

_SEEDS = (
    b"net predict_net.pb\ninit init_net.pb\ninfo value_info.json",
    b"net a/model.pb\ninit a/model_init.pb\nother a/init_net.pb\ntext a/model.pbtxt",
    b"net x_predict_net.pb\nnet y_predict_net.pb\ninit x_init_net.pb\nother y_init_net.pb",
    b"text deploy.prototxt\nnet train.pb\ninit weights.pb\ntextinit init_net.pbtxt",
    b"onnx model.onnx\nexternal big.onnx\ndata big.data\nlfs b/model.onnx\nempty c.onnx",
    b"net first\ninit second\nonnx third\ncut predict.pb\nlink again.pb\nloop self.pb\npipe p.pb",
    b"net \xff \xc3\xa9/PredictNet.PB\ninit \xff \xc3\xa9/InitNet.PB\nlink a/value_info.json",
    b"net .hidden/net.pb\ncut init_net.pb\nnet predict_net.pb\nlfs value_info.json/x",
    b"\n".join(b"net m%d_predict.pb\ninit m%d_init.pb" % (n, n) for n in range(9)),
)


def seeds() -> list[bytes]:
    return list(_SEEDS)


def mutate(data: bytes, random: Random) -> bytes:
    return mutate_text(data, random.choice(_SEEDS), random)


@cache
def _contents() -> dict[bytes, bytes]:
    from support.repositories import LFS_POINTER, write_caffe2, write_onnx

    with tempfile.TemporaryDirectory() as name:
        folder = write_caffe2(write_caffe2(Path(name)), "other_", weight=2.0)
        write_onnx(folder / "onnx")
        external = {"save_as_external_data": True, "location": "big.data", "size_threshold": 0}
        write_onnx(folder / "external", **external)
        read = {path.name: path.read_bytes() for path in folder.iterdir()}
    net, init = read["predict_net.pb"], read["init_net.pb"]
    return {
        b"net": net,
        b"init": init,
        b"other": read["other_init_net.pb"],
        b"text": render(net, ""),
        b"textinit": render(init, ""),
        b"cut": net[:-3],
        b"info": read["value_info.json"],
        b"onnx": read["onnx"],
        b"external": read["external"],
        b"data": read["big.data"],
        b"lfs": LFS_POINTER.encode(),
        b"empty": b"",
    }


def check(data: bytes, folder: Path) -> None:
    for line in data.split(b"\n")[:40]:
        content, _, name = line.partition(b" ")
        parts = [part for part in os.fsdecode(name).split("/") if part not in ("", "..")]
        with suppress(OSError, ValueError):
            _make(folder.joinpath(*parts[:8]), content)
    for model in netrule.load_all(folder)[0]:
        graph = model.graph
        assert graph.init_path != graph.path, "a net is its own init net"
        try:
            alone = netrule.load(graph.path)
        except NetruleError as problem:
            raise AssertionError(f"a model loads with its tree only: {problem}") from None
        assert alone.graph.init_path == graph.init_path, "a net pairs otherwise when alone"
        assert alone.inputs == model.inputs, "a net has other inputs when alone"
    netrule.load(folder)


def _make(path: Path, content: bytes) -> None:
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if content == b"pipe":
        os.mkfifo(path)
    elif content in (b"link", b"loop"):
        path.symlink_to("predict_net.pb" if content == b"link" else path.name)
    else:
        path.write_bytes(_contents().get(content, content))
