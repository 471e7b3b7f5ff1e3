"""A Caffe2 model's files, and the graph that they make."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.formats.caffe2 import value_info
from netrule.formats.caffe2.init_net import Stored, read_tensors
from netrule.formats.caffe2.net_file import NetFile, read_net
from netrule.formats.caffe2.pairing import Folder
from netrule.formats.caffe2.read import read_graph
from netrule.formats.caffe2.roles import assign_roles
from netrule.formats.source import Source
from netrule.graph.graph import Graph
from netrule.graph.signatures import Signatures, builtin_signatures
from netrule.graph.tensors import UNKNOWN, TensorType


@dataclass(frozen=True, eq=False)
class ModelFiles:
    """A net, with what exists before it runs."""

    net: NetFile
    init: NetFile | None = None
    declared: Mapping[str, TensorType] = field(default_factory=dict)
    """The types of inputs, from `value_info.json` or from the user."""
    fed: Mapping[str, str] = field(default_factory=dict)
    """Why each blob that is known to be an input is one."""
    rewritten: Mapping[str, Stored] | None = None
    """The tensors, if rules have changed those of `init`."""
    sources: tuple[Path, ...] = ()
    """The files that it was loaded from."""

    @cached_property
    def tensors(self) -> Mapping[str, Stored]:
        if self.rewritten is not None:
            return self.rewritten
        return read_tensors(self.init) if self.init else {}

    def graph(self, signatures: Signatures | None = None) -> Graph:
        known = signatures or builtin_signatures()
        graph = replace(read_graph(self.net, self.tensors, known), declared=self.declared)
        if init := self.init:
            names = list(dict.fromkeys([*graph.names, *init.columns.names]))
            as_graph = cache(lambda: ModelFiles(init).graph(known))
            graph = replace(graph, names=names, init_path=init.name, init=as_graph)
        return assign_roles(graph, self.fed)

    def with_inputs(self, inputs: Mapping[str, TensorType]) -> ModelFiles:
        """Return the model with blobs that the user feeds, and whatever is known of their types."""
        typed = {name: type for name, type in inputs.items() if type != UNKNOWN}
        fed = {**self.fed, **dict.fromkeys(inputs, "named as an input by the user")}
        return replace(self, declared={**self.declared, **typed}, fed=fed)


def open_model(model: Path | bytes, init: Path | bytes | None = None) -> ModelFiles:
    """Return the one model at a path, or in the bytes of a net."""
    given = None if init is None else _read(init, "<init net>")
    if isinstance(model, bytes):
        return ModelFiles(_read(model, "<net>"), given, sources=_paths(given))
    if not model.is_dir():
        return paired(Folder(model.parent), _read(model, ""), given)
    folder = Folder(model)
    nets = folder.models()
    if len(nets) == 1:
        return paired(folder, nets[0], given)
    if nets:
        listing = "".join(f"\n    {net.name}" for net in nets)
        message = f"this folder has {len(nets)} models:{listing}"
        raise error("several_models", message, str(model), "name one of these files")
    reasons = [reason for problem in folder.problems() for reason in problem.diagnostics]
    summary = Diagnostic("no_model", "this folder has no Caffe2 predict net", Place(str(model)))
    raise NetruleError(summary, *reasons)


def paired(folder: Folder, net: NetFile, init: NetFile | None = None) -> ModelFiles:
    """Return `net` with the files of `folder` that go with it."""
    info = folder.path / value_info.FILE_NAME
    declared = value_info.read_value_info(info) if info.is_file() else {}
    fed = dict.fromkeys(declared, f"listed in {value_info.FILE_NAME}")
    init = init or folder.init_for(net)
    return ModelFiles(net, init, declared, fed, sources=(*_paths(net, init), info.absolute()))


def find_models(path: Path) -> tuple[list[ModelFiles], list[NetruleError]]:
    """Return the model in a file or those in a folder tree, and why others there did not load."""
    if not path.is_dir():
        return [open_model(path)], []
    models, problems = [], []
    for parent, children, _ in os.walk(path):
        children[:] = sorted(child for child in children if not child.startswith("."))
        folder = Folder(Path(parent))
        for net in folder.models():
            try:
                models.append(paired(folder, net))
            except NetruleError as problem:
                problems.append(problem)
        problems += [problem for problem in folder.problems() if problem not in problems]
    return models, problems


def _paths(*files: NetFile | None) -> tuple[Path, ...]:
    return tuple(file.origin.path for file in files if file and file.origin.path)


def _read(content: Path | bytes, label: str) -> NetFile:
    return read_net(Source(label if isinstance(content, bytes) else str(content), content))
