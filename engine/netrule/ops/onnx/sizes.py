"""Follow sizes through ONNX's shape arithmetic, which its own inference does only in part.

A size is a number, None, or a product of symbols and a positive number, such as `12*batch`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import Shape, concrete

_ARITHMETIC_LIMIT = 2**62
_LONGEST_SYMBOL = 200


def _factors(sizes: Sequence[Dim]) -> tuple[int, list[str]]:
    number, symbols = 1, []
    for size in sizes:
        for part in (size,) if isinstance(size, int) else str(size).split("*"):
            if isinstance(part, int) or part.removeprefix("-").isdecimal():
                number *= int(part)
            else:
                symbols.append(part)
    return number, symbols


def ratio(above: Sequence[Dim], below: Sequence[Dim] = ()) -> Dim:
    """Return the quotient of two products, if it is exact.

    >>> ratio(["n", 6, "s"], [3, "s"]), ratio([6], [4]), ratio(["n", -1])
    ('2*n', None, None)
    """
    if None in above or None in below:
        return None
    (number, symbols), (divisor, cancelled) = _factors(above), _factors(below)
    if divisor == 0 or number % divisor or abs(number) > _ARITHMETIC_LIMIT:
        return None
    for symbol in cancelled:
        if symbol not in symbols:
            return None
        symbols.remove(symbol)
    number, rest = number // divisor, sorted(symbols)
    if not rest or number == 0:
        return number
    return "*".join([str(number)] * (number > 1) + rest) if number > 0 else None


def _sum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b if abs(a + b) < _ARITHMETIC_LIMIT else None
    return a if b == 0 else b if a == 0 else None


def _equal(a: Dim, b: Dim) -> int | None:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    return 0 if any(isinstance(size, int) and size < 0 for size in (a, b)) else None


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _sum,
    "Sub": lambda a, b: _sum(a, ratio([b, -1])),
    "Mul": lambda a, b: ratio([a, b]),
    "Div": lambda a, b: ratio([a], [b]),
    "Equal": _equal,
    "Where": lambda test, a, b: None if test is None else a if test else b,
}
_KEEP_ORDER = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _numbers(value: Array | None) -> tuple[int, ...] | None:
    return None if value is None else concrete(value.ravel().tolist())


def held_sizes(
    type: str, args: Mapping[str, Any], x: TensorType, values: Sequence[Array | None]
) -> Any:
    """Return the elements of an op's small result, in any shape, or None if they do not follow.

    `x` is the type of its first input, and `values` has the elements of each input.
    """
    if type in ("Shape", "Size") and x.shape is not None:
        return x.shape[args.get("start") : args.get("end")] if type == "Shape" else ratio(x.shape)
    known = [value for value in values if value is not None]
    if not values or len(known) < len(values) or "broadcast" in args:
        return None
    if type in _KEEP_ORDER:
        return known[0]
    if type in _ELEMENTWISE:
        return np.frompyfunc(_ELEMENTWISE[type], len(known), 1)(*known)
    if type == "Concat":
        return np.concatenate(known, args.get("axis", 1))
    if type == "Gather" and (indices := _numbers(known[1])) is not None:
        return np.take(known[0], indices, args.get("axis", 0))
    if type == "Slice" and known[0].ndim == 1:
        bounds: list[Any] = [_numbers(v) for v in known[1:]] or [args["starts"], args["ends"]]
        if None not in bounds and bounds[4:] in ([], [(1,)]):
            return known[0][bounds[0][0] : bounds[1][0]]
    return None


SIZED_TYPES = ("Reshape", "ConstantOfShape", "Range", "Flatten")


def sized_shape(
    type: str, args: Mapping[str, Any], x: TensorType, lists: Sequence[Shape | None]
) -> Shape | None:
    """Return the shape of a result that follows from sizes, if more is known than ONNX finds."""
    match type, lists:
        case "Reshape", [_, tuple() as wanted]:
            return _reshaped(x.shape, wanted, bool(args.get("allowzero")))
        case "ConstantOfShape", [tuple() as wanted]:
            return wanted
        case "Range", [(0,), (str() as limit,), (1,)]:
            return (limit,)
        case "Flatten", _ if x.shape is not None:
            axis = args.get("axis", 1)
            return ratio(x.shape[:axis]), ratio(x.shape[axis:])
    return None


def _reshaped(old: Shape | None, wanted: Shape, keeps_zeros: bool) -> Shape:
    sizes = list(wanted)
    if not keeps_zeros:
        sizes = [_after_copying(old, wanted, axis) for axis in range(len(wanted))]
    rest = None if old is None else ratio(old, [size for size in sizes if size != -1])
    return tuple(rest if size == -1 else size for size in sizes)


def _after_copying(old: Shape | None, wanted: Shape, axis: int) -> Dim:
    """Return a Reshape's size on one axis. A 0, even one that is computed, copies the old size.

    >>> [_after_copying(("n", "s"), wanted, 0) for wanted in (("n", -1), ("s", -1))]
    ['n', '?(s)?n']
    """
    size = wanted[axis]
    if size != 0 and not isinstance(size, str):
        return size
    if old is not None and axis >= len(old):
        return size or None  # With nothing to copy, a 0 is an error.
    copied = old[axis] if old else None
    if size == 0 or old is None or copied is None:
        return copied
    if _symbols(size) <= _symbols(copied):
        return size
    symbol = _stand_in(size) + str(copied).replace("*", "·")
    return symbol if len(symbol) <= _LONGEST_SYMBOL else None


def _symbols(size: Dim) -> set[str]:
    return set(_factors([size])[1])


def _stand_in(size: Dim) -> str:
    """Return how the symbol for "this size, or if it is 0 then another" starts."""
    return f"?({size})?".replace("*", "·")


def without_stand_ins(sizes: set[Dim]) -> set[Dim]:
    """Drop each size that equals another unless that is 0: the two broadcast to the other."""
    starts = tuple(map(_stand_in, sizes))
    return {size for size in sizes if not str(size).startswith(starts)}
