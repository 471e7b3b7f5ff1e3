"""ONNX's MaxPool and ConvTranspose, for `onnx.reference`."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
from onnx.reference.ops import op_conv_transpose

from netrule.graph.tensors import Array
from netrule.ops.reference.ops import StandardOp


def _split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    total = max(total, 0)
    begin = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return begin, total - begin


class MaxPool(StandardOp):
    """The original misplaces padding, and often counts its indices within one channel."""

    def _run(self, x: Array, **given: Any) -> Any:
        sizes = x.shape[2:]
        if len(given["kernel_shape"]) != len(sizes):
            raise ValueError(f"kernel_shape must have {len(sizes)} sizes")
        taps = [_taps(axis, size, given) for axis, size in enumerate(sizes)]
        order: Any = "F" if given["storage_order"] else "C"
        places = np.arange(prod(sizes)).reshape(sizes, order=order)
        grids = (np.ix_(*tap) for tap in product(*taps))
        first = next(grids)
        y, indices = x[..., *first], places[first]
        for grid in grids:
            values = x[..., *grid]
            if len(self.onnx_node.output) > 1:
                indices = np.where(values > y, places[grid], indices)
            y = np.maximum(y, values)
        planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
        return (y, planes * places.size + indices)[: len(self.onnx_node.output)]


def _taps(axis: int, size: int, given: dict[str, Any]) -> Array:
    """Return the places that pooling reads along an axis, as [kernel, output].

    A tap on the padding repeats the nearest one on the input, which changes no maximum.
    """
    rank, kernel = len(given["kernel_shape"]), given["kernel_shape"][axis]
    stride, dilation = ((given[name] or [1] * rank)[axis] for name in ("strides", "dilations"))
    if min(kernel, stride, dilation) < 1:
        raise ValueError("kernel_shape, strides and dilations must be positive")
    span = (kernel - 1) * dilation + 1
    if given["auto_pad"].startswith("SAME"):
        count = -(-size // stride)
        begin, _ = _split_padding((count - 1) * stride + span - size, given["auto_pad"])
    else:
        begin, end = (given["pads"] or [0] * 2 * rank)[axis::rank]
        count = (size + begin + end - span + (stride - 1) * given["ceil_mode"]) // stride + 1
        count -= bool(given["ceil_mode"]) and (count - 1) * stride >= size + begin
    starts = np.arange(count) * stride - begin
    first = np.maximum(-(starts // dilation), 0)
    last = np.minimum((size - 1 - starts) // dilation, kernel - 1)
    if count < 1 or (first > last).any():
        raise ValueError("its window does not fit the input")
    return np.asarray(starts + np.clip(np.arange(kernel)[:, None], first, last) * dilation)


class ConvTranspose(op_conv_transpose.ConvTranspose):  # type: ignore[misc]
    """The original gives each group the wrong part of the filter and of the bias.

    Nor does it take its padding from `output_shape`.
    """

    op_domain = ""

    def _run(self, x: Array, w: Array, b: Any = None, *, group: int, **given: Any) -> Any:
        if given["output_shape"]:
            rank = x.ndim - 2
            strides, dilations = (np.array(given[name] or 1) for name in ("strides", "dilations"))
            full = strides * np.subtract(x.shape[2:], 1) + dilations * np.subtract(w.shape[2:], 1)
            wanted = given["output_shape"][-rank:]
            totals = full + 1 + np.array(given["output_padding"] or 0) - wanted
            begins, ends = zip(*(_split_padding(t, given["auto_pad"]) for t in totals), strict=True)
            given |= {"output_shape": wanted, "pads": [*begins, *ends], "auto_pad": "NOTSET"}
        run, biases = super()._run, [None] * group if b is None else np.split(b, group)
        parts = zip(np.split(x, group, 1), np.split(w, group), biases, strict=True)
        return (np.concatenate([run(*part, group=1, **given)[0] for part in parts], 1),)
