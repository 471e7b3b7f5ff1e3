"""A Caffe2 model's files, and the graph that they make."""

from __future__ import annotations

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
from netrule.graph.tensors import TensorType


@dataclass(frozen=True, eq=False)
class ModelFiles:
    net: NetFile
    init: NetFile | None = None
    declared: Mapping[str, TensorType] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> dict[str, Stored]:
        return read_tensors(self.init) if self.init else {}

    def graph(
        self, signatures: Signatures | None = None, fed: Mapping[str, TensorType] | None = None
    ) -> Graph:
        """Return the model's graph. `fed` names blobs that the user says are inputs."""
        known = signatures or builtin_signatures()
        graph, _ = read_graph(self.net, self.tensors, known)
        evidence = dict.fromkeys(self.declared, f"listed in {value_info.FILE_NAME}")
        evidence |= dict.fromkeys(fed or (), "named as an input by the user")
        typed = {name: type for name, type in (fed or {}).items() if type.shape is not None}
        graph = replace(graph, declared={**self.declared, **typed})
        if init := self.init:
            names = list(dict.fromkeys([*graph.names, *init.columns.names]))
            as_graph = cache(lambda: ModelFiles(init).graph(known))
            graph = replace(graph, names=names, init_path=init.name, init=as_graph)
        return assign_roles(graph, evidence)


def open_model(model: Path | bytes, init: Path | bytes | None = None) -> ModelFiles:
    """Return the one model at a path, or in the bytes of a net."""
    given = None if init is None else _read(init, "<init net>")
    if isinstance(model, bytes):
        return ModelFiles(_read(model, "<net>"), given)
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
    return ModelFiles(net, init or folder.init_for(net), declared)


def _read(content: Path | bytes, label: str) -> NetFile:
    return read_net(Source(label if isinstance(content, bytes) else str(content), content))
