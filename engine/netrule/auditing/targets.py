"""What `--target` can name: each target is a built-in pack of checks, with its parameters."""

import re
from pathlib import Path
from typing import NamedTuple

from netrule.errors import error, suggest
from netrule.language.outline import read_text

_PACKS = {"onednn": "target_onednn", "onnx": "target_onnx"}
_OPSET = re.compile(r"opset[:= ]?0*([1-9]\d{0,3})")


class Target(NamedTuple):
    name: str
    pack: str
    parameters: dict[str, object]


def read_target(name: str) -> Target:
    if name.lower() in _PACKS:
        return Target(name.lower(), _PACKS[name.lower()], {})
    if opset := _OPSET.fullmatch(name.lower()):
        return Target(f"opset:{int(opset[1])}", "target_opset", {"opset": int(opset[1])})
    if not Path(name).is_file():
        help = suggest(name, _PACKS) or "a target is onednn, onnx, opset:N or a file of op types"
        raise error("bad_option", f'"{name}" is no target, and no file', help=help)
    types = re.findall(r"[\w.:]+", re.sub(r"#.*", "", read_text(Path(name))))
    if not types:
        raise error("bad_option", "this lists no op types", name, "write one on each line")
    return Target(Path(name).name, "target_ops", {"supported": "|".join(types)})
