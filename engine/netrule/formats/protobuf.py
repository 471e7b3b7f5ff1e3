"""A format's protobuf classes, in private pools so that they never clash with the format's own."""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from netrule.resources import SCHEMA

MAX_MESSAGE_BYTES = 2**31 - 1
"""Protobuf's own limit."""

_Field = descriptor_pb2.FieldDescriptorProto


class Messages(NamedTuple):
    """The messages of `schema/PACKAGE.proto`."""

    package: str

    def public(self, name: str) -> Any:
        """Return the class of a message as it is declared."""
        return _class(self.package, name, ())

    def raw(self, name: str) -> Any:
        """Return the class with bytes for strings: names in real files need not be UTF-8."""
        return _class(self.package, name, (_Field.TYPE_STRING,))

    def shallow(self, name: str) -> Any:
        """Return the class with bytes for strings and for nested messages, which stay unparsed."""
        return _class(self.package, name, (_Field.TYPE_STRING, _Field.TYPE_MESSAGE))


def to_text(data: bytes) -> str:
    """Decode a name so that `to_bytes` gives it back, whatever bytes it has."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


@cache
def _class(package: str, name: str, as_bytes: tuple[int, ...]) -> Any:
    descriptor = _pool(package, as_bytes).FindMessageTypeByName(f"{package}.{name}")
    return message_factory.GetMessageClass(descriptor)


@cache
def _pool(package: str, as_bytes: tuple[int, ...]) -> Any:
    encoded = (SCHEMA / f"{package}.desc").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(encoded).file
    messages = list(file.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            # Protobuf reads a message that lacks a required field, but then refuses to write it.
            if as_bytes and field.label == _Field.LABEL_REQUIRED:
                field.label = _Field.LABEL_OPTIONAL
            if field.type in as_bytes:
                field.type = _Field.TYPE_BYTES
                field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool
