"""An ONNX model's files, and the graph that they make."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from netrule.errors import error
from netrule.formats.atomic import write_files
from netrule.formats.onnx import destination, save
from netrule.formats.onnx.arguments import OnnxDialect
from netrule.formats.onnx.external import ExternalData, external_tensors
from netrule.formats.onnx.interface import check_typed, with_input_types, with_value_info
from netrule.formats.onnx.model_file import ModelFile, read_model
from netrule.formats.onnx.read import read_graph, stored_tensors
from netrule.formats.onnx.save import Piece
from netrule.formats.onnx.tensors import read_type
from netrule.formats.onnx.write import write_skeleton
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source, Span
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.interface import named_blobs
from netrule.graph.signatures import Signatures, builtin_signatures
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType


@dataclass(frozen=True, eq=False)
class OnnxFiles:
    original: ModelFile
    external: ExternalData
    tensors: Mapping[str, Tensor]
    skeleton: ModelFile | None = None
    """The model, if it has changed. Its initializers are those of `tensors`."""
    declared: Mapping[str, TensorType] = field(default_factory=dict)
    """The types that the user gave to values that the file does not list as inputs."""

    @property
    def sources(self) -> tuple[Path, ...]:
        files = (self.original.source, *self.external.files.values())
        return tuple(file.path for file in files if file and file.path)

    @property
    def depends_on(self) -> tuple[Path, ...]:
        path = self.original.source.path
        return (path, *map(path.parent.joinpath, self.external.files)) if path else ()

    @property
    def _file(self) -> ModelFile:
        return self.skeleton or self.original

    def graph(self, signatures: Signatures | None = None) -> Graph:
        file, known = self._file, signatures or builtin_signatures()
        dialect = OnnxDialect(file.header, file.opsets, known, self.external)
        graph = read_graph(file, self.tensors, dialect, known)
        return replace(graph, declared={**self.declared, **graph.declared})

    def with_inputs(self, inputs: Mapping[str, TensorType]) -> OnnxFiles:
        file, tensors = self._file, self.tensors
        listed = {to_text(info.name) for info in file.graph.header.input}
        weights = {name: tensors[name].type for name in inputs if name in tensors}
        changed = with_input_types(
            file, inputs, {n: weights[n] for n in weights if n not in listed}
        )
        # An initializer is no default before IR version 4, nor for an input of another shape.
        stated = {to_text(info.name): read_type(info) for info in changed.graph.header.input}
        resized = {name for name in weights if inputs[name].shape and stated[name] != weights[name]}
        gone = set(weights) if file.header.ir_version < 4 else resized
        others = {n: t for n, t in inputs.items() if n not in stated and t != UNKNOWN}
        return replace(
            self,
            skeleton=changed if gone or changed is not file else self.skeleton,
            tensors={name: tensor for name, tensor in tensors.items() if name not in gone},
            declared={**self.declared, **others},
        )

    def written_back(self, original: Graph, graph: Graph) -> OnnxFiles:
        from netrule.ops.summary import blob_types

        file, blobs = self._file, graph.blobs
        is_cut = (blobs.alive & (blobs.role == Role.INPUT))[len(original.blobs) :]
        cut = [graph.blob_name(b) for b in np.flatnonzero(is_cut) + len(original.blobs)]
        ends = np.setdiff1d(graph.ports.blob[graph.ports.is_output], original.ports.blob)
        if cut or len(ends):
            types, written = blob_types(original), named_blobs(original)[1]
            new = {*cut, *map(graph.blob_name, ends)} & written.keys()
            if unknown := [name for name in new if types[written[name]].dtype is None]:
                file = with_value_info(file, self.tensors, unknown)
            file = with_input_types(file, self.declared, {n: types[written[n]] for n in cut})
            stated = {to_text(info.name): read_type(info) for info in file.graph.header.input}
            graph = replace(graph, declared=stated)
        encoded = write_skeleton(file, original, graph, cache(lambda: blob_types(graph)))
        here = blobs.alive & (blobs.net == MAIN_NET) & ~blobs.omitted
        named = zip(blobs.name[here].tolist(), blobs.tensor[here].tolist(), strict=True)
        return replace(
            self,
            skeleton=read_model(Source(file.source.name, encoded)),
            tensors={graph.names[name]: tensor for name, tensor in named if tensor},
        )

    def check_destination(self, path: Path, as_text: bool) -> None:
        destination.check_destination(path, as_text)

    def save(self, path: Path, as_text: bool) -> None:
        self.check_destination(path, as_text)
        check_typed(self._file, self.original)
        copies = None if self.skeleton else destination.copies(self.external, path)
        if copies is None:
            location = destination.data_location(path, self.sources)
            model, data = self._pieces(location)
            files = {path.with_name(location): data} if data else {}
        else:
            if self.original.source.path:
                for tensor in self.external.tensors:
                    self.external.locate(tensor)
            model, files = self._copy(), {p: [Piece.of(span)] for p, span in copies.items()}
        write_files({p: save.writer(v) for p, v in (files | {path: model}).items()}, self.sources)

    def to_proto(self) -> Any:
        import onnx
        from google.protobuf.message import DecodeError

        check_typed(self._file, self.original)
        is_whole = self.skeleton is None and not (self.external.files and self.original.source.path)
        pieces = self._copy() if is_whole else self._pieces(None)[0]
        try:
            return onnx.ModelProto.FromString(b"".join(save.chunks(pieces)))
        except DecodeError as problem:
            message = f"the model is damaged: {problem}"
            raise error("not_a_model", message, self.original.source.name) from None

    def _copy(self) -> list[Piece]:
        return [Piece.of(Span(self.original.source, 0, self.original.source.size))]

    def _pieces(self, location: str | None) -> tuple[list[Piece], list[Piece]]:
        initializers = self.original.graph.initializers
        return save.model_pieces(self._file, initializers, self.tensors, self.external, location)


def open_onnx(source: Source) -> OnnxFiles:
    file = read_model(source)
    external = ExternalData(source, external_tensors(file))
    return OnnxFiles(file, external, stored_tensors(file.graph, external))
