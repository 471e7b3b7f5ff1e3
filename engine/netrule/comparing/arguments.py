"""An op's arguments as text that is equal where they mean the same."""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np

from netrule.graph.settings import Settings
from netrule.graph.tensors import Tensor


def arguments(settings: Settings, net_names: Collection[str], own_format: bool) -> dict[str, str]:
    """Return those of its kind. With `own_format`, also its type, and any that its kind ignores.

    Tensors and nested nets are left out. An op that no spelling covers has those of its file.
    """
    stored = {argument.name: argument for argument in settings.stored}
    values: dict[str, Any] = {}
    if settings.signature and settings.spelling:
        spelling = settings.spelling
        values = {name: settings.args[name] for name in settings.signature.args}
        spelt = {name for how in spelling.args.values() for name in how.names}
        spelt |= {*values, *spelling.tolerates, *spelling.ignores}
        holds_tensor = any(isinstance(value, Tensor) for value in values.values())
        others = stored.keys() - spelt if own_format and not holds_tensor else set()
        stored = {name: stored[name] for name in others}
        if own_format:
            values["op type"] = settings.type
    for name, argument in stored.items():
        if name not in net_names:
            values[name] = argument.encoded if argument.value is None else argument.value
    return {
        name: as_text(value)
        for name, value in sorted(values.items())
        if value is not None and not isinstance(value, Tensor)
    }


def as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, float):
        # Files store float32, so a default of 1e-5 must equal a stored one.
        with np.errstate(over="ignore"):
            return str(np.float32(value))
    if isinstance(value, bytes):
        return f"data with hash {hashlib.sha256(value).hexdigest()[:16]}"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()
