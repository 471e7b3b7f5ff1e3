"""Where a saved model and its data go. No data replaces a file but the old output's own."""

import os
from collections.abc import Collection
from functools import cache
from itertools import count
from pathlib import Path

from netrule.errors import NetruleError, error
from netrule.formats.onnx.external import ExternalData, extent, external_tensors, stays_in
from netrule.formats.onnx.model_file import read_model
from netrule.formats.source import Source, Span


def check_destination(path: Path, as_text: bool) -> None:
    if as_text or path.suffix.lower() != ".onnx" or path.is_dir():
        message = "an ONNX model is saved as a binary file whose name ends in .onnx"
        help = "leave out --text" if as_text else "name such a file, as in -o model.onnx"
        raise error("unwritable_file", message, str(path), help)


def data_location(model: Path, sources: Collection[Path]) -> str:
    """Return `NAME.data`, or if another file has that name, the first free `NAME.1.data`…"""
    own = cache(lambda: _locations_in(model))
    names = (f"{model.name}{f'.{number}' if number else ''}.data" for number in count())

    def is_free(name: str) -> bool:
        path = model.with_name(name)
        if path.is_file() and not path.is_symlink() and name in own():
            return not any(source.exists() and path.samefile(source) for source in sources)
        return not os.path.lexists(path)

    return next(filter(is_free, names))


def copies(external: ExternalData, model: Path) -> dict[Path, Span] | None:
    """Return the data files to copy beside an unchanged model, or None if a place is taken."""
    result = {}
    for location, source in external.files.items():
        if source is None:
            continue
        target, whole = model.parent / location, Span(source, 0, source.size)
        if target.is_relative_to(model) or not stays_in(model.parent, target.parent):
            return None
        if not os.path.lexists(target):
            if any(os.path.lexists(p) and not p.is_dir() for p in target.parents):
                return None
            result[target] = whole
        elif not _holds(target, whole):
            return None
    return result


def _holds(path: Path, data: Span) -> bool:
    if not path.is_file() or path.stat().st_size != data.length:
        return False
    if data.source.path and data.source.path.exists() and path.samefile(data.source.path):
        return True
    there = Span(Source(str(path), path), 0, data.length)
    return all(ours == theirs for ours, theirs in zip(data.chunks(), there.chunks(), strict=True))


def _locations_in(model: Path) -> set[str]:
    try:
        file = read_model(Source(str(model), model))
    except NetruleError:
        return set()
    return {extent(tensor)[0] for tensor in external_tensors(file)}
