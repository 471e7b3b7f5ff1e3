"""Write files so that a failure leaves the old ones whole."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from netrule.errors import error

Writer = Callable[[BinaryIO], object]


def write_files(files: Mapping[Path, Writer], sources: Collection[Path] = ()) -> None:
    """Write every file beside its place, and only then move them all in. Never replace a source."""
    for path in files:
        for source in sources:
            if path.exists() and source.exists() and path.samefile(source):
                message = "this is an input, and netrule never writes onto one"
                raise error("output_is_input", message, str(path), "choose another output")
        if path.exists() and not path.is_file():
            raise error("unwritable_file", "this exists, and is not a regular file", str(path))
    drafts: dict[Path, Path] = {}
    made_folders: list[Path] = []
    try:
        for path, write in files.items():
            made_folders += [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".netrule-{secrets.token_hex(6)}")
            with drafts[path].open("xb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
        drafts, made_folders = {}, []
    except OSError as problem:
        raise error(
            "unwritable_file", f"cannot write this: {problem.strerror}", str(path)
        ) from None
    finally:
        for undo in (
            *(draft.unlink for draft in drafts.values()),
            *(f.rmdir for f in made_folders),
        ):
            with suppress(OSError):
                undo()
