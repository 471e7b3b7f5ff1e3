"""The `evaluate` action: run ops on their constant inputs while rewriting."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netrule.graph.graph import Graph
from netrule.graph.program import Op
from netrule.graph.settings import Unspellable
from netrule.graph.spill import kept
from netrule.graph.tensors import Tensor, type_of
from netrule.language.tensor_functions import MAX_ELEMENTS
from netrule.ops.registry import as_results
from netrule.rewrite.matches import Matches, Pairs

if TYPE_CHECKING:
    from netrule.ops.registry import Known


class _NoValue(Exception):
    """An op cannot be run ahead of time. The message says why."""


def op_at(graph: Graph, row: int) -> Op:
    flow, settings = graph.flow, graph.settings[graph.ops.settings[row]]
    return Op(0, settings.type, settings.kind, settings.args, flow.inputs[row], flow.outputs[row])


def evaluate(matches: Matches, ops: Pairs) -> dict[int, Tensor]:
    """Return the value of each needed output of the ops, and refuse the matches that lack one.

    An op may read the results of earlier ones, so a chain of any length takes one round.
    """
    graph, allowed = matches.graph, matches.allowed
    if not allowed[ops.match].any():
        return {}
    from netrule.ops.registry import OpError

    evaluator = _Evaluator(graph)
    ops = ops.where(np.argsort(graph.ops.position[ops.id], kind="stable"))
    reasons: dict[int, str] = {}
    with np.errstate(all="ignore"):
        for row in dict.fromkeys(ops.id[allowed[ops.match]].tolist()):
            try:
                evaluator.run(row)
            except _NoValue as reason:
                reasons[row] = f"{graph.describe_op(row)} {reason}"
            except OpError as problem:
                reasons[row] = f"{graph.describe_op(row)} fails: {problem}"
            except Unspellable as reason:
                reasons[row] = str(reason)
    matches.refuse(ops, np.isin(ops.id, list(reasons)), reasons.__getitem__)
    return evaluator.results


class _Evaluator:
    def __init__(self, graph: Graph) -> None:
        flow = graph.flow
        self.results: dict[int, Tensor] = {}
        self._graph, self._is_pure = graph, flow.is_pure.tolist()
        self._settings = graph.ops.settings.tolist()
        self._is_needed = ((flow.read_count > 0) | flow.is_output).tolist()
        self._tensors = np.where(flow.is_constant, graph.blobs.tensor, None).tolist()  # type: ignore[call-overload]
        self._kernels: dict[object, Callable[..., Any]] = {}
        self._values_read = 0

    def run(self, row: int) -> None:
        op = op_at(self._graph, row)
        tensors = [self._tensors[blob] for blob in op.inputs]
        if not self._is_pure[row]:
            raise _NoValue("is not pure")
        if not all(tensors):
            raise _NoValue("has an input that is no constant")
        key = (self._settings[row], len(op.outputs), *[tensor.type for tensor in tensors])
        kernel = self._kernels.get(key) or self._kernel(op, tensors, key)
        results = kernel(op, *[tensor.load() for tensor in tensors])
        values = as_results(results)
        made = {}
        for slot, blob in enumerate(op.outputs):
            if self._is_needed[blob]:
                if slot >= len(values) or (type := type_of(values[slot])).dtype is None:
                    raise _NoValue("gives something that is no tensor")
                self._graph.dialect.check_storable(values[slot])
                value = kept(values[slot])
                made[blob] = value if isinstance(value, Tensor) else Tensor(type, value.view)
        self.results |= made
        for blob, tensor in made.items():
            self._tensors[blob] = tensor

    def _kernel(self, op: Op, tensors: Sequence[Tensor], key: object) -> Callable[..., Any]:
        """Choose a kernel. It serves all like ops, unless the choice rested on their values."""
        from netrule.ops.exact_ops import why_runtimes_differ
        from netrule.ops.fallback import choose_kernel

        known, read_before = [self._known(tensor) for tensor in tensors], self._values_read
        if why := why_runtimes_differ(op, known):
            raise _NoValue(why)
        kernel, types, _ = choose_kernel(op, known, exact_only=True)
        sizes = (type.elements or 0 for type in (*types, *(tensor.type for tensor in tensors)))
        if sum(sizes) > MAX_ELEMENTS:
            raise _NoValue(f"works on more than {MAX_ELEMENTS:,} elements")
        if self._values_read == read_before:
            self._kernels[key] = kernel
        return kernel

    def _known(self, tensor: Tensor) -> Known:
        from netrule.ops.registry import Known

        def read() -> Any:
            self._values_read += 1
            return tensor.load and tensor.load()

        return Known(*tensor.type, read)
