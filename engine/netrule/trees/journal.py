"""Remember what has been written into a tree, so that a later run can go on from there."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from netrule.errors import unwritable
from netrule.formats.listing import stamp_of


class Journal:
    """A line of JSON for each finished model. A line that a kill cut short costs only its work."""

    def __init__(self, out: Path, recipe: str) -> None:
        self.path, self._recipe = out / ".netrule-journal", recipe
        self._entries: dict[str, Any] = {}
        with suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, TypeError, LookupError):
                    entry = json.loads(line)
                    self._entries[entry["to"]] = entry

    def recall(self, destination: Path, source: str) -> Sequence[Any] | None:
        """Return the figures of a model, if it and its result are as they were."""
        entry = self._entries.get(str(destination), {})
        if (entry.get("recipe"), entry.get("from")) != (self._recipe, source):
            return None
        is_untouched = all(stamp_of(path) == stamp for path, stamp in entry["files"].items())
        return entry["figures"] if is_untouched else None

    def note(
        self, destination: Path, source: str, files: Iterable[Path], figures: Sequence[Any]
    ) -> None:
        stamps = {str(path): stamp_of(path) for path in files}
        entry = {"to": str(destination), "recipe": self._recipe, "from": source, "files": stamps}
        self._append(json.dumps(entry | {"figures": figures}))

    def begin(self) -> None:
        """Mark the folder as one that netrule writes, and end any line that was cut short."""
        self._append("")

    def _append(self, line: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write(f"{line}\n")
        except OSError as problem:
            raise unwritable(problem, self.path.parent) from None
