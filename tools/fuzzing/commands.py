"""Changed models through every command. What `optimize` and `convert` write must load again."""

import json
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import netrule
from fuzzing import nets
from netrule.cli.arrays import write_arrays
from netrule.errors import NetruleError
from support.command_line import netrule_command

seeds, mutate = nets.seeds, nets.mutate

_FAULT_OF_INPUT = r".*/in/[\w.]+: error\["
_MOST_FED = 1 << 16
_QUERY = "SELECT * FROM ops JOIN args USING (op) JOIN edges USING (op) JOIN blobs USING (blob)"
_TARGETS = ("--weights", "--target", "onnx", "--target", "onednn", "--target", "opset:13")


def check(data: bytes, folder: Path) -> None:
    (folder / "in").mkdir()
    model = nets.write(data, folder / "in")
    _run("info", model)
    if rows := _run("sql", _QUERY, model, "--format", "json"):
        json.loads(rows)
    _run("find", "y = Relu(x)", model)
    _run("rules", "explain", "default", model, "--no-sql")
    _run("run", model, "-o", folder / "out.npz", "--plan", *_feeds(model, folder / "in.npz"))
    if report := _run("audit", model, "-j", 1, "--format", "json", *_TARGETS):
        json.loads(report)
    if _run("draw", model, "-o", folder / "net.svg") is not None:
        ElementTree.parse(folder / "net.svg")
    assert netrule_command("diff", model, model).status != 1, "a model differs from itself"
    if not model.stat().st_size:
        return  # An empty file loads when it is named, but is no model of its folder.
    optimized = folder / ("out.onnx" if model.suffix == ".onnx" else "out")
    for command, out in (("optimize", optimized), ("convert", folder / "converted.onnx")):
        if _run(command, model, "-o", out) is None:
            assert not out.exists(), f"{command} failed, and left a file"
        else:
            compared = netrule_command("diff", model, out)
            # Only `diff` has to read a damaged or missing weight that no op uses.
            is_damaged = re.match(_FAULT_OF_INPUT, compared.err)
            assert compared.status != 2 or is_damaged or command == "convert", compared.err
            assert "netrule has a fault" not in compared.err, compared.err
            assert _run("info", out) is not None, f"what {command} wrote does not load"


def _run(*arguments: object) -> str | None:
    """Return a command's output, or None if it refused."""
    result = netrule_command(*arguments)
    assert "netrule has a fault" not in result.out + result.err, result.out + result.err
    assert result.status in (0, 1) or "error[" in result.err, result.err
    return None if result.status == 2 else str(result.out)


def _feeds(model: Path, path: Path) -> list[object]:
    with suppress(NetruleError, TypeError, ValueError):
        values = {}
        for port in netrule.load(model).info().inputs:
            shape = [size if isinstance(size, int) else 2 for size in port.type.shape or ()]
            if np.prod(shape, dtype=float) <= _MOST_FED:
                values[port.name] = np.ones(shape, port.type.dtype or "float32")
        write_arrays(path, values, ())
        return ["--inputs", path]
    return []
