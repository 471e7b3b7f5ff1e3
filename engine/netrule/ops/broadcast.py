"""The one broadcast rule of binary ops: NumPy's, or with `broadcast` set, Caffe2's older one."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from netrule.graph.tensors import Dim
from netrule.ops.dims import Shape, agree, concrete, product, show
from netrule.ops.registry import OpError, SizeMismatch


def broadcast_shape(args: Mapping[str, Any], a: Shape | None, b: Shape | None) -> Shape | None:
    """Return the shape of a binary op's result."""
    if not args["broadcast"]:
        return numpy_broadcast(a, b)
    if a is not None and b is not None and concrete(b) is not None:
        aligned_shape(args, a, b)
    return a


def numpy_broadcast(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return None
    dims = []
    for m, n in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if m == n or 1 in (m, n):
            dims.append(n if m == 1 else m)
        elif isinstance(m, int) and isinstance(n, int):
            raise SizeMismatch(f"the shapes {show(a)} and {show(b)} do not broadcast", m, n)
        else:
            # A size that is not a number may be 1, so only the other one can be claimed.
            dims.append(m if isinstance(m, int) else n if isinstance(n, int) else None)
    return tuple(reversed(dims))


def aligned_shape[Size: Dim](
    args: Mapping[str, Any], a: Shape, b: tuple[Size, ...]
) -> tuple[Size | int, ...]:
    """Return the shape to give b, so that NumPy's rule lines it up with a as the op does.

    >>> aligned_shape({"broadcast": True, "axis": 1, "axis_str": ""}, (2, 3, 4, 5), (3,))
    (1, 3, 1, 1)
    """
    if not args["broadcast"]:
        return b
    if product(b) == 1:
        return (1,) * len(a)
    axis = args["axis"]
    if axis == -1 and args["axis_str"]:
        axis = args["order"].find(args["axis_str"])
        if axis < 0 or len(args["axis_str"]) != 1:
            raise OpError(f'axis_str "{args["axis_str"]}" is no letter of "{args["order"]}"')
    if axis == -1:
        axis = len(a) - len(b)
    # Sizes of 1 stretch only at the ends of b.
    kept = [index for index, dim in enumerate(b) if dim != 1]
    first, end = kept[0], kept[-1] + 1
    if len(b) > len(a) or axis + first < 0 or axis + end > len(a):
        raise OpError(f"the shape {show(b)} does not fit into {show(a)} at axis {axis}")
    for index in range(first, end):
        agree(a[axis + index], b[index], f"from axis {axis}, the shapes {show(a)} and {show(b)}")
    return (*[1] * (axis + first), *b[first:end], *[1] * (len(a) - axis - end))
