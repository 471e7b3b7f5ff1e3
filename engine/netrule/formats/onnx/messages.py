"""ONNX's protobuf classes."""

from netrule.formats.protobuf import Messages

GRAPH_FIELD = 7
NODE_FIELD, INITIALIZER_FIELD = 1, 5
FLOAT_DATA_FIELD, RAW_DATA_FIELD = 4, 9

_MESSAGES = Messages("onnx")
raw, shallow = _MESSAGES.raw, _MESSAGES.shallow
