"""Write an ONNX model to disk piece by piece, so that its weights are never all in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from netrule.errors import error
from netrule.formats import wire
from netrule.formats.atomic import Writer
from netrule.formats.encoding import framed
from netrule.formats.onnx import messages, tensors
from netrule.formats.onnx.external import ExternalData, external_within, may_be_external
from netrule.formats.onnx.messages import GRAPH_FIELD, INITIALIZER_FIELD, NODE_FIELD, RAW_DATA_FIELD
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.tensors import EXTERNAL, SPARSE, Initializer
from netrule.formats.onnx.write import around_graph
from netrule.formats.protobuf import MAX_MESSAGE_BYTES, to_bytes
from netrule.formats.source import Span
from netrule.graph.tensors import Tensor, TensorType, is_repetition

_SMALLEST_EXTERNAL = 1024
"""Shape inference reads small tensors, and only those that are in the model's own file."""
_PAGE, _CACHE_LINE = 4096, 64
_NAME_FIELD = 8


class Piece(NamedTuple):
    """Bytes that are made only when they are written."""

    length: int
    chunks: Callable[[], Iterable[Any]]

    @classmethod
    def of(cls, data: bytes | bytearray | Span) -> Piece:
        if isinstance(data, Span):
            return cls(data.length, data.chunks)
        return cls(len(data), lambda: [data])


def model_pieces(
    skeleton: ModelFile,
    originals: list[Initializer],
    stored: Mapping[str, Tensor],
    external: ExternalData,
    location: str | None,
) -> tuple[list[Piece], list[Piece]]:
    """Return the pieces of the model, and of its data file at `location` if it needs one."""
    # Weights stay inside a model that had them there, for as long as they fit.
    for place in dict.fromkeys([location if external.files else None, location]):
        layout = _Layout(external, place)
        model = layout.model(skeleton, originals, stored)
        if _length(model) <= MAX_MESSAGE_BYTES:
            return model, layout.data
    message = f"one protobuf message holds {MAX_MESSAGE_BYTES:,} bytes, and this model needs more"
    help = None if location else "save it to a file, which puts its weights beside it"
    raise error("too_large", message, external.model_name, help)


class _Layout:
    """Puts large tensors in one data file, or all in the model if there is no `location`."""

    def __init__(self, external: ExternalData, location: str | None) -> None:
        self._external, self._location = external, location
        self.data: list[Piece] = []
        self._end = 0

    def model(
        self, skeleton: ModelFile, originals: list[Initializer], stored: Mapping[str, Tensor]
    ) -> list[Piece]:
        parse = messages.raw("NodeProto").FromString
        nodes = (
            self._relocated(parse(node)).SerializeToString() if may_be_external(node) else node
            for node in skeleton.graph.nodes
        )
        body: list[Piece] = []
        ready = bytearray(framed(NODE_FIELD, nodes))
        for name, tensor in stored.items():
            if record := self._short_record(name, tensor, originals):
                ready += wire.header(INITIALIZER_FIELD, len(record))
                ready += record
            elif tensor.load and tensor.fill != SPARSE:
                parts = self._initializer(name, tensor, originals)
                ready += wire.header(INITIALIZER_FIELD, _length(parts))
                body += [Piece.of(ready), *parts]
                ready = bytearray()
        body.append(Piece.of(ready))
        body.append(Piece.of(self._relocated(deepcopy(skeleton.graph.header)).SerializeToString()))
        before, after = around_graph(self._relocated(deepcopy(skeleton.header)))
        return [Piece.of(before + wire.header(GRAPH_FIELD, _length(body))), *body, Piece.of(after)]

    def _short_record(self, name: str, tensor: Tensor, originals: list[Initializer]) -> bytes:
        """Return an initializer that is in memory already and stays in the model, or else b""."""
        if tensor.fill == "initializer":
            original = originals[tensor.record]
            is_ready = original.is_plain and original.is_whole and original.name == name
            return original.encoded if is_ready and self._location is None else b""
        if tensor.fill or not tensor.load:
            return b""
        before, after, length = _around_name(tensor.type)
        if length >= (_SMALLEST_EXTERNAL if self._location else _PAGE):
            return b""
        data = (tensor.peek and tensor.peek(length)) or next(_raw(tensor))
        return b"".join((before, wire.field(_NAME_FIELD, to_bytes(name)), after, data))

    def _initializer(self, name: str, tensor: Tensor, originals: list[Initializer]) -> list[Piece]:
        if tensor.fill != "initializer":
            head = tensors.tensor_head(name, tensor.type)
            data = Piece(tensor.type.bytes or 0, partial(_raw, tensor))
        else:
            original = originals[tensor.record]
            head, raw = deepcopy(original.head), original.bulk or original.head.raw_data
            head.name = to_bytes(name)
            data = Piece.of(self._external.locate(head) if head.data_location == EXTERNAL else raw)
            if head.data_location != EXTERNAL and not self._goes_out(data):
                if original.name == name:
                    return [Piece.of(original.record)]
                whole = type(head).FromString(original.record.read())
                whole.name = head.name
                return [Piece.of(whole.SerializeToString())]
        if self._place(head, data):
            return [Piece.of(head.SerializeToString())]
        return [Piece.of(head.SerializeToString() + wire.header(RAW_DATA_FIELD, data.length)), data]

    def _relocated(self, message: Any) -> Any:
        for tensor in external_within(message):
            span = self._external.locate(tensor)
            if not self._place(tensor, Piece.of(span)):
                tensor.raw_data = span.read()
        return message

    def _goes_out(self, data: Piece) -> bool:
        return self._location is not None and data.length >= _SMALLEST_EXTERNAL

    def _place(self, head: Any, data: Piece) -> bool:
        """Point a tensor at a place in the data file. If it gets none, it is left without data."""
        for field in ("raw_data", "external_data", "data_location"):
            head.ClearField(field)
        if not self._goes_out(data):
            return False
        # Runtimes map large tensors, which must then start on a page.
        padding = -self._end % (_PAGE if data.length >= 16 * _PAGE else _CACHE_LINE)
        offset = self._end + padding
        self.data += [Piece.of(bytes(padding)), data]
        self._end = offset + data.length
        head.data_location = EXTERNAL
        entries = {"location": self._location, "offset": offset, "length": data.length}
        for key, value in entries.items():
            head.external_data.add(key=key.encode(), value=to_bytes(str(value)))
        return True


@lru_cache(1024)
def _around_name(type: TensorType) -> tuple[bytes, bytes, int]:
    """Return what precedes a TensorProto's name and its raw data, and the length of that data."""
    head, length = tensors.tensor_head("", type), type.bytes or 0
    head.ClearField("name")
    return head.SerializeToString(), wire.header(RAW_DATA_FIELD, length), length


def _length(pieces: Iterable[Piece]) -> int:
    return sum(piece.length for piece in pieces)


def _raw(tensor: Tensor) -> Iterator[memoryview]:
    value = tensor.load() if tensor.load else None
    assert isinstance(value, np.ndarray)
    if is_repetition(value) and value.size > tensors.MAX_DENSE_ELEMENTS:
        limit = f"{tensors.MAX_DENSE_ELEMENTS:,} elements"
        raise error("too_large", f"a constant fill of {tensor.type} is past the limit of {limit}")
    yield tensors.raw_bytes(value)


def chunks(pieces: Iterable[Piece]) -> Iterator[Any]:
    return (chunk for piece in pieces for chunk in piece.chunks())


def writer(pieces: Iterable[Piece]) -> Writer:
    def write(file: BinaryIO) -> None:
        file.writelines(chunks(pieces))

    return write
