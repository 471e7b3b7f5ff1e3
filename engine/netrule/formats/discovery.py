"""Find the models at a path, in whichever format they are."""

from __future__ import annotations

import os
from pathlib import Path

from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.formats.caffe2.model_files import open_net, paired
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.pairing import Folder
from netrule.formats.files import Files
from netrule.formats.onnx.model_file import has_model_fields, is_onnx
from netrule.formats.onnx.model_files import open_onnx
from netrule.formats.source import Source


def open_model(model: Path | bytes, init: Path | bytes | None = None) -> Files:
    """Return the one model at a path, or in some bytes."""
    if isinstance(model, bytes) or not model.is_dir():
        source = Source("<net>" if isinstance(model, bytes) else str(model), model)
        is_emptied = source.size == 0 and source.name.lower().endswith(".onnx")
        if not (is_onnx(source) or is_emptied):
            return open_net(source, init)
        if init is not None:
            raise error("bad_option", "an ONNX model has no init net", source.name)
        return open_onnx(source)
    folder = Folder(model)
    nets, others = folder.models(), _onnx_files(folder)
    paths = sorted([*(net.name for net in nets), *map(str, others)])
    if len(paths) == 1:
        return paired(folder, nets[0], init) if nets else open_model(others[0], init)
    if paths:
        message = f"this folder has {len(paths)} models:" + "".join(f"\n    {p}" for p in paths)
        raise error("several_models", message, str(model), "name one of these files")
    reasons = [reason for problem in folder.problems() for reason in problem.diagnostics]
    raise NetruleError(
        Diagnostic("no_model", "this folder has no model", Place(str(model))), *reasons
    )


def find_models(path: Path) -> tuple[list[Files], list[NetruleError]]:
    """Return the model in a file or those in a folder tree, and why others there did not load."""
    if not path.is_dir():
        return [open_model(path)], []
    models: list[Files] = []
    problems: list[NetruleError] = []
    for parent, children, _ in os.walk(path):
        children[:] = sorted(child for child in children if not child.startswith("."))
        folder = Folder(Path(parent))
        others = _onnx_files(folder)
        items: list[NetFile | Path] = [*folder.models(), *others]
        for item in items:
            try:
                models.append(open_model(item) if isinstance(item, Path) else paired(folder, item))
            except NetruleError as problem:
                problems.append(problem)
        problems += [problem for problem in folder.problems(others) if problem not in problems]
    return models, problems


def _onnx_files(folder: Folder) -> list[Path]:
    """Return the files that are ONNX models, or are named as such and no Caffe2 nets."""

    def seems_onnx(path: Path) -> bool:
        try:
            return path.suffix.lower() == ".onnx" or has_model_fields(Source(str(path), path, True))
        except NetruleError:
            return False

    strangers = (path for path in folder.files if isinstance(folder.read(path), NetruleError))
    return list(filter(seems_onnx, strangers))
