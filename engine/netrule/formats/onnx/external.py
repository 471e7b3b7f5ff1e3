"""External data: tensors whose bytes are in another file of the model's folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from netrule.errors import error
from netrule.formats.onnx import messages
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.nested import within
from netrule.formats.onnx.tensors import EXTERNAL, raw_length
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source, Span

_MOST_DIGITS = 18


class ExternalData:
    """Opens each data file once, when the model is loaded, so that a later change is noticed."""

    def __init__(self, model: Source, tensors: Iterable[Any] = ()) -> None:
        self._model, self.model_name = model, model.name
        self.files: dict[str, Source | None] = {}
        """By location. A missing file is an error only when a value is needed."""
        self.tensors = list(tensors)
        """The model's TensorProtos that have external data."""
        for tensor in self.tensors:
            self._register(tensor)

    def _register(self, tensor: Any) -> None:
        location = extent(tensor)[0]
        if location not in self.files:
            path = self._path(location, to_text(tensor.name))
            is_file = path and path.is_file()
            self.files[location] = Source(str(path), path, lazy=True) if path and is_file else None

    def locate(self, tensor: Any) -> Span:
        self._register(tensor)
        (location, offset, length), name = extent(tensor), to_text(tensor.name)
        if (source := self.files[location]) is None:
            message = f'the data of "{name}" should be in "{location}" beside the model, and is not'
            help = None if self._model.path else "load the model from its file, not from bytes"
            raise error("missing_external_data", message, self.model_name, help)
        if offset is None or length is None:
            message = f'the data of "{name}" has no valid offset and length'
            raise error("bad_external_data", message, self.model_name)
        if offset + length > source.size:
            message = f'the data of "{name}" is not within this file of {source.size:,} bytes'
            raise error("bad_external_data", message, source.name)
        return Span(source, offset, length)

    def _path(self, location: str, name: str) -> Path | None:
        model = self._model.path
        if is_relative(location):
            if model is None:
                return None
            path = model.parent / location
            # A download cache links a model and its data to files that are side by side.
            if stays_in(model.parent, path) or _real(path).parent == _real(model).parent:
                return path
        message = f'the data of "{name}" is at "{location}", outside the model\'s folder'
        raise error("bad_external_data", message, self.model_name, "move it beside the model")


def is_relative(location: str) -> bool:
    return "\0" not in location and not Path(location).anchor and ".." not in Path(location).parts


def stays_in(folder: Path, path: Path) -> bool:
    """Whether `path` is in `folder` once links are followed."""
    return _real(path).is_relative_to(_real(folder))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def extent(tensor: Any) -> tuple[str, int | None, int | None]:
    """Return an external tensor's location, offset and length. A bad number is None."""
    entries = {to_text(entry.key): to_text(entry.value) for entry in tensor.external_data}
    offset, length = (
        int(text) if text.isdecimal() and len(text) <= _MOST_DIGITS else None
        for text in (entries.get(key, "").strip() or "0" for key in ("offset", "length"))
    )
    return entries.get("location", ""), offset, raw_length(tensor) if length == 0 else length


def external_tensors(file: ModelFile) -> Iterator[Any]:
    """Yield each TensorProto with external data: initializers, and those at any depth."""
    heads = (stored.head for stored in file.graph.initializers if not stored.is_plain)
    yield from (head for head in heads if head.data_location == EXTERNAL)
    records = file.graph.nodes if may_be_external(b"".join(file.graph.nodes)) else []
    nodes = map(messages.raw("NodeProto").FromString, filter(may_be_external, records))
    for message in (*nodes, *file.graph.header.sparse_initializer, file.header):
        yield from external_within(message)


def external_within(message: Any) -> list[Any]:
    if not may_be_external(message.SerializeToString()):
        return []
    return [tensor for tensor in within(message, "TensorProto") if tensor.data_location == EXTERNAL]


def may_be_external(record: bytes) -> bool:
    return b"location" in record
