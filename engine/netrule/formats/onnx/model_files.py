"""An ONNX model's files, and the graph that they make."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from netrule.errors import error
from netrule.formats.atomic import write_files
from netrule.formats.onnx import save
from netrule.formats.onnx.arguments import OnnxDialect
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.model_file import ModelFile, read_model
from netrule.formats.onnx.read import read_graph, stored_tensors
from netrule.formats.onnx.write import write_skeleton
from netrule.formats.source import Source, Span
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.signatures import Signatures, builtin_signatures
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType


@dataclass(frozen=True, eq=False)
class OnnxFiles:
    original: ModelFile
    external: ExternalData
    tensors: Mapping[str, Tensor]
    skeleton: ModelFile | None = None
    """The model without its initializers, if rules have changed it."""
    declared: Mapping[str, TensorType] = field(default_factory=dict)
    """The types that the user gave to inputs."""

    @property
    def sources(self) -> tuple[Path, ...]:
        files = (self.original.source, *self.external.files.values())
        return tuple(file.path for file in files if file and file.path)

    def graph(self, signatures: Signatures | None = None) -> Graph:
        file, known = self.skeleton or self.original, signatures or builtin_signatures()
        graph = read_graph(
            file, self.tensors, OnnxDialect(file.header, file.opsets, known, self.external), known
        )
        return replace(graph, declared={**graph.declared, **self.declared})

    def with_inputs(self, inputs: Mapping[str, TensorType]) -> OnnxFiles:
        typed = {name: type for name, type in inputs.items() if type != UNKNOWN}
        return replace(self, declared={**self.declared, **typed})

    def written_back(self, original: Graph, graph: Graph) -> OnnxFiles:
        from netrule.ops.summary import blob_types

        encoded = write_skeleton(
            self.skeleton or self.original, original, graph, cache(lambda: blob_types(graph))
        )
        blobs = graph.blobs
        here = (blobs.alive & (blobs.net == MAIN_NET) & ~blobs.omitted).nonzero()[0].tolist()
        tensors = {graph.blob_name(blob): blobs.tensor[blob] for blob in here if blobs.tensor[blob]}
        return replace(
            self, skeleton=read_model(Source(self.original.source.name, encoded)), tensors=tensors
        )

    def save(self, path: Path, as_text: bool) -> None:
        if as_text or path.is_dir():
            raise error(
                "unwritable_file",
                "an ONNX model is saved as one binary file",
                str(path),
                "name a file that ends in .onnx",
            )
        location = f"{path.name}.data"
        model, data = self._pieces(location)
        copied = self.external.files if self.skeleton is None else ()
        writers = save.copies(self.external, copied, path.parent)
        writers |= {path.with_name(location): save.writer(data)} if data else {}
        write_files(writers | {path: save.writer(model)}, self.sources)

    def to_proto(self) -> Any:
        import onnx

        model, _ = self._pieces(None)
        return onnx.ModelProto.FromString(b"".join(save.chunks(model)))

    def _pieces(self, location: str | None) -> tuple[list[save.Piece], list[save.Piece]]:
        original = self.original
        if self.skeleton is None:
            return [save.Piece.of(Span(original.source, 0, original.source.size))], []
        return save.model_pieces(
            self.skeleton, original.graph.initializers, self.tensors, self.external, location
        )


def open_onnx(source: Source) -> OnnxFiles:
    file, external = read_model(source), ExternalData(source)
    dialect = OnnxDialect(file.header, file.opsets, builtin_signatures(), external)
    return OnnxFiles(file, external, stored_tensors(file.graph, dialect))
