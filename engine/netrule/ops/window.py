"""The one geometry of sliding windows: every padding mode, resolved to pads and output sizes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.tensors import Array, Dim
from netrule.ops.dims import Shape, check_size, concrete
from netrule.ops.registry import Invalid, OpError

_MAX_SETTING = 2**31 - 1
_GEOMETRY = ("kernel", "strides", "dilations", "pads", "output_pads", "padding", "global_pooling")


class Window(NamedTuple):
    """A window over an input of known size. Each field has one element per spatial axis.

    `output` follows from the other fields by the usual formula, rounding down. Padding "same" gives
    negative pads, which crop, where the stride exceeds the kernel. Padding "caffe" may give an end
    pad as large as the kernel. For a transposed window, `ends` is net of `output_pads`, and so may
    be negative too.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    output: tuple[int, ...]


def split_layout[Size: Dim](
    shape: Sequence[Size], layout: str
) -> tuple[Size, Size, tuple[Size, ...]]:
    """Return the batch, the channels and the spatial sizes."""
    if layout == "NCHW":
        return shape[0], shape[1], tuple(shape[2:])
    return shape[0], shape[-1], tuple(shape[1:-1])


def join_layout(batch: Dim, channels: Dim, spatial: Sequence[Dim], layout: str) -> Shape:
    return (batch, channels, *spatial) if layout == "NCHW" else (batch, *spatial, channels)


def channels_first(x: Array, layout: str) -> Array:
    """Return a view of an image or filter in `layout`, with its channels on axis 1."""
    return x if layout == "NCHW" else np.moveaxis(x, -1, 1)


def in_layout(x: Array, layout: str) -> Array:
    """The inverse of `channels_first`."""
    return x if layout == "NCHW" else np.moveaxis(x, 1, -1)


def with_kernel(args: Mapping[str, Any], extents: Sequence[Dim]) -> Mapping[str, Any]:
    """Return a convolution's arguments with the filter's sizes in place of a kernel of -1."""
    is_left = set(args["kernel"]) == {-1} and concrete(extents) is not None
    return {**args, "kernel": tuple(extents)} if is_left else args


def resolve_window(args: Mapping[str, Any], sizes: Sequence[int]) -> Window:
    """Return the window that an op with these arguments slides over spatial `sizes`.

    It serves convolution, pooling and, where `args` has `output_pads`, transposed convolution.
    """
    return _resolved(tuple((name, args[name]) for name in _GEOMETRY if name in args), tuple(sizes))


@lru_cache(1 << 10)
def _resolved(geometry: tuple[tuple[str, Any], ...], sizes: tuple[int, ...]) -> Window:
    args, rank = dict(geometry), len(sizes)
    _check_settings(args, rank)
    ones, zeros = (1,) * rank, (0,) * rank
    if args.get("global_pooling"):
        if 0 in sizes:
            raise OpError("the image is empty")
        return Window(sizes, ones, ones, zeros, zeros, ones)
    axes = [_resolve_axis(args, axis, size) for axis, size in enumerate(sizes)]
    begins, ends, output = zip(*axes, strict=True)
    dilations = args.get("dilations", ones)
    return Window(args["kernel"], args["strides"], dilations, begins, ends, output)


def output_sizes(args: Mapping[str, Any], sizes: Shape) -> Shape:
    """Return the spatial sizes of the result, for input sizes that may be unknown."""
    if (known := concrete(sizes)) is not None:
        return resolve_window(args, known).output
    _check_settings(args, len(sizes))
    if args.get("global_pooling"):
        return (1,) * len(sizes)
    return tuple(
        _resolve_axis(args, axis, size)[2] if isinstance(size, int) else None
        for axis, size in enumerate(sizes)
    )


