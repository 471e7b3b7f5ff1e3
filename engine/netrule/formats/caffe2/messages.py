"""Caffe2's protobuf classes."""

from netrule.formats.protobuf import Messages

OP_FIELD = 2
ARG_FIELD = 5

_MESSAGES = Messages("caffe2")
public, raw, shallow = _MESSAGES.public, _MESSAGES.raw, _MESSAGES.shallow
