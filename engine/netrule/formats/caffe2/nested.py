"""Nets nested in an op's arguments."""

from collections.abc import Iterator

from netrule.formats.caffe2 import messages, text
from netrule.formats.caffe2.net_file import VALUES, NetFile, read_binary
from netrule.formats.protobuf import to_bytes
from netrule.formats.source import Source
from netrule.graph.settings import Settings


def nested_nets(settings: Settings, path: str) -> Iterator[tuple[str, int, NetFile]]:
    """Yield each nested net with the name of its argument and its index there."""
    declared = settings.signature.args if settings.signature else {}
    for name, value, encoded in settings.stored:
        nets: list[bytes] = []
        if value is None and not encoded.startswith(VALUES):
            argument = messages.shallow("Argument").FromString(encoded)
            nets = [argument.n] if argument.HasField("n") else list(argument.nets)
        elif isinstance(value, str) and value and name in declared and declared[name].type == "net":
            parsed = text.parse(to_bytes(value), f"{path}, argument {name} of a {settings.type}")
            nets = [parsed.SerializePartialToString()]
        for index, net in enumerate(nets):
            yield name, index, read_binary(Source(path, net))
