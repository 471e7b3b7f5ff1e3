"""Placements as Caffe2 stores them, in a DeviceOption and an engine."""

from functools import lru_cache
from typing import Any

from netrule.formats.caffe2 import messages
from netrule.formats.caffe2.storage import ROUNDING_ENGINES
from netrule.formats.protobuf import to_bytes, to_text
from netrule.graph.settings import Placement

_FIELDS = ("device_type", "device_id", "node_name", "random_seed")


@lru_cache(1024)
def read_placement(engine: str, encoded_device: bytes) -> Placement:
    option = messages.raw("DeviceOption").FromString(encoded_device)
    values = [getattr(option, name) if option.HasField(name) else None for name in _FIELDS]
    decoded: list[Any] = [to_text(v) if isinstance(v, bytes) else v for v in values]
    return Placement(engine or None, *decoded)


def changes_arithmetic(engine: str) -> bool:
    """Whether an engine, or one in a list of them, makes a float op quantize or round."""
    return any(name.strip().startswith(ROUNDING_ENGINES) for name in engine.split(","))


def net_placement(net: Any) -> Placement:
    return read_placement("", net.device_option.SerializeToString())


def write_placement(message: Any, placement: Placement) -> None:
    """Make a `messages.raw` op or net state `placement`, changing only the fields that differ."""
    for name, value, current in zip(
        _FIELDS, placement[1:], net_placement(message)[1:], strict=True
    ):
        if value is None and current is not None:
            message.device_option.ClearField(name)
        elif value != current:
            setattr(
                message.device_option, name, to_bytes(value) if isinstance(value, str) else value
            )
    if hasattr(message, "engine") and to_text(message.engine) != (placement.engine or ""):
        message.ClearField("engine")
        if placement.engine:
            message.engine = to_bytes(placement.engine)
