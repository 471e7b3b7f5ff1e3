"""A declarative rule engine over a relational model of neural networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netrule.authoring import find
    from netrule.builder import NetBuilder
    from netrule.errors import Diagnostic, NetruleError
    from netrule.graph.tensors import TensorType
    from netrule.model import Model, load, load_all, sql
    from netrule.runtime import Runner, register_kernel

__all__ = [
    "Diagnostic",
    "Model",
    "NetBuilder",
    "NetruleError",
    "Runner",
    "TensorType",
    "find",
    "load",
    "load_all",
    "register_kernel",
    "sql",
]

# Imported on first use, so that `netrule --help` pays for none of them.
_HOMES = {
    "authoring": ("find",),
    "builder": ("NetBuilder",),
    "errors": ("Diagnostic", "NetruleError"),
    "graph.tensors": ("TensorType",),
    "model": ("Model", "load", "load_all", "sql"),
    "runtime": ("Runner", "register_kernel"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"netrule.{module}"), name)
    raise AttributeError(f"module 'netrule' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
