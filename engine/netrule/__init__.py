"""A declarative rule engine over a relational model of neural networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netrule.auditing.result import Audit
    from netrule.auditing.start import audit
    from netrule.builder import NetBuilder
    from netrule.catalog.reader import Catalog
    from netrule.comparing.compare import diff
    from netrule.errors import Diagnostic, NetruleError
    from netrule.graph.tensors import TensorType
    from netrule.model import Model, load, load_all, sql
    from netrule.querying.finding import find
    from netrule.runtime import Runner, register_kernel
    from netrule.trees.mirroring import convert_all, optimize_all

__all__ = [
    "Audit",
    "Catalog",
    "Diagnostic",
    "Model",
    "NetBuilder",
    "NetruleError",
    "Runner",
    "TensorType",
    "audit",
    "convert_all",
    "diff",
    "find",
    "load",
    "load_all",
    "optimize_all",
    "register_kernel",
    "sql",
]

# Imported on first use, so that `netrule --help` pays for none of them.
_HOMES = {
    "auditing.result": ("Audit",),
    "auditing.start": ("audit",),
    "builder": ("NetBuilder",),
    "catalog.reader": ("Catalog",),
    "comparing.compare": ("diff",),
    "errors": ("Diagnostic", "NetruleError"),
    "graph.tensors": ("TensorType",),
    "model": ("Model", "load", "load_all", "sql"),
    "querying.finding": ("find",),
    "runtime": ("Runner", "register_kernel"),
    "trees.mirroring": ("convert_all", "optimize_all"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"netrule.{module}"), name)
    raise AttributeError(f"module 'netrule' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
