"""A Caffe2 model's files, and the graph that they make."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from netrule.errors import error, suggest
from netrule.formats.caffe2 import messages, save, value_info
from netrule.formats.caffe2.file_names import VALUE_INFO
from netrule.formats.caffe2.init_net import Stored, read_tensors
from netrule.formats.caffe2.net_file import NetFile, read_binary, read_net
from netrule.formats.caffe2.pairing import Folder, wanted_by
from netrule.formats.caffe2.read import read_graph
from netrule.formats.caffe2.roles import assign_roles
from netrule.formats.caffe2.text import op_lines
from netrule.formats.caffe2.write_net import write_net
from netrule.formats.source import Source
from netrule.graph.graph import MAIN_NET, Graph, Role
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
    _read_before: Mapping[str, Stored] | None = None
    """Hands `original_tensors` on to a rewritten model."""

    @property
    def depends_on(self) -> tuple[Path, ...]:
        return self.sources

    @cached_property
    def original_tensors(self) -> Mapping[str, Stored]:
        return self._read_before or (read_tensors(self.init) if self.init else {})

    @property
    def tensors(self) -> Mapping[str, Stored]:
        return self.original_tensors if self.rewritten is None else self.rewritten

    def graph(self, signatures: Signatures | None = None) -> Graph:
        known = signatures or builtin_signatures()
        graph = replace(read_graph(self.net, self.tensors, known), declared=self.declared)
        if self.net.is_text:
            origin = self.net.origin
            graph = replace(graph, op_lines=cache(lambda: op_lines(origin.read(0, origin.size))))
        if init := self.init:
            names = list(dict.fromkeys([*graph.names, *init.columns.names]))
            as_graph = cache(lambda: ModelFiles(init).graph(known))
            graph = replace(graph, names=names, init_path=init.name, init=as_graph)
        return assign_roles(graph, self.fed)

    def with_inputs(self, inputs: Mapping[str, TensorType]) -> ModelFiles:
        typed = {name: type for name, type in inputs.items() if type != UNKNOWN}
        fed = {**self.fed, **dict.fromkeys(inputs, "named as an input by the user")}
        return replace(self, declared={**self.declared, **typed}, fed=fed)

    def written_back(self, original: Graph, graph: Graph) -> ModelFiles:
        net = read_binary(Source(self.net.name, write_net(self.net, original, graph)))
        blobs = graph.blobs
        here = blobs.alive & (blobs.net == MAIN_NET)
        rows = np.flatnonzero(here & (blobs.role != Role.ACTIVATION))
        columns = (column[rows].tolist() for column in (blobs.name, blobs.tensor, blobs.placement))
        tensors = {
            graph.names[name]: Stored(tensor, graph.placements[placement])
            for name, tensor, placement in zip(*columns, strict=True)
            if tensor
        }
        inputs = np.flatnonzero(here & (blobs.role == Role.INPUT)).tolist()
        fed = {graph.blob_name(blob): blobs.evidence[blob] for blob in inputs}
        declared = {name: type for name, type in self.declared.items() if name in fed}
        return replace(
            self,
            net=net,
            rewritten=tensors,
            fed=fed,
            declared=declared,
            _read_before=self.original_tensors,
        )

    def check_destination(self, path: Path, as_text: bool) -> None:
        save.check_destination(path)

    def save(self, path: Path, as_text: bool) -> None:
        save.save(self, path, as_text)

    def to_proto(self) -> Any:
        return messages.public("NetDef").FromString(self.net.whole.read())

    def init_proto(self) -> Any:
        return messages.public("NetDef").FromString(b"".join(save.init_pieces(self)))


def open_net(source: Source, init: Path | bytes | None) -> ModelFiles:
    """Return the model whose net is in a file or in memory."""
    net = read_net(source)
    if source.path is not None:
        return paired(Folder.around(Path(source.name)), net, init)
    given = _read_init(init)
    return ModelFiles(net, given, sources=_paths(given))


def paired(folder: Folder, net: NetFile, given: Path | bytes | None = None) -> ModelFiles:
    """Return `net` with the files of `folder` that go with it."""
    info = folder.path / folder.family.value_info
    declared = value_info.read_value_info(info) if info.is_file() else {}
    fed = dict.fromkeys(declared, f"listed in {VALUE_INFO}")
    init = _read_init(given) or folder.init_for(net)
    _check_declared(declared, folder, net, init)
    return ModelFiles(net, init, declared, fed, sources=(*_paths(net, init), info.absolute()))


def _paths(*files: NetFile | None) -> tuple[Path, ...]:
    return tuple(file.origin.path for file in files if file and file.origin.path)


def _read_init(content: Path | bytes | None) -> NetFile | None:
    name = "<init net>" if isinstance(content, bytes) else str(content)
    return None if content is None else read_net(Source(name, content))


def _check_declared(
    names: Collection[str], folder: Folder, net: NetFile, init: NetFile | None
) -> None:
    """Refuse a slip for the name of a filled blob, since that input may pass for a weight."""
    if not (names and init) or folder.family.is_crowded:
        return
    unknown = set(names) - wanted_by(net) - net.written_names
    for other in folder.models(folder.family.names) if unknown else ():
        unknown -= wanted_by(other) | other.written_names
    for name in sorted(unknown):
        if help := suggest(name, (wanted_by(net) & init.written_names).difference(names)):
            message = f'"{name}" is no blob of any net in this folder'
            path = folder.path / folder.family.value_info
            raise error("bad_value_info", message, str(path), help)
