"""External data: tensors whose bytes are in another file of the model's folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from netrule.errors import error
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source, Span


class ExternalData:
    """Opens each data file once, when the model is loaded, so that a later change is noticed."""

    def __init__(self, model: Source) -> None:
        self._model, self.model_name = model, model.name
        self.files: dict[str, Source | None] = {}
        """By location. A missing file is an error only when a value is needed."""

    def register(self, tensor: Any) -> None:
        location = _entries(tensor).get("location", "")
        if location not in self.files:
            path = self._path(location, to_text(tensor.name))
            self.files[location] = Source(str(path), path) if path and path.is_file() else None

    def locate(self, tensor: Any) -> Span:
        self.register(tensor)
        entries, name = _entries(tensor), to_text(tensor.name)
        location = entries.get("location", "")
        if (source := self.files[location]) is None:
            message = f'the data of "{name}" should be in "{location}" beside the model, and is not'
            raise error("missing_external_data", message, self._model.name)
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", source.size - offset))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0 or offset + length > source.size:
            message = f'the data of "{name}" is not within this file of {source.size:,} bytes'
            raise error("bad_external_data", message, source.name)
        return Span(source, offset, length)

    def _path(self, location: str, name: str) -> Path | None:
        if self._model.path is None:
            return None
        folder = self._model.path.parent
        path = folder / location
        # A model that is itself a link, as in a download cache, has its data beside its target.
        homes = folder.resolve(), self._model.path.resolve().parent
        inside = (
            "\0" not in location
            and not Path(location).is_absolute()
            and ".." not in Path(location).parts
        )
        if not inside or not any(path.resolve().is_relative_to(home) for home in homes):
            message = f'the data of "{name}" is at "{location}", outside the model\'s folder'
            raise error("bad_external_data", message, self._model.name, "move it beside the model")
        return path


def _entries(tensor: Any) -> dict[str, str]:
    return {to_text(entry.key): to_text(entry.value) for entry in tensor.external_data}
