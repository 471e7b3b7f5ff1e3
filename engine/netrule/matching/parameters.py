"""The values of rule files' parameters."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from netrule.errors import error, suggest
from netrule.language import syntax
from netrule.language.declared_ops import constant
from netrule.language.library import Library


def parameter_value(parameter: syntax.Param, given: Mapping[str, object]) -> object:
    """Return the value given as `file.name` or as `name`, or else the default."""
    name = parameter.name
    default = None if parameter.default is None else constant(parameter.default)
    value = given.get(f"{Path(parameter.place.path).stem}.{name}", given.get(name, default))
    if value is None:
        help = f"give it with --set {name}=VALUE"
        raise error("missing_parameter", f'"{name}" has no value', parameter.place, help)
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[str(value).lower()]
        return str(value) if default is None else type(default)(str(value))
    except KeyError, ValueError:
        message = f'"{name}" takes a value like {default!r}, not {value!r}'
        raise error("bad_parameter", message, parameter.place) from None


def check_names(given: Iterable[str], libraries: Iterable[Library]) -> None:
    """Refuse a value for a parameter that no file declares."""
    known = {
        spelling
        for library in libraries
        for path in library.files
        for name in library.parameters(path)
        for spelling in (name, f"{Path(path).stem}.{name}")
    }
    for name in given:
        if name not in known:
            message = f'no rule file has a parameter "{name}"'
            raise error("unknown_parameter", message, help=suggest(name, known))
