"""Seeded inputs on which a net can run, for verifying rewrites."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from netrule.errors import error
from netrule.formats.onnx.tensors import DTYPE_NUMBERS, numpy_dtype
from netrule.graph.program import Op, Program
from netrule.graph.signatures import Signature, builtin_signatures, slot_name
from netrule.graph.tensors import UNKNOWN, Array, Dim, TensorType
from netrule.ops.dims import concrete
from netrule.ops.inference import infer
from netrule.ops.input_search import find_input_types

MAX_SEEDED_ELEMENTS = 2**27
"""Of all inputs together. A few bytes of a model can declare an input of any size."""
_LONGEST_SEQUENCE = 4


def sample_inputs(
    program: Program, seed: int = 0, given: Mapping[int, TensorType] | None = None
) -> dict[str, Array]:
    """Return a value for each input that the net reads. Only the values depend on `seed`.

    `given` has the types of any inputs that the caller has values for.
    """
    if program.format == "onnx":
        program = _with_symbols_settled(_with_defaults(program), given or {})
    program = replace(program, declared={**program.declared, **(given or {})})
    readers: dict[int, list[Op]] = defaultdict(list)
    nets = [program]
    for net in nets:
        for op in net.ops:
            nets += op.nets.values()
            for blob in dict.fromkeys((*op.inputs, *op.captured.values())):
                readers[blob].append(op)
    inputs = set(program.inputs.values())
    blobs = [
        blob for blob in dict.fromkeys([*readers, *program.outputs.values()]) if blob in inputs
    ]
    types = find_input_types(program, blobs)
    if types is None or not all(_can_draw(program, blob, types[blob]) for blob in blobs):
        names = [program.names[blob] for blob in blobs]
        quoted = ", ".join(f'"{name}"' for name in names)
        raise error(
            "unknown_input_shape",
            f"found no sample values for {quoted} that suit the net",
            program.path,
            f"give each shape, as in --input {names[0]}=1,3,224,224, or give values with --inputs",
        )
    sizes = {blob: math.prod(_sizes(types[blob])) for blob in blobs if blob not in (given or {})}
    if sum(sizes.values()) > MAX_SEEDED_ELEMENTS:
        largest = max(sizes, key=sizes.__getitem__)
        raise error(
            "too_large",
            f'input "{program.names[largest]}" is {types[largest]}, and sample inputs may have'
            f" {MAX_SEEDED_ELEMENTS:,} elements in all",
            program.path,
            "give values with --inputs, or pass --no-verify",
        )
    sampler = _Sampler(program, types, readers, seed)
    return {program.names[blob]: sampler.draw(blob) for blob in blobs}


def _with_defaults(program: Program) -> Program:
    """Make a weight of each input that has an initializer. It may be a shape, or a variance."""
    stored = {name: blob for name, blob in program.inputs.items() if blob in program.tensors}
    return replace(
        program,
        inputs={name: blob for name, blob in program.inputs.items() if name not in stored},
        constants=program.constants.union(stored.values()),
        declared={b: type for b, type in program.declared.items() if b not in program.tensors},
    )


def _with_symbols_settled(program: Program, given: Mapping[int, TensorType]) -> Program:
    """Give each symbol one size in all the declared types, taking the inputs in turn."""
    sizes: dict[Dim, Dim] = {}
    declared = dict(program.declared)
    for blob in sorted(declared, key=lambda blob: blob not in given):
        dtype, stated = declared[blob]
        if stated is None:
            continue
        declared[blob] = TensorType(dtype, tuple(sizes.get(dim, dim) for dim in stated))
        found = (
            given
            if blob in given
            else find_input_types(replace(program, declared=declared), [blob])
        )
        if found and (shape := found[blob].shape) is not None and len(shape) == len(stated):
            pairs = zip(stated, shape, strict=True)
            shape = tuple(sizes.setdefault(d, n) if isinstance(d, str) else n for d, n in pairs)
            declared[blob] = TensorType(dtype, shape)
    return replace(program, declared=declared)


def _can_draw(program: Program, blob: int, type: TensorType) -> bool:
    if program.format == "onnx" and program.declared.get(blob) == UNKNOWN:
        return False  # A sequence, a map or an optional.
    return type.dtype in DTYPE_NUMBERS


def _sizes(type: TensorType) -> tuple[int, ...]:
    return concrete(type.shape) or ()


class _Sampler:
    def __init__(
        self,
        program: Program,
        inputs: Mapping[int, TensorType],
        readers: Mapping[int, list[Op]],
        seed: int,
    ) -> None:
        self._program, self._inputs, self._readers, self._seed = program, inputs, readers, seed
        self._types = infer(program, inputs)
        self._random = np.random.default_rng(seed)
        self._conditions = 0

    def draw(self, blob: int) -> Array:
        type = self._types[blob]
        if type.dtype == "string":
            return np.asarray(self._random.integers(0, 10, _sizes(type))).astype(str).astype(object)
        dtype = numpy_dtype(str(type.dtype))
        return np.asarray(self._values(blob, dtype, _sizes(type))).astype(dtype)

    def _values(self, blob: int, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
        random, uses = self._random, list(self._uses(blob))
        slots = {slot: op for op, slot in uses}
        if len(shape) > 1 and "mask" in self._program.names[blob].lower() and dtype.kind in "bi":
            # Attention needs at least one position in each row.
            return np.where(np.arange(shape[-1]) == 0, True, random.random(shape) < 0.75)
        if dtype.kind == "b":
            if math.prod(shape) != 1:
                return random.random(shape) < 0.5
            # Consecutive seeds flip every condition, so that two runs take both branches.
            self._conditions += 1
            return np.full(shape, (self._seed + self._conditions) % 2)
        if ("im_info" in slots or self._program.names[blob] == "im_info") and shape[-1:] == (3,):
            return np.broadcast_to([*self._image_size(), 1], shape).copy()
        if bounds := [self._index_bound(op) for op, slot in uses if slot == "indices"]:
            return random.integers(0, max(min(bounds), 1), shape)
        if "ranges" in slots:
            return random.integers(0, self._index_bound(slots["ranges"]) // 2, shape, endpoint=True)
        if "lengths" in slots:
            return self._lengths(slots["lengths"], shape)
        if "int" not in dtype.name:
            return random.standard_normal(shape, np.float32)
        if dtype == np.uint8:
            return random.integers(0, 256, shape)
        return random.integers(1, 5, shape)  # Safe as a divisor, a count and a size.

    def _uses(self, blob: int) -> Iterator[tuple[Op, str]]:
        """Yield each op that the elements of a blob reach unchanged, with the slot."""
        reached, seen = [blob], {blob}
        for source in reached:
            for op in self._readers.get(source, ()):
                if op.nets:
                    name = self._program.names[source]
                    reached += [net.inputs[name] for net in op.nets.values() if name in net.inputs]
                elif (signature := _signature(op)) and signature.moves:
                    reached += [output for output in op.outputs if output not in seen]
                    seen.update(op.outputs)
                else:
                    yield from ((op, slot) for slot, read in _slots(op) if read == source)

    def _image_size(self) -> tuple[int, ...]:
        images = (shape for shape in map(_sizes, self._inputs.values()) if len(shape) == 4)
        shape = next(images, (1, 3, 224, 224))
        return shape[2:] if shape[1] <= shape[3] else shape[1:3]

    def _index_bound(self, op: Op) -> int:
        """Return the size of the axis that an op's indices pick from, or 1 if that is unknown."""
        signature = _signature(op)
        if signature and signature.scatter_axis is not None:
            blob, axis = op.outputs[0], signature.scatter_axis
        else:
            blob, axis = op.inputs[0], op.args.get("axis", 0)
        shape = self._types[blob].shape or ()
        if op.kind == "GatherND":
            return min((size if isinstance(size, int) else 1 for size in shape), default=1)
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else 1

    def _lengths(self, op: Op, shape: tuple[int, ...]) -> Array:
        """Return lengths that add up to the rows that they divide, or else that fit a sequence."""
        count = math.prod(shape)
        blobs = dict(_slots(op))
        rows = _sizes(self._types[blobs.get("indices", op.inputs[0])]) or (1,)
        if count and ("indices" in blobs or op.type.startswith("Lengths")):
            return self._random.multinomial(rows[0], [1 / count] * count).reshape(shape)
        longest = rows[-1] if op.type.startswith("ReduceBack") else rows[0]
        if "timestep" in blobs:
            longest = _LONGEST_SEQUENCE  # A cell takes any length, even one past the last step.
        return self._random.integers(min(longest, 1), longest, shape, endpoint=True)


def _signature(op: Op) -> Signature | None:
    return builtin_signatures().get(op.kind or "")


def _slots(op: Op) -> list[tuple[str, int]]:
    signature = _signature(op)
    if signature is None or not signature.inputs:
        return []
    return [(slot_name(signature.inputs, index), blob) for index, blob in enumerate(op.inputs)]
