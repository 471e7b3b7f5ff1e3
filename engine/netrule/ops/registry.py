"""Shape rules and NumPy kernels, by kind.

Both take the op, then one positional argument per input, and return one result or a tuple. A
result beyond the op's outputs is dropped. A kernel never writes to its inputs.
"""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim


class OpError(Exception):
    """An op cannot work on its inputs. The message gives the cause; the caller adds the place."""


class Invalid(OpError):
    """The inputs are wrong for any kernel, or past a limit, so `onnx.reference` is not tried."""


class SizeMismatch(Invalid):
    """Two sizes that must be equal are not. Where one follows from the data, it comes first."""

    def __init__(self, message: str, found: int, wanted: int) -> None:
        super().__init__(message)
        self.found, self.wanted = found, wanted


class Known(NamedTuple):
    """What a shape rule knows about an input. Any part may be None."""

    dtype: str | None
    shape: tuple[Dim, ...] | None
    value: Callable[[], Array] | None = None
    """Reads the value, if it is known before the run."""
    sizes: Array | None = None
    """The value of a small integer tensor that is known only in part, as an array of `Dim`."""


_kernels: dict[str, Callable[..., Any]] = {}
_shape_rules: dict[str, Callable[..., Any]] = {}


def is_onnx(op: Op) -> bool:
    """Return whether the op is an ONNX node. On some values, ONNX and Caffe2 differ."""
    return hasattr(op.args.get("node"), "dialect")


def as_results(returned: Any) -> tuple[Any, ...]:
    """Return what a kernel returned as a tuple. A list is one result: a sequence."""
    return returned if isinstance(returned, tuple) else (returned,)


def kernel[Function: Callable[..., Any]](*kinds: str) -> Callable[[Function], Function]:
    """Register `function(op, *values)` as the NumPy kernel of `kinds`."""
    return _registrar(_kernels, kinds)


def shape_rule[Function: Callable[..., Any]](*kinds: str) -> Callable[[Function], Function]:
    """Register `function(op, *known)`, which returns each output's TensorType or raises OpError."""
    return _registrar(_shape_rules, kinds)


def find_kernel(kind: str | None) -> Callable[..., Any] | None:
    _import_families()
    return _kernels.get(kind or "")


def find_shape_rule(kind: str | None) -> Callable[..., Any] | None:
    _import_families()
    return _shape_rules.get(kind or "")


def _registrar[Function: Callable[..., Any]](
    table: dict[str, Callable[..., Any]], kinds: tuple[str, ...]
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(kinds, function))
        return function

    return register


@cache
def _import_families() -> None:
    package = import_module("netrule.ops.families")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
