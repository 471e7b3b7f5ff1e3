"""Convolution and its transpose."""

import math
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Dim, TensorType
from netrule.ops.dims import FLOATS, agree, check_size, element_type, product, ranked
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.window import (
    Window,
    channels_first,
    in_layout,
    join_layout,
    output_sizes,
    padded,
    resolve_window,
    split_layout,
    taps,
    with_kernel,
)

_ALL = slice(None)
_PATCH_BUDGET = 2**21
"""Elements of unfolded input held at one time, unless a single output row needs more."""


@shape_rule("Conv", "ConvRelu", "ConvTranspose")
def _conv_type(op: Op, x: Known, w: Known, b: Known | None = None) -> TensorType:
    return TensorType(element_type(FLOATS, x, w, b), conv_shape(op, x, w, b))


def conv_shape(op: Op, x: Known, w: Known, b: Known | None = None) -> tuple[Dim, ...]:
    """Return the shape of a convolution's result; a transposed one if it has `output_pads`."""
    layout, group, rank = op.args["layout"], op.args["group"], len(op.args["kernel"]) + 2
    batch, channels, sizes = split_layout(ranked(x, rank), layout)
    leading, per_group, extents = split_layout(ranked(w, rank, "the filter"), layout)
    args = with_kernel(op.args, extents)
    for stated, extent in zip(args["kernel"], extents, strict=True):
        agree(stated or None, extent, "the sizes of the kernel and of the filter")
    output = output_sizes(args, sizes)
    if group < 1 or (isinstance(leading, int) and leading % group):
        raise OpError(f"a filter of leading size {leading} does not divide into {group} groups")
    if 0 in (leading, per_group):
        raise OpError("the filter is empty")
    taken, made = product([per_group, group]), leading
    if "output_pads" in op.args:
        taken, made = made, taken
    agree(channels, taken, "the channels of the input and of the filter")
    if b:
        made = agree(made, ranked(b, 1, "the bias")[0], "the channels of the filter and the bias")
    return join_layout(batch, made, output, layout)


@kernel("Conv")
def conv(op: Op, x: Array, w: Array, b: Array | None = None) -> Array:
    layout, group = op.args["layout"], op.args["group"]
    x, w = channels_first(x, layout), channels_first(w, layout)
    window = resolve_window(with_kernel(op.args, w.shape[2:]), x.shape[2:])
    rank, depth = len(window.kernel), w[0].size
    patches = _patches(padded(x, window.begins, window.ends), window)
    filters = w.reshape(group, -1, depth)

    height, row = window.output[0], math.prod(window.output[1:])
    check_size((group, depth, row))
    rows = max(_PATCH_BUDGET // (group * depth * row), 1)
    images = max(rows // height, 1)
    y = np.empty((len(x), group, len(w) // group, height * row), x.dtype)
    for first in range(0, len(x), images):
        for top in range(0, height, rows):
            part = patches[first : first + images][*[_ALL] * (2 + rank), slice(top, top + rows)]
            out = y[first : first + images, ..., top * row : (top + rows) * row]
            np.matmul(filters, part.reshape(len(part), group, depth, -1), out=out)
    return _with_bias(y.reshape(len(x), len(w), *window.output), b, layout)


def _patches(x: Array, window: Window) -> Array:
    """Return a view of a padded image as (batch, channels, *kernel, *output)."""
    steps = map(mul, x.strides[2:] * 2, window.dilations + window.strides, strict=False)
    shape = (*x.shape[:2], *window.kernel, *window.output)
    return as_strided(x, shape, (*x.strides[:2], *steps), writeable=False)


@kernel("ConvRelu")
def _conv_relu(op: Op, *inputs: Array) -> Array:
    y = conv(op, *inputs)
    return np.maximum(y, 0, out=y)


@kernel("ConvTranspose")
def conv_transpose(op: Op, x: Array, w: Array, b: Array | None = None) -> Array:
    layout, group = op.args["layout"], op.args["group"]
    x, w = channels_first(x, layout), channels_first(w, layout)
    batch, channels, *sizes = x.shape
    window, made = resolve_window(with_kernel(op.args, w.shape[2:]), sizes), w.shape[1] * group
    full = [(n - 1) * s + k for n, s, k in zip(sizes, window.strides, window.kernel, strict=True)]
    check_size((batch, made, *full))
    y = np.zeros((batch, made, *full), x.dtype)
    columns = x.reshape(batch, group, channels // group, math.prod(sizes))
    filters = w.reshape(group, channels // group, w.shape[1], -1).transpose(3, 0, 2, 1).copy()
    for weights, tap in zip(filters, taps(window, sizes), strict=True):
        y[_ALL, _ALL, *tap] += (weights @ columns).reshape(batch, made, *sizes)
    y = padded(y, [-pad for pad in window.begins], [-pad for pad in window.ends])
    return _with_bias(y, b, layout)


def _with_bias(y: Array, b: Array | None, layout: str) -> Array:
    if b is not None:
        y += b.reshape(-1, *[1] * (y.ndim - 2))
    return in_layout(y, layout)
