"""ONNX's ops that pick, repeat, cut or pad, where they differ from Caffe2's."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.broadcast import numpy_broadcast
from netrule.ops.dims import (
    INDICES,
    NUMBERS,
    PLAIN,
    Shape,
    agree,
    axis_in,
    distinct_axes,
    element_type,
    product,
    replaced,
    require_rank,
    scalar_in,
    sizes_in,
    stated_integers,
    total,
)
from netrule.ops.families.indexing import check_indices
from netrule.ops.inference import known_value, sized_by_values
from netrule.ops.registry import Invalid, Known, kernel, shape_rule
from netrule.ops.window import padded

_ANY_END = 2**63 - 1
_PAD_MODES = ("constant", "reflect", "edge", "wrap")


def _any_sizes(x: Known) -> Shape | None:
    return x.shape and (None,) * len(x.shape)


def _slices(op: Op, rank: int, *given: Known | None) -> dict[int, slice] | None:
    """Return the range of each axis that is cut, or None if that is unknown."""
    names, inputs = ("starts", "ends", "axes", "steps"), (*given, None, None, None, None)
    starts, ends, axes, steps = (
        stated_integers(op, name, x) for name, x in zip(names, inputs, strict=False)
    )
    if starts is None or ends is None or axes is None or steps is None:
        return None
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    if len({len(starts), len(ends), len(axes), len(steps)}) > 1 or 0 in steps:
        raise Invalid("its starts, ends, axes and steps must have one length, and no step be 0")
    return dict(
        zip(distinct_axes(axes, rank), map(slice, starts, ends, steps, strict=False), strict=True)
    )


def _within(span: slice, size: int) -> slice:
    """Going backwards from before the start, ONNX takes the first element, and Python none."""
    return slice(max(span.start, -size), span.stop, span.step)


def _sliced_size(size: Dim, span: slice | None) -> Dim:
    if span is None or span == slice(0, _ANY_END, 1):
        return size
    return len(range(size)[_within(span, size)]) if isinstance(size, int) else None


@shape_rule("StridedSlice")
def _slice_type(op: Op, x: Known, *given: Known | None) -> TensorType:
    dtype = element_type(PLAIN, x)
    if x.shape is None or (spans := _slices(op, len(x.shape), *given)) is None:
        return TensorType(dtype, _any_sizes(x))
    return TensorType(dtype, tuple(_sliced_size(n, spans.get(i)) for i, n in enumerate(x.shape)))


@kernel("StridedSlice")
def _slice(op: Op, x: Array, *given: Array | None) -> Array:
    spans = _slices(op, x.ndim, *map(known_value, given)) or {}
    cuts = (_within(spans[i], n) if i in spans else slice(None) for i, n in enumerate(x.shape))
    return np.asarray(x[*cuts], x.dtype)


def _chunk_sizes(op: Op, size: int) -> list[int]:
    count = len(op.outputs)
    agree(op.args["count"], count, "num_outputs and the number of outputs")
    each = -(-size // count)
    return [min(each, max(size - each * index, 0)) for index in range(count)]


@shape_rule("Chunk")
def _chunk_type(op: Op, x: Known) -> list[TensorType]:
    dtype = element_type(PLAIN, x)
    if x.shape is None:
        return [TensorType(dtype, None)] * len(op.outputs)
    axis = axis_in(op.args["axis"], len(x.shape))
    size = x.shape[axis]
    parts = _chunk_sizes(op, size) if isinstance(size, int) else [None] * len(op.outputs)
    return [TensorType(dtype, replaced(x.shape, axis, part)) for part in parts]


@kernel("Chunk")
def _chunk(op: Op, x: Array) -> tuple[Array, ...]:
    axis = op.args["axis"]
    return tuple(np.split(x, np.cumsum(_chunk_sizes(op, x.shape[axis]))[:-1], axis))


@kernel("SplitToSequence")
def _split_to_sequence(op: Op, x: Array, sizes: Array | None = None) -> tuple[list[Array]]:
    axis = axis_in(op.args["axis"], x.ndim)
    size, each = x.shape[axis], np.array(1) if sizes is None else sizes
    if each.min(initial=1) < (each.ndim == 0) or (each.ndim and each.sum() != size):
        raise Invalid(f"a size of {size} does not divide into parts of {each.tolist()}")
    starts = np.cumsum(each) - each if each.ndim else np.arange(0, size, each.item())
    parts = np.split(x, starts, axis)[1:]
    drops = sizes is None and not op.args["keepdims"]
    return ([(part.squeeze(axis) if drops else part).copy() for part in parts],)


@kernel("SequenceAt")
def _sequence_at(op: Op, sequence: list[Array], position: Array) -> Array:
    check_indices(position, len(sequence), wraps=True)
    return sequence[int(position.item())]


@shape_rule("Take")
def _take_type(op: Op, x: Known, indices: Known) -> TensorType:
    dtype = element_type(PLAIN, x)
    element_type(INDICES, indices)
    if x.shape is None or indices.shape is None:
        return TensorType(dtype, None)
    axis = axis_in(op.args["axis"], len(x.shape))
    return TensorType(dtype, replaced(x.shape, axis, *indices.shape))


@kernel("Take")
def _take(op: Op, x: Array, indices: Array) -> Array:
    check_indices(indices, x.shape[op.args["axis"]], wraps=True)
    return np.asarray(x.take(indices, op.args["axis"]), x.dtype)


@shape_rule("GatherElements")
def _gather_elements_type(op: Op, x: Known, indices: Known) -> TensorType:
    element_type(INDICES, indices)
    if x.shape is not None and indices.shape is not None:
        agree(len(x.shape), len(indices.shape), "the ranks of its inputs")
        axis_in(op.args["axis"], len(x.shape))
    return TensorType(element_type(PLAIN, x), indices.shape)


@kernel("GatherElements")
def _gather_elements(op: Op, x: Array, indices: Array) -> Array:
    check_indices(indices, x.shape[op.args["axis"]], wraps=True)
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[op.args["axis"]] = indices
    gathered: Array = x[*positions]
    return gathered


@shape_rule("GatherND")
def _gather_nd_type(op: Op, x: Known, indices: Known) -> TensorType:
    dtype = element_type(PLAIN, x)
    element_type(INDICES, indices)
    require_rank(indices, 1, "the indices")
    if x.shape is None or indices.shape is None or not isinstance(depth := indices.shape[-1], int):
        return TensorType(dtype, None)
    if not 1 <= depth <= len(x.shape):
        raise Invalid(f"positions of length {depth} do not suit rank {len(x.shape)}")
    return TensorType(dtype, (*indices.shape[:-1], *x.shape[depth:]))


@kernel("GatherND")
def _gather_nd(op: Op, x: Array, indices: Array) -> Array:
    positions = np.moveaxis(indices, -1, 0)
    for along, size in zip(positions, x.shape, strict=False):
        check_indices(along, size, wraps=True)
    return np.asarray(x[*positions], x.dtype)


@shape_rule("BroadcastTo")
def _broadcast_to_type(op: Op, x: Known, shape: Known) -> TensorType:
    return TensorType(element_type(PLAIN, x), numpy_broadcast(x.shape, sizes_in(shape)))


@kernel("BroadcastTo")
@sized_by_values
def _broadcast_to(op: Op, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist())).copy()


@shape_rule("Repeat")
def _repeat_type(op: Op, x: Known, counts: Known) -> TensorType:
    dtype, repeats = element_type(PLAIN, x), sizes_in(counts, "the repeats")
    if x.shape is None or repeats is None:
        return TensorType(dtype, _any_sizes(x))
    agree(len(repeats), len(x.shape), "the number of repeats and the rank")
    return TensorType(dtype, tuple(map(product, zip(x.shape, repeats, strict=True))))


kernel("Repeat")(sized_by_values(lambda op, x, counts: np.tile(x, counts)))


@shape_rule("Trilu")
def _triangle_type(op: Op, x: Known, diagonal: Known | None = None) -> TensorType:
    require_rank(x, 2)
    if diagonal:
        scalar_in(diagonal, "the diagonal")
    return TensorType(element_type((*NUMBERS, "bool"), x), x.shape)


@kernel("Trilu")
def _triangle(op: Op, x: Array, diagonal: Array | None = None) -> Array:
    reach = max(x.shape[-2:])
    first = 0 if diagonal is None else min(max(diagonal.item(), -reach), reach)
    return np.triu(x, first) if op.args["upper"] else np.tril(x, first)


def pads_of(
    op: Op, rank: int, amounts: Known | None, along: Known | None
) -> list[tuple[int, int]] | None:
    """Return what each axis gains at its start and its end, or None if that is unknown."""
    pads, axes = stated_integers(op, "pads", amounts), stated_integers(op, "axes", along)
    if pads is None or axes is None:
        return None
    axes = distinct_axes(axes or range(rank), rank)
    agree(len(pads), 2 * len(axes), "the numbers of pads and of the axes' ends")
    stated = {axis: (pads[index], pads[index + len(axes)]) for index, axis in enumerate(axes)}
    return [stated.get(axis, (0, 0)) for axis in range(rank)]


@shape_rule("Pad")
def _pad_type(
    op: Op,
    x: Known,
    amounts: Known | None = None,
    value: Known | None = None,
    along: Known | None = None,
) -> TensorType:
    dtype = element_type((*NUMBERS, "bool"), x, value)
    if op.args["mode"] not in _PAD_MODES:
        raise Invalid(f'the mode "{op.args["mode"]}" is none of {", ".join(_PAD_MODES)}')
    if x.shape is None or (pads := pads_of(op, len(x.shape), amounts, along)) is None:
        return TensorType(dtype, _any_sizes(x))
    sizes = (total([size, sum(pair)]) for size, pair in zip(x.shape, pads, strict=True))
    return TensorType(dtype, tuple(sizes))


@kernel("Pad")
@sized_by_values
def _pad(
    op: Op,
    x: Array,
    amounts: Array | None = None,
    value: Array | None = None,
    along: Array | None = None,
) -> Array:
    pads = pads_of(op, x.ndim, known_value(amounts), known_value(along))
    if not pads:
        return x
    if op.args["mode"] == "constant":
        fill = np.array(op.args["value"] or 0) if value is None else value.reshape(())
        return padded(x, *zip(*pads, strict=True), fill)  # type: ignore[call-arg, arg-type]
    ends = zip(x.shape, pads, strict=True)
    kept = x[*(slice(max(-begin, 0), size + min(end, 0)) for size, (begin, end) in ends)]
    y: Array = np.pad(kept, np.maximum(pads, 0), op.args["mode"])
    return y


@shape_rule("ShapeSlice")
def _shape_slice_type(op: Op, x: Known) -> TensorType:
    sizes = None if x.shape is None else x.shape[op.args["start"] : op.args["end"]]
    return TensorType("int64", (None if sizes is None else len(sizes),))


kernel("ShapeSlice")(lambda op, x: np.array(x.shape[op.args["start"] : op.args["end"]], np.int64))


@shape_rule("ConstantOfShape")
def _constant_of_shape_type(op: Op, shape: Known) -> TensorType:
    value = op.args["values"]
    if value and value.type.elements != 1:
        raise Invalid(f"its value must have one element, and is {value.type}")
    return TensorType(value.type.dtype if value else "float32", sizes_in(shape))


@kernel("ConstantOfShape")
@sized_by_values
def _constant_of_shape(op: Op, shape: Array) -> Array:
    value = op.args["values"].load().reshape(()) if op.args["values"] else np.float32(0)
    return np.full(shape.tolist(), value, value.dtype)
