"""Weights in the order in which the product kernel reads them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.tensors import Array
from netrule.runtime.constants import Constant
from netrule.runtime.native.images import table
from netrule.runtime.native.processor import host
from netrule.runtime.native.toom_cook import transforms
from netrule.runtime.onednn.arena import aligned_bytes
from netrule.runtime.onednn.layout import ITEM_BYTES, Layout


class Filter(NamedTuple):
    """A constant, with axes (outputs, height, width, inputs of one group) laid over it."""

    constant: Constant
    layout: Layout
    groups: int = 1
    merged: int = 1
    """How many of the constant's groups make one, with zeros between their weights."""

    def with_merged_groups(self, most_outputs: int) -> Filter:
        counts = range(1, most_outputs // self.outputs + 1)
        count = max((n for n in counts if self.groups % n == 0), default=1)
        return self._replace(groups=self.groups // count, merged=count)

    @property
    def inputs(self) -> int:
        return self.layout.shape[-1] * self.merged

    @property
    def outputs(self) -> int:
        """Of one group."""
        return self.layout.shape[0] // self.groups

    @property
    def vectors(self) -> int:
        """The width of a panel: the one that wastes least."""
        lanes, tiles = host().lanes, host().tiles
        return min(tiles, key=lambda n: -(-self.outputs // (n * lanes)) * n * tiles[n].slowdown)

    @property
    def rows(self) -> int:
        """How many are multiplied by a panel at a time."""
        return host().tiles[self.vectors].rows

    @property
    def width(self) -> int:
        return self.vectors * host().lanes

    @property
    def panel_count(self) -> int:
        return self.groups * -(-self.outputs // self.width)

    def panels(self, item_bytes: int) -> Array:
        """Return each panel's offsets in an input pixel and in a result, and its columns."""
        group, first = np.ogrid[: self.groups, : self.outputs : self.width]
        made = (group * self.outputs + first) * ITEM_BYTES
        columns = np.minimum(self.outputs - first, self.width)
        return table(group * self.inputs * item_bytes, made, columns)

    def by_panel(self, bias: Array) -> Array:
        padded = np.zeros((self.groups, self.panel_count // self.groups * self.width), np.float32)
        padded[:, : self.outputs] = bias.reshape(self.groups, -1)
        return padded


@dataclass(frozen=True, eq=False)
class Packed:
    data: Array
    is_finite: bool


def packed(filter: Filter, tile: int, as_bf16: bool) -> Packed:
    """Return the panels, transformed for Winograd's tiles of that size unless it is 0."""
    key, forms = (*filter[1:], tile, as_bf16), filter.constant.forms
    result: Packed = forms.get(key) or forms.setdefault(key, _pack(filter, tile, as_bf16))
    return result


def _pack(filter: Filter, tile: int, as_bf16: bool) -> Packed:
    outputs, is_finite = _by_output(filter), True
    _, height, width, inputs = outputs.shape
    matrix: Any = None
    if tile:
        matrix = np.kron(*[transforms(tile, height).filters] * 2).astype(np.float32)
    rows = (len(matrix) if tile else height * width) * inputs
    shape = filter.panel_count, rows // (2 if as_bf16 else 1), filter.width
    data = aligned_bytes(int(np.prod(shape)) * ITEM_BYTES).view(np.float32).reshape(shape)
    plain = np.empty((height, width, inputs, filter.width), np.float32)
    for target, (_, made, columns) in zip(data, filter.panels(0).tolist(), strict=True):
        panel = plain if tile or as_bf16 else target.reshape(plain.shape)
        panel[..., :columns] = np.moveaxis(outputs[made // ITEM_BYTES :][:columns], 0, -1)
        panel[..., columns:] = 0
        is_finite &= bool(np.isfinite(panel).all())
        if tile:
            spread = None if as_bf16 else target.reshape(len(matrix), -1)
            panel = np.matmul(matrix, panel.reshape(height * width, -1), out=spread)
        if as_bf16:
            even, odd = _rounded_to_bf16(panel).reshape(-1, 2, filter.width).swapaxes(0, 1)
            np.bitwise_or(even >> 16, odd, out=target.view(np.uint32))
    return Packed(data, is_finite)


def _by_output(filter: Filter) -> Array:
    weights = filter.layout.over(np.require(filter.constant.read(), np.float32, ["C", "A"]))
    if filter.merged == 1:
        return weights
    count, *window, inputs = weights.shape
    blocks = np.zeros((count, *window, filter.merged, inputs), np.float32)
    outputs = np.arange(count)
    blocks[outputs, :, :, outputs // (filter.outputs // filter.merged) % filter.merged] = weights
    return blocks.reshape(count, *window, -1)


def _rounded_to_bf16(values: Array) -> Array:
    """Return the bits of the nearest floats whose low half is zero. A tie goes to the even one."""
    bits = values.view(np.uint32)
    rounded: Array = (bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000
    return rounded
