"""Ops that pick or repeat elements."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.broadcast import numpy_broadcast
from netrule.ops.dims import (
    INDICES,
    NUMBERS,
    PLAIN,
    axis_in,
    either,
    element_type,
    product,
    ranked,
    replaced,
    require_rank,
    same_shape,
    scalar_in,
    sizes_in,
)
from netrule.ops.inference import sized_by_values
from netrule.ops.registry import Invalid, Known, OpError, is_onnx, kernel, shape_rule


def check_indices(indices: Array, size: int, wraps: bool = False) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -size * wraps <= index < size:
            raise Invalid(f"the index {index} is out of range for a size of {size}")


@shape_rule("Gather")
def _gather_type(op: Op, x: Known, indices: Known) -> TensorType:
    dtype = element_type(PLAIN, x)
    element_type(INDICES, indices)
    if x.shape is None or indices.shape is None:
        return TensorType(dtype, None)
    axis, picked = axis_in(op.args["axis"], len(x.shape)), indices.shape
    if op.args["match_outer"]:
        require_rank(indices, axis, "the indices")
        same_shape([x.shape[:axis], picked[:axis]])
        picked = picked[axis:]
    if indices.value and isinstance(size := x.shape[axis], int) and size and not is_onnx(op):
        check_indices(indices.value(), size, _wraps(op))
    # Gathering from an empty axis gives x itself.
    empty, full = TensorType(dtype, x.shape), TensorType(dtype, replaced(x.shape, axis, *picked))
    if x.shape[axis] is None:
        return either(empty, full)
    return empty if x.shape[axis] == 0 else full


def _wraps(op: Op) -> bool:
    wraps = op.args["wrap_indices"]
    return bool(op.args["axis"] == 0 if wraps is None else wraps)


@kernel("Gather")
def _gather(op: Op, x: Array, indices: Array) -> Array:
    axis = op.args["axis"] % x.ndim
    if x.shape[axis] == 0:
        return x
    check_indices(indices, x.shape[axis], _wraps(op))
    if op.args["match_outer"]:
        return np.asarray(x[*np.indices(indices.shape, sparse=True)[:axis], indices])
    picked = x.take(indices.ravel(), axis)
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@shape_rule("Tile")
def _tile_type(op: Op, x: Known, *settings: Known) -> TensorType:
    given = [scalar_in(setting, "a setting") for setting in settings]
    count, axis = given + [op.args["tiles"], op.args["axis"]][len(given) :]
    dtype = element_type(PLAIN, x)
    if count is not None and count < 0:
        raise OpError(f"it cannot make {count} tiles")
    if x.shape is None or axis is None:
        return TensorType(dtype, x.shape and (None,) * len(x.shape))
    axis = axis_in(axis, len(x.shape))
    return TensorType(dtype, replaced(x.shape, axis, product([x.shape[axis], count])))


@kernel("Tile")
@sized_by_values
def _tile(op: Op, x: Array, count: Array | None = None, along: Array | None = None) -> Array:
    counts = [1] * x.ndim
    axis = op.args["axis"] if along is None else along.item()
    counts[axis] = op.args["tiles"] if count is None else count.item()
    return np.tile(x, counts)


@shape_rule("Expand")
def _expand_type(op: Op, x: Known, shape: Known) -> TensorType:
    wanted = sizes_in(shape)
    wanted = wanted and tuple(max(dim, 1) if isinstance(dim, int) else dim for dim in wanted)
    return TensorType(element_type(PLAIN, x), numpy_broadcast(x.shape, wanted))


@kernel("Expand")
@sized_by_values
def _expand(op: Op, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, np.maximum(shape, 1).tolist())).copy()


@shape_rule("OneHot")
def _one_hot_type(op: Op, indices: Known, size: Known) -> TensorType:
    element_type(INDICES, indices)
    return TensorType("float32", (*ranked(indices, 1, "the indices"), scalar_in(size, "the size")))


@kernel("OneHot")
@sized_by_values
def _one_hot(op: Op, indices: Array, size: Array) -> Array:
    check_indices(indices, size.item())
    return np.asarray(indices[:, None] == np.arange(size.item()), np.float32)


@shape_rule("TopK")
def _top_k_type(op: Op, x: Known, count: Known | None = None) -> tuple[TensorType, ...]:
    k = scalar_in(count, "k") if count else op.args["k"]
    if k is not None and k < 1:
        raise OpError(f"k must be at least 1, and is {k}")
    shape = (
        None if x.shape is None else replaced(x.shape, axis_in(op.args["axis"], len(x.shape)), k)
    )
    flat = TensorType("int64", (None if shape is None else product(shape),))
    return TensorType(element_type(NUMBERS, x), shape), TensorType("int64", shape), flat


@kernel("TopK")
@sized_by_values
def _top_k(op: Op, x: Array, count: Array | None = None) -> tuple[Array, ...]:
    k, axis = op.args["k"] if count is None else count.item(), op.args["axis"] % x.ndim
    rising = np.argsort(np.flip(x, axis), axis, kind="stable")
    order = (x.shape[axis] - 1 - np.flip(rising, axis))[*[slice(None)] * axis, :k]
    flat = np.take_along_axis(np.arange(x.size).reshape(x.shape), order, axis)
    # Where k exceeds the axis, the values end in 0 and the indices in -1.
    missing = [(0, (k - order.shape[axis]) * (other == axis)) for other in range(x.ndim)]
    values = np.pad(np.take_along_axis(x, order, axis), missing)
    order, flat = (np.pad(indices, missing, constant_values=-1) for indices in (order, flat))
    return values, order, flat.ravel()
