"""The settings of an audit, from `netrule.toml` or `pyproject.toml`."""

import os
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from netrule.arguments import PathLike
from netrule.auditing.paths import matcher
from netrule.auditing.result import SEVERITIES
from netrule.errors import Diagnostic, NetruleError, Place, error, suggest, unreadable

FILE_NAME = "netrule.toml"
_PROJECT_FILE = "pyproject.toml"
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Config:
    """A file's keys are these names, with hyphens."""

    rules: Sequence[str] = ()
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    targets: Sequence[str] = ()
    weights: bool = False
    baseline: str | None = None
    fail_on: str = "error"
    per_path_ignores: Mapping[str, Sequence[str]] = field(default_factory=dict)
    severity: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, object] = field(default_factory=dict)
    path: Path | None = None
    """The file, whose folder the patterns of paths start from."""

    def matcher(self, patterns: Iterable[str]) -> Callable[[PathLike, PathLike, bool], bool]:
        assert self.path is not None
        return matcher(patterns, self.path)


def find_config(paths: Sequence[Path]) -> Config:
    """Return the nearest configuration at or above the working folder, or else above `paths`."""
    common = Path(os.path.commonpath([path.resolve() for path in paths]))
    for start in (Path.cwd(), common):
        for folder in (start, *start.parents):
            # In any letter case, as on the systems whose file names ignore it.
            for path in (folder / FILE_NAME, *sorted(folder.glob(FILE_NAME, case_sensitive=False))):
                if path.is_file():
                    return read_config(path)
            project = folder / _PROJECT_FILE
            # Another tool's mistakes are no concern of ours, unless it names us, even in UTF-16.
            is_readable = os.access(project, os.R_OK) and project.is_file()
            is_ours = is_readable and b"netrule" in project.read_bytes().replace(b"\0", b"")
            if is_ours and (keys := _keys(project)) is not None:
                return _checked(keys, project)
    return Config()


def read_config(path: Path) -> Config:
    if (keys := _keys(path)) is None:
        raise error("bad_config", "this file has no [tool.netrule]", str(path))
    return _checked(keys, path)


def _keys(path: Path) -> Any:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise error("too_large", f"this may have at most {_MAX_BYTES:,} bytes", str(path))
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as problem:
        raise unreadable(problem, path) from None
    except UnicodeError as problem:
        message = f"this is not UTF-8 text: {problem}"
        raise error("bad_config", message, str(path), "save it as UTF-8") from None
    except (ValueError, RecursionError) as problem:
        raise error("bad_config", f"this is not valid TOML: {problem}", str(path)) from None
    tool = document.get("tool")
    if isinstance(tool, dict) and "netrule" in tool:
        return tool["netrule"]
    return None if path.name == _PROJECT_FILE else document


def _texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _table_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


_LIST = ('a list of texts, as in ["a", "b"]', _texts)
_FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "weights": ("true or false", lambda value: isinstance(value, bool)),
    "baseline": ("a file's name", lambda value: isinstance(value, str)),
    "fail_on": (f"one of {', '.join(SEVERITIES)}", SEVERITIES.__contains__),
    "per_path_ignores": ('a table with lines such as "old/" = ["dead_op"]', _table_of(_texts)),
    "severity": (
        'a table with lines such as dead_op = "error"',
        _table_of(SEVERITIES.__contains__),
    ),
    "parameters": (
        "a table with lines such as limit = 5",
        _table_of(lambda value: isinstance(value, str | int | float)),
    ),
}


def _checked(keys: Any, path: Path) -> Config:
    if not isinstance(keys, dict):
        raise error("bad_config", "tool.netrule must be a table", str(path))
    known = {f.name.replace("_", "-"): f.name for f in fields(Config) if f.name != "path"}
    values, problems = {}, []
    for key, value in keys.items():
        name = known.get(key.replace("_", "-"))
        if name is None:
            message = f'there is no setting "{key}"'
            help = suggest(key, known) or f"the settings are {', '.join(known)}"
            problems.append(Diagnostic("bad_config", message, Place(str(path)), help))
            continue
        form, fits = _FORMS.get(name, _LIST)
        if not fits(value):
            problems.append(Diagnostic("bad_config", f'"{key}" takes {form}', Place(str(path))))
        values[name] = value
    if problems:
        raise NetruleError(*problems)
    config = Config(**values, path=path)

    def beside(name: str) -> str:
        """Return a file's path from here. A name that is no file's is built in."""
        is_file = (path.parent / name).is_file() or "." in name
        return str(path.parent / name) if is_file else name

    return replace(
        config,
        rules=list(map(beside, config.rules)),
        targets=list(map(beside, config.targets)),
        baseline=config.baseline and str(path.parent / config.baseline),
    )
