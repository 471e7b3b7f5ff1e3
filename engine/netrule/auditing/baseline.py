"""The findings that a team has accepted for now, so that only new ones fail."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from netrule.errors import error
from netrule.formats.atomic import write_files
from netrule.text.inert import json_text

_VERSION_KEY, _VERSION = "netrule_baseline", 1
_MOST = 2**62


class Key(NamedTuple):
    """Names a finding without its op's position or its line, which any edit can move."""

    path: str
    """From the baseline's folder, with forward slashes."""
    check: str
    subject: str


Baseline = Mapping[Key, int]


def read_baseline(path: Path, may_be_new: bool) -> Baseline:
    help = "make it with `netrule audit --update-baseline`"
    try:
        text = path.read_text(encoding="utf-8-sig")
        if may_be_new and not text:
            return {}
        document = json.loads(text)
        if (version := document[_VERSION_KEY]) != _VERSION:
            if type(version) is not int:
                raise ValueError(f'its "{_VERSION_KEY}" is {json.dumps(version)}, not a version')
            message = f"its version is {version}, and this netrule reads {_VERSION}"
            raise error("bad_baseline", message, str(path), "upgrade netrule")
        return {
            _key(entry): max(0, min(int(entry["count"]), _MOST)) for entry in document["findings"]
        }
    except OSError as problem:
        if may_be_new and isinstance(problem, FileNotFoundError):
            return {}
        raise error("bad_baseline", str(problem.strerror), str(path), help) from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as problem:
        cause = f"it has no {problem}" if isinstance(problem, KeyError) else problem
        help = f"mend it, or delete it and {help}"
        raise error("bad_baseline", f"this is not a baseline: {cause}", str(path), help) from None


def _key(entry: Mapping[str, object]) -> Key:
    if odd := [name for name in Key._fields if not isinstance(entry[name], str)]:
        raise ValueError(f'the "{odd[0]}" of {json.dumps(entry)[:200]} is no text')
    # Encoding refuses half of a surrogate pair.
    return Key(*(str(entry[name]).encode().decode() for name in Key._fields))


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write one sorted entry a line, so that it diffs and merges well."""
    entries = (json_text(key._asdict() | {"count": baseline[key]}) for key in sorted(baseline))
    lines = ",".join(f"\n  {entry}" for entry in entries)
    text = f'{{"{_VERSION_KEY}": {_VERSION}, "findings": [{lines}\n]}}\n'
    write_files({path: lambda file: file.write(text.encode())})
