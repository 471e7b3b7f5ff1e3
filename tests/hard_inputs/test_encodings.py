"""Protobuf lets a message be encoded in many ways, and each must read as the same model."""

import struct
from random import Random

import numpy as np
import pytest

import netrule
from fuzzing import nets
from netrule.database.rows import tables_of
from netrule.formats import wire
from netrule.formats.caffe2 import messages as caffe2
from netrule.formats.onnx import messages as onnx
from support.onnx_files import branching, conv_and_norm

TABLES = ("models", "nets", "ops", "blobs", "edges", "args", "tensors", "weight_values", "misfits")


def varint(value, random):
    """A varint may be longer than it needs to be."""
    short = wire.varint(value % 2**64)
    is_padded = len(short) < 4 and random.random() < 0.1
    return short[:-1] + bytes([short[-1] | 0x80, 0]) if is_padded else short


def record(field, value, random):
    """Return a value's wire type and bytes."""
    if field.type == field.TYPE_FLOAT:
        return wire.FIXED32, struct.pack("<f", value)
    if field.type == field.TYPE_DOUBLE:
        return wire.FIXED64, struct.pack("<d", value)
    if isinstance(value, int):
        return wire.VARINT, varint(value, random)
    data = value if isinstance(value, bytes) else encoded(value, random)
    return wire.LENGTH_DELIMITED, varint(len(data), random) + data


def encoded(message, random):
    """Shuffle fields, pack numbers or not, and put a stale value before a scalar."""
    queues = []
    for field, value in message.ListFields():
        values = list(value) if field.is_repeated else [value]
        if not (field.is_repeated or field.message_type) and random.random() < 0.1:
            values.insert(0, b"stale" if isinstance(value, bytes) else 1)
        records = [record(field, each, random) for each in values]
        if field.is_repeated and records[0][0] != wire.LENGTH_DELIMITED and random.random() < 0.7:
            cut = random.choice((0, len(records) // 2))
            runs = (b"".join(data for _, data in run) for run in (records[:cut], records[cut:]))
            records = [(wire.LENGTH_DELIMITED, wire.varint(len(run)) + run) for run in runs if run]
        queues.append([varint(wire.key(field.number, t), random) + data for t, data in records])
    turns = [iter(queue) for queue in queues]
    order = [turn for turn, queue in zip(turns, queues, strict=True) for _ in queue]
    random.shuffle(order)
    return b"".join(map(next, order))


def described(*parts):
    graph = netrule.load(*parts).graph
    tables = tables_of([graph], [0], TABLES)
    # Ops share the number of their settings only if those are encoded alike.
    tables["ops"] = tables["ops"].drop_columns("settings")
    rows = {(n, c): str(t[c].to_pylist()) for n, t in tables.items() for c in t.column_names}
    values = [t and str(np.asarray(t.sound_value()).tolist()) for t in graph.blobs.tensor]
    return rows | {"values": values}


@pytest.mark.parametrize("seed", range(4))
def test_every_encoding_reads_alike(seed):
    random = Random(seed)
    large = [model.SerializeToString() for model in (branching(), conv_and_norm())]
    for data in (*large, *random.sample(nets.seeds(), 25)):
        parts = nets.split(data)[:2]
        kind = caffe2.raw("NetDef") if len(parts) > 1 else onnx.raw("ModelProto")
        others = [encoded(kind.FromString(part), random) for part in parts]
        assert list(map(kind.FromString, others)) == list(map(kind.FromString, parts))
        assert described(*others) == described(*parts)