def _check_settings(args: Mapping[str, Any], rank: int) -> None:
    if args.get("global_pooling"):
        if any(args["pads"]) or {*args["strides"], *args.get("dilations", ())} != {1}:
            raise OpError("global pooling takes no pads, strides or dilations")
        return
    if not any(args["kernel"]):
        raise OpError("it gives no kernel size")
    least = {"kernel": 1, "strides": 1, "dilations": 1, "pads": 0, "output_pads": 0}
    for name in least:
        if (values := args.get(name)) is None:
            continue
        if len(values) != rank * (2 if name == "pads" else 1):
            raise OpError(f"{name} {list(values)} does not suit {rank} spatial axes")
        if not all(least[name] <= value <= _MAX_SETTING for value in values):
            refusal = Invalid if max(values) > _MAX_SETTING else OpError
            raise refusal(f"{name} {list(values)} must lie from {least[name]} to {_MAX_SETTING}")
    if args["padding"] in ("valid", "same", "same_upper", "same_lower") and any(args["pads"]):
        raise OpError(f'it gives both pads and the padding mode "{args["padding"]}"')


def _resolve_axis(args: Mapping[str, Any], axis: int, size: int) -> tuple[int, int, int]:
    """Return the pads at both ends of one axis, and its output size."""
    kernel, stride, padding = args["kernel"][axis], args["strides"][axis], args["padding"]
    begin, end = args["pads"][axis :: len(args["kernel"])]
    if size == 0:
        raise OpError("the image is empty")
    if "output_pads" in args:
        if padding == "caffe" or args["output_pads"][axis] >= stride:
            # Caffe2 accepts an adj equal to the stride, but then reads the wrong elements.
            raise OpError("it takes neither Caffe's padding nor an adj as large as its stride")
        end -= args["output_pads"][axis]
        output = (size - 1) * stride + kernel - begin - end
        if output < 1:
            raise OpError(f"its pads leave nothing of an axis of size {size}")
        return begin, end, output

    dilation = args["dilations"][axis] if "dilations" in args else 1
    if dilation != 1 and padding in ("same", "caffe"):
        raise OpError(f'the padding mode "{padding}" takes no dilation')
    extent = dilation * (kernel - 1) + 1
    if padding == "same":
        needed = (-(-size // stride) - 1) * stride + kernel - size
        begin = int(needed / 2)
        end = needed - begin
    elif padding in ("same_upper", "same_lower"):
        needed = max((-(-size // stride) - 1) * stride + extent - size, 0)
        begin = (needed + (padding == "same_lower")) // 2
        end = needed - begin
    elif padding == "ceil":
        steps, left_over = divmod(size + begin + end - extent, stride)
        if left_over and (steps + 1) * stride < size + begin:
            end += stride - left_over
    elif padding == "caffe":
        # Caffe 1 rounds up, unless the last window would then start in the padding.
        steps, left_over = divmod(size + 2 * begin - kernel, stride)
        rounds_up = left_over and not (begin and (steps + 1) * stride >= size + begin)
        end = begin + stride * bool(rounds_up)
    if size + begin + end < extent:
        raise OpError(f"a window of {extent} does not fit a padded size of {size + begin + end}")
    return begin, end, (size + begin + end - extent) // stride + 1


def padded(x: Array, begins: Sequence[int], ends: Sequence[int], value: float = 0) -> Array:
    """Pad the last axes of x with a constant. A negative pad crops."""
    if not any(begins) and not any(ends):
        return x
    leading, sizes = x.shape[: -len(begins)], x.shape[-len(begins) :]
    shape, source, target = (
        list(leading),
        [slice(None)] * len(leading),
        [slice(None)] * len(leading),
    )
    for begin, size, end in zip(begins, sizes, ends, strict=True):
        first = max(-begin, 0)
        kept = max(size + min(end, 0) - first, 0)
        shape.append(begin + size + end)
        source.append(slice(first, first + kept))
        target.append(slice(max(begin, 0), max(begin, 0) + kept))
    if max(*begins, *ends) <= 0:
        return x[*source]
    check_size(shape)
    result = np.full(shape, value, x.dtype)
    result[*target] = x[*source]
    return result


def taps(window: Window, counts: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """For each element of the kernel, yield the slices that it meets in `counts` steps."""
    per_axis = (
        [slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride) for k in range(size)]
        for size, stride, dilation, count in zip(
            window.kernel, window.strides, window.dilations, counts, strict=True
        )
    )
    return product(*per_axis)
