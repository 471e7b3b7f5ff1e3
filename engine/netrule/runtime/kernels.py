"""Which NumPy function runs an op: a built-in kernel, or one that the user registered."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from netrule.errors import Diagnostic, Place
from netrule.graph.program import Op, Program
from netrule.ops.fallback import has_reference
from netrule.ops.registry import as_results, find_kernel, is_onnx

Kernel = Callable[..., Any]

_user_kernels: dict[str, Kernel] = {}


class OpFailure(Exception):
    """An op could not work on its inputs."""

    def __init__(self, op: Op, cause: object) -> None:
        super().__init__(f"{op}: {cause}")
        self.op = op


def register_kernel(op_type: str, function: Kernel) -> None:
    """Run ops of a type that netrule has no kernel for as `function(*inputs, **arguments)`.

    The function gets its own copies of the inputs, and those of the op's arguments that it
    declares. It returns an array, or a tuple of them.
    """
    # Evaluating the annotations would fail on names imported only for type checking.
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    def kernel(op: Op, *inputs: Any) -> Any:
        declared = keywords.union(positional[len(inputs) :])
        args = {name: value for name, value in op.args.items() if takes_all or name in declared}
        if is_onnx(op):
            args.pop("node", None)
        results = function(*map(deepcopy, inputs), **args)
        return tuple(np.asarray(r) if np.isscalar(r) else r for r in as_results(results))

    _user_kernels[op_type] = kernel


def kernel_for(op: Op) -> Kernel | None:
    """Return our own kernel or the user's. An ONNX op may run without either."""
    if own := find_kernel(op.kind):
        return own
    return None if op.problem or has_reference(op) else _user_kernels.get(op.type)


def unrunnable_ops(program: Program, ops: Iterable[Op] | None = None) -> list[Diagnostic]:
    """Return why any of `ops`, or of all the program's, cannot run: one diagnostic per cause."""
    places: dict[tuple[str, str | None], list[str]] = {}
    for op, place in _with_nested(program.ops if ops is None else ops, ""):
        if kernel_for(op) is None and not has_reference(op):
            places.setdefault((op.type, op.problem), []).append(place)
    diagnostics = []
    for (type, problem), (first, *others) in places.items():
        subject = f"{first} and {len(others)} more like it" if others else first
        message = f"{subject} cannot run: {problem or f'there is no kernel for {type}'}"
        call = f'netrule.register_kernel("{type}", ...)'
        help = None if problem else f"add one with {call}, in a command by --kernels FILE.py"
        diagnostics.append(Diagnostic("cannot_run", message, Place(program.path), help))
    return diagnostics


def _with_nested(ops: Iterable[Op], within: str) -> Iterator[tuple[Op, str]]:
    for op in ops:
        yield op, f"{op}{within}"
        for argument, net in op.nets.items():
            yield from _with_nested(net.ops, f" in {argument} of {op}{within}")
