"""The table `off_onednn`: the ops that the runtime does not give to oneDNN."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from netrule.errors import NetruleError
from netrule.formats.caffe2.storage import QUANTIZED_PREFIX
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.program import Op, Program
from netrule.graph.to_program import to_program
from netrule.inspection import Columns, as_columns
from netrule.ops.fallback import has_reference
from netrule.ops.sample_inputs import sample_inputs
from netrule.ops.small_values import measures
from netrule.ops.summary import blob_types
from netrule.rewrite.lowering import lower
from netrule.runtime import Runner
from netrule.runtime.int8_steps import on_float_steps
from netrule.runtime.kernels import kernel_for
from netrule.runtime.onednn.bind import why_never_bound
from netrule.runtime.report import Choice, PlanRow, plan_rows
from netrule.runtime.schedule import Schedule, purity
from netrule.runtime.segment import COMPUTED_ONCE

_CANNOT_RUN = "none"
_MOST_ELEMENTS_RUN = 1 << 27


def off_onednn(graph: Graph) -> Columns:
    graph = replace(graph, ops=graph.ops.update(slice(None), sources=None))
    program, ids = to_program(graph), graph.ops_in_order().tolist()
    by_position = dict(zip(graph.ops.position[ids].tolist(), ids, strict=True))
    rows = [
        (by_position[row.position], row.backend != _CANNOT_RUN, row.reason)
        for row in _as_run(graph, program) or _by_kind(graph, program)
        if row.backend != "onednn" and row.reason != COMPUTED_ONCE.reason
    ]
    return as_columns(("op", "runs", "reason"), [*rows, *_nested(graph)])


def _as_run(graph: Graph, program: Program) -> list[PlanRow]:
    """Nothing runs that could loop, or do more than compute: the model may be anyone's."""
    is_plain = not any(op.nets or purity(op) == "effect" for op in program.ops)
    tensors = (program.tensors.get(blob) for blob in program.weights.values())
    if is_plain and all(tensor and tensor.load for tensor in tensors) and _is_modest(graph):
        with suppress(NetruleError, MemoryError):
            runner = Runner(program, threads=1, lower=partial(lower, graph))
            runner.run(sample_inputs(program, 0, {}))
            # Such a note says that oneDNN is absent, or that it was kept from these inputs.
            if not any("on NumPy" in note for note in runner.notes):
                return runner.plan()
    return []


def _is_modest(graph: Graph) -> bool:
    shapes = (type.shape or () for type in blob_types(graph))
    sizes = (math.prod(size for size in shape if isinstance(size, int)) for shape in shapes)
    return max(sizes, default=0) <= _MOST_ELEMENTS_RUN


def _by_kind(graph: Graph, program: Program) -> list[PlanRow]:
    results = {*program.outputs.values(), *program.carried.values()}
    lowered = on_float_steps(lower(graph, results, ()), frozenset())
    constants = set(lowered.weights.values()) - lowered.carried.keys()
    ops = Schedule(lowered, results).ops
    choices = _choices(ops, constants)
    # Whether a quantized layer goes to oneDNN depends on the values of its weights.
    unstored = constants - lowered.constants
    pairs = zip(ops, choices, strict=True)
    decided = [(op, choice) for op, choice in pairs if not _is_undecided(op, choice, unstored)]
    return plan_rows(program, decided, None)


def _is_undecided(op: Op, choice: Choice, unstored: set[int]) -> bool:
    is_quantized = (op.kind or "").startswith(QUANTIZED_PREFIX) and choice.backend == "numpy"
    return is_quantized and not unstored.isdisjoint(op.inputs)


def _choices(ops: Iterable[Op], constants: set[int]) -> Iterator[Choice]:
    for op in ops:
        choice = _choice(op)
        is_fixed = constants.issuperset(op.inputs) or measures(op)
        if is_fixed and purity(op) == "pure" and not op.nets and choice.backend != _CANNOT_RUN:
            constants.update(op.outputs)
            choice = COMPUTED_ONCE
        yield choice


def _choice(op: Op) -> Choice:
    if kernel_for(op) is None:
        backend = "onnx.reference" if has_reference(op) else _CANNOT_RUN
        return Choice(backend, reason=op.problem or "netrule has no kernel for it")
    reason = why_never_bound(op)
    return Choice("numpy", reason=reason) if reason else Choice("onednn")


def _nested(graph: Graph) -> Iterator[tuple[int, bool, str]]:
    for row in np.flatnonzero(graph.ops.alive & (graph.ops.net != MAIN_NET)).tolist():
        if _is_for_training(graph, int(graph.ops.net[row])):
            continue
        settings = graph.settings[graph.ops.settings[row]]
        choice = _choice(
            Op(0, settings.type, settings.kind, settings.args, (), (), settings.problem)
        )
        if graph.format == "onnx" and choice.backend != _CANNOT_RUN:
            yield row, True, "it is in a subgraph, which runs on onnx.reference"
        elif choice.backend != "onednn":
            yield row, choice.backend != _CANNOT_RUN, choice.reason


def _is_for_training(graph: Graph, net: int) -> bool:
    signature = graph.settings[graph.ops.settings[graph.nets[net].owner]].signature
    return bool(signature and graph.nets[net].argument in signature.training_nets)
