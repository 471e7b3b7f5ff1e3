"""Find input types on which a net's shapes work out, when nobody declared any.

Inference is sound on partly known types, so a choice that fails it is wrong whatever follows. The
search therefore fixes one thing at a time, and each size mismatch suggests the next size to try.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from netrule.errors import NetruleError
from netrule.graph.program import Program
from netrule.graph.tensors import TensorType
from netrule.ops.dims import Shape, concrete, replaced
from netrule.ops.inference import infer
from netrule.ops.registry import SizeMismatch

_DTYPES = ("float32", "int32", "int64", "uint8", "bool", "float64", "float16")
_RANKS = (2, 4, 3, 1, 5, 0)
_IMAGE_SIDES = (64, 32, 28, 96, 128, 224, 227, 256, 299, 320, 416, 512)
_OTHER_HEIGHTS = (64, 32, 96, 128, 224, 16, 48, 8, 4, 2, 1)
_LARGEST_SIDE = 1024
_PROBE_SIDE = 256
_MAX_ELEMENTS = 2**26
_SHAPES_PER_INPUT = 4
_TRIALS = 400
_TRIALS_PER_INPUT = 60
_OPS_INFERRED = 2_000_000

_Types = Mapping[int, TensorType]


class _OutOfTrials(Exception):
    pass


def find_input_types(program: Program, blobs: Sequence[int]) -> dict[int, TensorType] | None:
    """Return a concrete type for each of `blobs`, keeping what is declared, or else None."""
    settled = {
        blob: type
        for blob, type in program.declared.items()
        if type.dtype and concrete(type.shape) is not None
    }
    search = _Search(program, _TRIALS + _TRIALS_PER_INPUT * len(blobs))
    try:
        return search.solve(settled, [blob for blob in blobs if blob not in settled])
    except _OutOfTrials:
        return None


class _Search:
    def __init__(self, program: Program, trials: int) -> None:
        self.program = program
        self.trials = min(trials, max(_OPS_INFERRED // (len(program.ops) + 1), _TRIALS_PER_INPUT))
        self.has_windows = any(op.kind and "kernel" in op.args for op in program.ops)

    def solve(self, settled: _Types, blobs: Sequence[int]) -> dict[int, TensorType] | None:
        types = dict(settled)
        choices: list[Iterator[TensorType]] = []
        while (depth := len(types) - len(settled)) < len(blobs):
            if depth == len(choices):
                choices.append(islice(self._types(dict(types), blobs[depth]), _SHAPES_PER_INPUT))
            if type := next(choices[-1], None):
                types[blobs[depth]] = type
            elif depth:
                choices.pop()
                types.popitem()
            else:
                return None
        return types

    def failure(self, types: _Types, blob: int, type: TensorType) -> BaseException | None:
        self.trials -= 1
        if self.trials < 0:
            raise _OutOfTrials
        try:
            infer(self.program, {**types, blob: type}, strict=True)
        except NetruleError as failure:
            return failure.__cause__ or failure
        return None

    def _types(self, types: _Types, blob: int) -> Iterator[TensorType]:
        """Yield types for one more input that suit the `types` of those before it."""
        stated = self.program.declared.get(blob, TensorType())
        if placeholder := not stated.shape and self.program.tensors.get(blob):
            full_size = math.prod(concrete(placeholder.type.shape) or ()) > 1
            if full_size and not self.failure(types, blob, placeholder.type):
                yield placeholder.type
        dtypes = [stated.dtype] if stated.dtype else _DTYPES
        for dtype in (d for d in dtypes if not self.failure(types, blob, TensorType(d))):
            shapes = [stated.shape] if stated.shape is not None else [(None,) * n for n in _RANKS]
            for shape in shapes:
                axes = _Axes(self, types, blob, dtype)
                if not axes.failure(shape) and (filled := axes.fill(shape)) is not None:
                    yield TensorType(dtype, filled)
            return


class _Axes:
    """The search for the sizes of one input whose rank is chosen."""

    def __init__(self, search: _Search, types: _Types, blob: int, dtype: str) -> None:
        self._search, self._types, self._blob, self._dtype = search, types, blob, dtype

    def failure(self, shape: Shape) -> BaseException | None:
        if math.prod(dim for dim in shape if isinstance(dim, int)) > _MAX_ELEMENTS:
            return SizeMismatch("the input is too large", _MAX_ELEMENTS + 1, _MAX_ELEMENTS)
        return self._search.failure(self._types, self._blob, TensorType(self._dtype, shape))

    def fill(self, shape: Shape) -> Shape | None:
        is_image = self._search.has_windows and len(shape) > 2
        free = []
        for axis in (axis for axis, dim in enumerate(shape) if not isinstance(dim, int)):
            guess = (_PROBE_SIDE if axis else 1) if is_image else axis + 2
            size = self._fitting_size(shape, axis, guess)
            if size is not None and (size != guess or axis == 0):
                shape = replaced(shape, axis, size)
            else:
                free.append(axis)
        small = [tuple(axis + 2 for axis in free)]
        squares = [(side,) * len(free) for side in _IMAGE_SIDES]
        for sizes in squares + small if is_image and free else small:
            if not self.failure(candidate := _with_sizes(shape, free, sizes)):
                return candidate
        if free and (square := self._bisect(shape, free)):
            return square
        for height in _OTHER_HEIGHTS if len(free) > 1 else ():
            if oblong := self._bisect(replaced(shape, free[0], height), free[1:]):
                return oblong
        return None

    def _fitting_size(self, shape: Shape, axis: int, guess: int) -> int | None:
        """Return `guess` if it fits, or else a size that its mismatch points to."""
        failure = self.failure(replaced(shape, axis, guess))
        if failure is None:
            return guess
        others = (dim for type in self._types.values() for dim in concrete(type.shape) or ())
        sizes = [1, *others, 3, 4]
        if isinstance(failure, SizeMismatch) and failure.found and failure.wanted:
            pairs = (failure.found, failure.wanted), (failure.wanted, failure.found)
            # The size may have reached the mismatch as it is, in a product or in a sum.
            sizes = [size for a, b in pairs for size in (guess * b // a, guess + b - a)]
            sizes = [b for a, b in pairs if a == guess] + sizes
        fitting = (n for n in dict.fromkeys(sizes) if n > 0)
        return next((n for n in fitting if not self.failure(replaced(shape, axis, n))), None)

    def _bisect(self, shape: Shape, axes: Sequence[int]) -> Shape | None:
        """Find one size for all of `axes`, given that a larger input makes larger tensors."""
        low, high = 1, _LARGEST_SIDE
        while low <= high:
            side = (low + high) // 2
            failure = self.failure(candidate := _with_sizes(shape, axes, [side] * len(axes)))
            if failure is None:
                return candidate
            if isinstance(failure, SizeMismatch) and failure.found > failure.wanted:
                high = side - 1
            else:
                low = side + 1
        return None


def _with_sizes(shape: Shape, axes: Sequence[int], sizes: Sequence[int]) -> Shape:
    chosen = dict(zip(axes, sizes, strict=True))
    return tuple(chosen.get(axis, dim) for axis, dim in enumerate(shape))
