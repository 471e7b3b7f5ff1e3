"""The types that a converted model states for its inputs: no size that nothing asks for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.graph.graph import Graph, Role
from netrule.graph.program import Program
from netrule.graph.tensors import UNKNOWN, TensorType, type_of
from netrule.graph.to_program import to_program
from netrule.ops.dims import replaced
from netrule.ops.inference import infer, with_symbolic_batch
from netrule.ops.input_search import find_input_types

_Types = dict[int, TensorType]


def input_types(graph: Graph, values: Mapping[str, Any]) -> tuple[_Types, list[Diagnostic]]:
    """Return the type of each input, and a note on each whose rank nobody gave.

    A declared size is kept, but for the batch. Any other is free, unless the net takes only one.
    """
    program = to_program(graph)
    names = {b: name for name, b in program.inputs.items() if graph.blobs.role[b] == Role.INPUT}
    given = {b: type_of(np.asarray(values[name])) for b, name in names.items() if name in values}
    stated = {**program.declared, **given}
    samples = find_input_types(replace(program, declared=stated), list(names))
    if samples is None:
        infer(program, stated, strict=True)
        raise unknown_shapes(graph, "found no input shapes that suit the net")

    declared = {blob: program.declared.get(blob, UNKNOWN).shape for blob in names}
    types = {}
    for blob in names:
        dtype, sizes = samples[blob]
        if declared[blob] is not None and len(declared[blob] or ()) != len(sizes or ()):
            message = f'"{names[blob]}" is {program.declared[blob]}, but is fed {samples[blob]}'
            raise error("bad_input", message, graph.path)
        shape = declared[blob] or (None,) * len(sizes or ())
        dims = (size if size is not None else f"{names[blob]}_{i}" for i, size in enumerate(shape))
        types[blob] = TensorType(dtype, tuple(dims))
    types = with_symbolic_batch(types)
    ranked = _outputs_with_rank(program, samples)
    for blob in names:
        for axis, size in enumerate(samples[blob].shape or ()):
            assert isinstance(size, int)
            is_free = isinstance((types[blob].shape or ())[axis], str)
            trials = [_resized(types, blob, axis, other) for other in (size + 1, 2 * size)]
            if axis == 0:
                # Unknown image sizes can hide a Reshape to one batch size.
                trials = [_resized(samples, blob, 0, max(2 * size, 1)), _doubled(samples)]
            if is_free and not any(_fits(program, trial) for trial in trials):
                types = _resized(types, blob, axis, size)
    # The length of an input that holds a shape is the rank of a result.
    for blob in names:
        sample = samples[blob]
        if str(sample.dtype).startswith("int") and len(sample.shape or ()) == 1:
            fixed = {**types, blob: sample}
            if _outputs_with_rank(program, types) < min(ranked, _outputs_with_rank(program, fixed)):
                types = fixed
    notes = [
        Diagnostic(
            "inferred_input",
            f'nothing states the shape of "{name}", so it is taken to be {types[blob]}',
            Place(graph.path),
            f"if it has another rank or type, give that with --input {name}=SHAPE",
            "note",
        )
        for blob, name in names.items()
        if stated.get(blob, UNKNOWN).shape is None
    ]
    return types, notes


def unknown_shapes(graph: Graph, message: str) -> NetruleError:
    help = "give each input's shape, as in --input data=1,3,224,224, or values with --inputs"
    return error("unknown_input_shape", message, graph.path, help)


def _resized(types: _Types, blob: int, axis: int, size: int) -> _Types:
    dtype, shape = types[blob]
    return {**types, blob: TensorType(dtype, replaced(shape or (), axis, size))}


def _doubled(samples: _Types) -> _Types:
    """Return the types with twice the batch in every input."""
    return {
        blob: TensorType(dtype, shape and replaced(shape, 0, 2 * int(shape[0] or 1)))
        for blob, (dtype, shape) in samples.items()
    }


def _fits(program: Program, types: _Types) -> bool:
    try:
        infer(program, types, strict=True)
    except NetruleError:
        return False
    return True


def _outputs_with_rank(program: Program, types: _Types) -> int:
    inferred = infer(program, types)
    return sum(inferred[blob].shape is not None for blob in program.outputs.values())
