"""Write an ONNX model to disk piece by piece, so that its weights are never all in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from netrule.formats import wire
from netrule.formats.atomic import Writer
from netrule.formats.onnx import messages, tensors
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.messages import GRAPH_FIELD, INITIALIZER_FIELD, NODE_FIELD, RAW_DATA_FIELD
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.tensors import EXTERNAL, Initializer
from netrule.formats.onnx.write import around_graph
from netrule.formats.protobuf import to_bytes
from netrule.formats.source import Span
from netrule.graph.tensors import Tensor

MAX_MODEL_BYTES = 2**31 - 1
"""Protobuf's own limit. Past it, weights go to a file of their own."""
_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 4096


class Piece(NamedTuple):
    """Bytes that are made only when they are written."""

    length: int
    chunks: Callable[[], Iterable[Any]]

    @classmethod
    def of(cls, data: bytes | Span) -> Piece:
        return (
            cls(data.length, data.chunks)
            if isinstance(data, Span)
            else cls(len(data), lambda: [data])
        )


def model_pieces(
    skeleton: ModelFile,
    originals: list[Initializer],
    stored: Mapping[str, Tensor],
    external: ExternalData,
    location: str | None,
) -> tuple[list[Piece], list[Piece]]:
    """Return the pieces of the model, and of its data file at `location` if it needs one."""
    entries = [
        _entry(name, tensor, originals, external) for name, tensor in stored.items() if tensor.load
    ]
    was_external = any(original.head.data_location == EXTERNAL for original in originals)
    total = skeleton.source.size + sum(
        head.ByteSize() + (data.length if data else 0) + 32 for head, data, _ in entries
    )
    if not (was_external or total > MAX_MODEL_BYTES):
        location = None
    records, data_file, offset = [], [], 0
    for head, data, record in entries:
        if location and data and data.length >= _SMALLEST_EXTERNAL:
            padding = -offset % _ALIGNMENT if data.length >= 16 * _ALIGNMENT else -offset % 64
            data_file += [Piece.of(bytes(padding)), data]
            head.data_location = EXTERNAL
            for key, value in (
                ("location", location),
                ("offset", offset + padding),
                ("length", data.length),
            ):
                head.external_data.add(key=key.encode(), value=to_bytes(str(value)))
            offset += padding + data.length
            parts = [Piece.of(head.SerializeToString())]
        elif record or not data:
            parts = [record or Piece.of(head.SerializeToString())]
        else:
            parts = [
                Piece.of(head.SerializeToString() + wire.header(RAW_DATA_FIELD, data.length)),
                data,
            ]
        records += [
            Piece.of(wire.header(INITIALIZER_FIELD, sum(part.length for part in parts))),
            *parts,
        ]
    nodes = b"".join(wire.field(NODE_FIELD, node) for node in skeleton.graph.nodes)
    body = [Piece.of(nodes), *records, Piece.of(skeleton.graph.header.SerializeToString())]
    before, after = around_graph(skeleton.header)
    start = before + wire.header(GRAPH_FIELD, sum(piece.length for piece in body))
    return [Piece.of(start), *body, Piece.of(after)], data_file


def _entry(
    name: str, tensor: Tensor, originals: list[Initializer], external: ExternalData
) -> tuple[Any, Piece | None, Piece | None]:
    """Return a tensor without its raw data, that data, and its record if that can be copied."""
    if tensor.fill != "initializer":
        return (
            tensors.tensor_head(name, tensor.type),
            Piece(tensor.type.bytes or 0, partial(_raw, tensor)),
            None,
        )
    stored = originals[tensor.record]
    head = messages.raw("TensorProto").FromString(stored.head.SerializeToString())
    bulk: bytes | Span | None = stored.bulk or head.raw_data or None
    if head.data_location == EXTERNAL:
        bulk = external.locate(head)
    is_copy = head.data_location != EXTERNAL and stored.name == name
    for field in ("raw_data", "external_data", "data_location"):
        head.ClearField(field)
    head.name = to_bytes(name)
    return (
        head,
        None if bulk is None else Piece.of(bulk),
        Piece.of(stored.record) if is_copy else None,
    )


def _raw(tensor: Tensor) -> Iterator[memoryview]:
    value = tensor.load() if tensor.load else None
    assert isinstance(value, np.ndarray)
    yield tensors.raw_bytes(value)


def chunks(pieces: Iterable[Piece]) -> Iterator[Any]:
    return (chunk for piece in pieces for chunk in piece.chunks())


def writer(pieces: Iterable[Piece]) -> Writer:
    def write(file: BinaryIO) -> None:
        file.writelines(chunks(pieces))

    return write


def copies(external: ExternalData, locations: Iterable[str], folder: Path) -> dict[Path, Writer]:
    """Return writers that put data files beside a saved model, unless they are there already."""
    writers = {}
    for location in locations:
        source, target = external.files[location], folder / location
        if source and source.path and not (target.exists() and target.samefile(source.path)):
            writers[target] = writer([Piece.of(Span(source, 0, source.size))])
    return writers
