"""What shape rules share: arithmetic and checks on sizes and types that may be unknown.

A rule's claims hold for every run in which the op succeeds. A symbol stands for one size of at
least 1; None stands for any size, 0 included.
"""

import math
from collections.abc import Iterable, Sequence

from netrule.graph.program import Op
from netrule.graph.tensors import Dim, TensorType
from netrule.ops.registry import Invalid, Known, OpError, SizeMismatch

type Shape = tuple[Dim, ...]

FLOATS = ("float32", "float64", "float16")
INDICES = ("int32", "int64")
NUMBERS = (*FLOATS, *INDICES, "int8", "int16", "uint8", "uint16")
PLAIN = (*NUMBERS, "bool", "string")
MAX_ELEMENTS = 2**32
MAX_RANK = 32


def show(shape: Iterable[Dim] | None) -> str:
    return str(TensorType(None, None if shape is None else tuple(shape)))[1:]


def concrete(shape: Sequence[Dim] | None) -> tuple[int, ...] | None:
    """Return the shape if every size is a number."""
    if shape is None:
        return None
    for size in shape:
        if not isinstance(size, int):
            return None
    return tuple(shape)  # type: ignore[arg-type]


def trusted_size(size: Dim) -> Dim:
    """Return a declared size, unless it is one of the ways in which exporters write "unknown"."""
    if not isinstance(size, str):
        return size
    is_name = size.lower() not in ("none", "unk", "unknown", "dynamic")
    return size if is_name and size[:1].isidentifier() and not {*"*?"} & {*size} else None


def product(dims: Iterable[Dim]) -> Dim:
    dims = tuple(dims)
    factor = math.prod(dim for dim in dims if isinstance(dim, int))
    rest = [dim for dim in dims if not isinstance(dim, int)]
    if not rest or factor == 0:
        return factor
    return rest[0] if len(rest) == 1 and factor == 1 else None


def total(dims: Iterable[Dim]) -> Dim:
    terms = [dim for dim in dims if dim != 0]
    if len(terms) == 1:
        return terms[0]
    return None if (sizes := concrete(terms)) is None else sum(sizes)


def element_count(x: Known | TensorType) -> Dim:
    return None if x.shape is None else product(x.shape)


def agree(a: Dim, b: Dim, what: str) -> Dim:
    """Return the best description of two sizes that must be equal. `what` names the pair."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise SizeMismatch(f"{what} differ: {a} and {b}", a, b)
    return b if a is None or isinstance(b, int) else a


def same_shape(shapes: Iterable[Shape | None]) -> Shape | None:
    """Return the best description of shapes that must be equal."""
    merged = None
    for shape in shapes:
        if merged is None:
            merged = shape
        elif shape is not None and shape != merged:
            what = f"the shapes {show(merged)} and {show(shape)}"
            if len(shape) != len(merged):
                raise OpError(f"{what} differ in rank")
            merged = tuple(agree(a, b, what) for a, b in zip(merged, shape, strict=True))
    return merged


def ranked(x: Known | TensorType, rank: int, name: str = "the input") -> Shape:
    """Return the shape of an input that must have `rank` axes."""
    if x.shape is None:
        return (None,) * rank
    if len(x.shape) != rank:
        raise OpError(f"{name} must have rank {rank}, and has shape {show(x.shape)}")
    return x.shape


def require_rank(x: Known, fewest: int, name: str = "the input") -> None:
    if x.shape is not None and len(x.shape) < fewest:
        raise OpError(f"{name} must have rank {fewest} or more, and has shape {show(x.shape)}")


def axis_in(axis: int, rank: int) -> int:
    """Return `axis` counted from the front."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def distinct_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Return `axes` counted from the front, in their own order."""
    counted = tuple(axis_in(axis, rank) for axis in axes)
    if len(set(counted)) < len(counted):
        raise OpError(f"the axes {list(counted)} name one twice")
    return counted


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """Return `shape` with `dims` in place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def element_type(allowed: Sequence[str] | None, *inputs: Known | None) -> str | None:
    """Return the element type that the inputs must share, which must be one of `allowed`."""
    found = sorted({x.dtype for x in inputs if x and x.dtype})
    if len(found) > 1:
        raise OpError(f"its inputs must have one element type, and have {' and '.join(found)}")
    if found and allowed and found[0] not in allowed:
        raise OpError(f"it takes {', '.join(allowed)} here, not {found[0]}")
    return found[0] if found else None


def sizes_in(x: Known, name: str = "the shape") -> Shape | None:
    """Return what is known of the elements of a short list of integers."""
    element_type(INDICES, x)
    (length,) = ranked(x, 1, name)
    if isinstance(length, int) and length > MAX_ELEMENTS**0.5:
        raise OpError(f"{name} has {length:,} elements, which is too many")
    if x.value:
        return tuple(x.value().tolist())
    if x.sizes is not None:
        return tuple(x.sizes.tolist())
    return (None,) * length if isinstance(length, int) else None


def stated_integers(op: Op, name: str, given: Known | None) -> tuple[int, ...] | None:
    """Return a list that is an input, if `given`, or else an argument. None means unknown."""
    if given is None:
        return tuple(op.args[name] or ())
    return concrete(sizes_in(given, name))


def scalar_in(x: Known, name: str) -> int | None:
    """Return the value, if known, of an input that must hold one integer."""
    element_type(INDICES, x)
    agree(element_count(x), 1, f"the size of {name} and that of a scalar")
    return int(x.value().item()) if x.value else None


def check_size(shape: Sequence[Dim]) -> None:
    """Refuse a shape that is impossible, or too large to allocate."""
    sizes = [dim for dim in shape if isinstance(dim, int)]
    if len(shape) > MAX_RANK:
        raise Invalid(f"its result would have rank {len(shape)}; the limit is {MAX_RANK}")
    if min(sizes, default=0) < 0:
        raise Invalid(f"its result would have the negative shape {show(shape)}")
    if math.prod(size or 1 for size in sizes) > MAX_ELEMENTS:
        raise Invalid(
            f"it would make a tensor of shape {show(shape)}; the limit is {MAX_ELEMENTS:,} elements"
        )


def either(a: TensorType, b: TensorType) -> TensorType:
    """Return what is true of both types."""
    dtype = a.dtype if a.dtype == b.dtype else None
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(dtype, None)
    pairs = zip(a.shape, b.shape, strict=True)
    return TensorType(dtype, tuple(m if m == n else None for m, n in pairs))


def dtypes_clash(a: TensorType, b: TensorType) -> bool:
    return bool(a.dtype and b.dtype and a.dtype != b.dtype)


def shapes_clash(a: TensorType, b: TensorType) -> bool:
    """Whether two shapes differ in something that is known of both."""
    if a.shape is None or b.shape is None:
        return False
    pairs = zip(a.shape, b.shape, strict=False)
    differ = any(m != n and isinstance(m, int) and isinstance(n, int) for m, n in pairs)
    return differ or len(a.shape) != len(b.shape)
