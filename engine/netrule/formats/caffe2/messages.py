"""Caffe2's protobuf classes, in private pools so that they never clash with Caffe2's own."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from netrule.resources import SCHEMA

_Field = descriptor_pb2.FieldDescriptorProto

OP_FIELD = 2
ARG_FIELD = 5


def public(name: str) -> Any:
    """Return the class of a message as `schema/caffe2.proto` declares it."""
    return _class(name, frozenset())


def raw(name: str) -> Any:
    """Return the class with bytes for strings: names in real files need not be UTF-8."""
    return _class(name, frozenset({_Field.TYPE_STRING}))


def shallow(name: str) -> Any:
    """Return the class with bytes for strings and for nested messages, which stay unparsed."""
    return _class(name, frozenset({_Field.TYPE_STRING, _Field.TYPE_MESSAGE}))


def to_text(data: bytes) -> str:
    """Decode a name so that `to_bytes` gives it back, whatever bytes it has."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


@cache
def _class(name: str, as_bytes: frozenset[int]) -> Any:
    return message_factory.GetMessageClass(_pool(as_bytes).FindMessageTypeByName(f"caffe2.{name}"))


@cache
def _pool(as_bytes: frozenset[int]) -> Any:
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(
        (SCHEMA / "caffe2.desc").read_bytes()
    ).file
    for message in file.message_type:
        for field in message.field:
            if field.type in as_bytes:
                field.type = _Field.TYPE_BYTES
                field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool
