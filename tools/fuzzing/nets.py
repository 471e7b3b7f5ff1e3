"""Valid models as single byte strings: an ONNX file, or a predict net and an init net."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

from google.protobuf.message import DecodeError

from fuzzing import ROOT
from fuzzing.mutations import mutate_bytes, mutate_message
from netrule.authoring.case_files import read_cases
from netrule.authoring.listing_reader import read_listing
from netrule.errors import NetruleError
from netrule.formats.caffe2 import messages as caffe2
from netrule.formats.caffe2.value_info import render_value_info
from netrule.formats.onnx import messages as onnx
from netrule.model import Model

_BREAK = b"\n--next file--\n"
_LARGEST_SEED = 40_000
_CAFFE2_FILES = ("predict_net.pb", "init_net.pb", "value_info.json")


@cache
def seeds() -> list[bytes]:
    """Return the nets of the rules' own cases, and those of the tests' generators."""
    from support import onnx_files, random_graphs, random_nets

    models = [random_nets.draw_case(seed, aliases=True).model for seed in range(40)]
    for path in sorted(ROOT.glob("rules/*.cases")):
        for case in read_cases(path.read_text("utf-8"), str(path)):
            with suppress(NetruleError):
                models.append(read_listing(case.net, str(path), 1))
    protos = [onnx_files.branching(), onnx_files.conv_and_norm()]
    protos += [random_graphs.draw_graph(seed)[0] for seed in range(40)]
    packed = [*map(_packed, models), *(proto.SerializeToString() for proto in protos)]
    return [data for data in dict.fromkeys(packed) if len(data) <= _LARGEST_SEED]


def _packed(model: Model) -> bytes:
    parts = [model.to_proto().SerializeToString()]
    if model.graph.format == "caffe2":
        parts += [model.init_proto().SerializeToString(), render_value_info(model.graph.declared)]
    return _BREAK.join(parts)


def split(data: bytes) -> list[bytes]:
    return data.split(_BREAK, 2)


def write(data: bytes, folder: Path) -> Path:
    """Write a model's files, and return the path of its net."""
    parts = split(data)
    paths = [folder / name for name in (_CAFFE2_FILES if len(parts) > 1 else ["model.onnx"])]
    for path, part in zip(paths, parts, strict=False):
        path.write_bytes(part)
    return paths[0]


def mutate(data: bytes, random: Random) -> bytes:
    parts, donors = split(data), split(random.choice(seeds()))
    at = int(len(parts) > 1 and random.random() < 0.25)
    kind = caffe2.raw("NetDef") if len(parts) > 1 else onnx.raw("ModelProto")
    try:
        message = kind.FromString(parts[at])
        donor = kind.FromString(donors[at] if len(donors) == len(parts) else parts[at])
        for _ in range(random.choice((1, 1, 2, 4))):
            mutate_message(message, donor, random)
        parts[at] = message.SerializePartialToString()
    except DecodeError:
        parts[at] = mutate_bytes(parts[at], random)
    return _BREAK.join(parts)
