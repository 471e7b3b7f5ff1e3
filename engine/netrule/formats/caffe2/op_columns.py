"""Decode many OperatorDef records at once, into columns of ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from ptars import HandlerPool

from netrule.formats.caffe2 import messages
from netrule.graph.columns import objects, ranks
from netrule.graph.tensors import Array


class Coded(NamedTuple):
    """A column as an index into its distinct values."""

    codes: Array
    values: list[Any]


class Lists(NamedTuple):
    """A list of ids for each op, end to end."""

    items: Array
    counts: Array

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def slots(self) -> Array:
        return ranks(self.counts)


@dataclass(frozen=True)
class OpColumns:
    names: list[str]
    """The blob names that `inputs`, `outputs` and `controls` index."""
    inputs: Lists
    outputs: Lists
    controls: Lists
    type: Coded
    args: Coded
    """Each value is a tuple of encoded arguments."""
    engine: Coded
    device: Coded
    op_name: Array
    is_gradient: Array


def decode(records: Sequence[bytes]) -> OpColumns:
    """Return the columns of `records`, which must be well formed."""
    batch = _handler().list_to_record_batch(records)
    blob_lists = [batch[field] for field in ("input", "output", "control_input")]
    names = _coded(pa.concat_arrays([column.flatten() for column in blob_lists]))
    ends = np.cumsum([len(column.flatten()) for column in blob_lists])
    inputs, outputs, controls = (
        Lists(items, np.diff(column.offsets.to_numpy()).astype(np.int64))
        for items, column in zip(np.split(names.codes, ends[:-1]), blob_lists, strict=True)
    )
    op_name = _as_text(_coded(batch["name"]))
    return OpColumns(
        names=_as_text(names).values,
        inputs=inputs,
        outputs=outputs,
        controls=controls,
        type=_as_text(_coded(batch["type"])),
        args=_argument_sets(batch["arg"]),
        engine=_as_text(_coded(batch["engine"])),
        device=_coded(batch["device_option"]),
        op_name=objects(op_name.values)[op_name.codes],
        is_gradient=batch["is_gradient_op"].to_numpy(zero_copy_only=False).astype(bool),
    )


def _argument_sets(column: pa.ListArray) -> Coded:
    """Code each argument, then each op's list of codes, viewed as one string of bytes."""
    arguments = _coded(column.flatten())
    offsets = pa.py_buffer(column.offsets.to_numpy().astype(np.int64) * arguments.codes.itemsize)
    buffers = [None, offsets, pa.py_buffer(arguments.codes)]
    sets = _coded(pa.Array.from_buffers(pa.large_binary(), len(column), buffers))
    lookup = arguments.values.__getitem__
    return Coded(sets.codes, [tuple(map(lookup, memoryview(s).cast("q"))) for s in sets.values])


def _coded(column: pa.Array) -> Coded:
    encoded = column.dictionary_encode(null_encoding="encode")
    values = [value or b"" for value in encoded.dictionary.to_numpy(zero_copy_only=False)]
    return Coded(encoded.indices.to_numpy().astype(np.int64), values)


def _as_text(column: Coded) -> Coded:
    return Coded(column.codes, list(map(messages.to_text, column.values)))


@cache
def _handler() -> Any:
    descriptor = messages.shallow("OperatorDef").DESCRIPTOR
    return HandlerPool([descriptor.file]).get_for_message(descriptor)
