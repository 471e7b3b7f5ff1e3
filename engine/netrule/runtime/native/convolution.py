"""Plan a convolution, or a product with a matrix of weights, as jobs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.window import Window
from netrule.runtime.native.compiler import compiled
from netrule.runtime.native.costs import Method
from netrule.runtime.native.images import Image, add_job, ranges, read_image, staged, table
from netrule.runtime.native.jobs import Job, Record
from netrule.runtime.native.kernels import products, winograd
from netrule.runtime.native.panels import Filter, packed
from netrule.runtime.native.processor import LINE_BYTES, host
from netrule.runtime.onednn.layout import ITEM_BYTES, Order
from netrule.runtime.onednn.stage import Stage

_BLOCK_BYTES = 192 << 10
"""The inputs and results of an item, which stay in cache while it goes through the panels."""
_LEAST_ITEM_PRODUCTS = 2**17
_ITEMS_PER_THREAD = 8


@dataclass(frozen=True)
class Convolution:
    stage: Stage
    method: Method
    filter: Filter
    window: Window
    bias: Array
    addend: Image | None
    activation: dict[str, Any]
    result: Image

    def plan(self, x: int, order: Order) -> None:
        """Add the jobs that convolve the blob `x`, whose channels `order` puts last."""
        if self.method.tile:
            self._by_winograd(read_image(self.stage, x, order))
        else:
            (top, left), (bottom, right) = self.window.begins, self.window.ends
            pads = top, left, bottom, right
            self._directly(staged(self.stage, x, order, pads, self.method.as_bf16))

    @property
    def _item_bytes(self) -> int:
        return 2 if self.method.as_bf16 else ITEM_BYTES

    @property
    def _finish(self) -> dict[str, Any]:
        return {
            "result": self.result.view,
            "result_stride": self.result.stride,
            "addend": self.addend.view if self.addend else 0,
            "addend_stride": self.addend.stride if self.addend else 0,
            **self.activation,
        }

    def _directly(self, source: Image) -> None:
        window, result = self.window, self.result
        image, y, x = np.ogrid[: result.batch, : result.height, : result.width]
        corners = (image * source.height + y * window.strides[0]) * source.width
        corners = corners + x * window.strides[1]
        down, across = np.ogrid[: window.kernel[0], : window.kernel[1]]
        taps: Array = down * window.dilations[0] * source.width + across * window.dilations[1]
        taps *= source.stride
        run_bytes = self.filter.inputs * self._item_bytes
        if source.stride * window.dilations[1] == run_bytes:
            taps, run_bytes = taps[:, 0].copy(), run_bytes * window.kernel[1]
        add_job(
            self.stage,
            compiled(products.convolve),
            self._direct_items(source, taps.size * run_bytes),
            self._name("direct"),
            source=source.view,
            offsets=corners * source.stride,
            **self._products(result.pixels, taps, run_bytes, self._finish),
        )

    def _direct_items(self, source: Image, row_bytes: int) -> Array:
        """Return items in such an order that the threads divide the larger operand."""
        filter, pixels, panels = self.filter, self.result.pixels, self.filter.panel_count
        rows, wanted = filter.rows, self.stage.device.threads * _ITEMS_PER_THREAD
        pixel_bytes = min(row_bytes, source.stride * source.pixels // pixels)
        least = -(-_LEAST_ITEM_PRODUCTS * ITEM_BYTES // (row_bytes * filter.width))
        is_by_panel = row_bytes * filter.width * panels > max(pixel_bytes * pixels, _BLOCK_BYTES)
        if is_by_panel:
            most = 2 * _BLOCK_BYTES // pixel_bytes
            blocks = max(-(-pixels // max(most, 16 * rows)), -(-wanted // (2 * panels)))
            size = max(-(-pixels // blocks), least)
        else:
            most = max(_BLOCK_BYTES // (pixel_bytes + self.result.channels * ITEM_BYTES), 8 * rows)
            size = max(min(most, -(-pixels // wanted)), least // panels, 1)
        starts, ends = ranges(pixels, -(-size // rows) * rows).T
        if not is_by_panel:
            return table(starts, ends - starts, 0, panels)
        panel = np.arange(panels)[:, None]
        return table(starts, ends - starts, panel, panel + 1)

    def _by_winograd(self, source: Image) -> None:
        stage, filter, result = self.stage, self.filter, self.result
        (_, as_bf16, tile, block, parts), taps = self.method, self.window.kernel[0]
        tiles = table(*np.ogrid[: result.batch, : result.height : tile, : result.width : tile])
        starts, ends = ranges(len(tiles), block).T
        bounds = (np.arange(parts + 1) * filter.panel_count // parts)[:, None]
        items = table(starts, ends - starts, bounds[:-1], bounds[1:])
        row_bytes = -(-source.channels // host().lanes) * host().lanes * self._item_bytes
        # With an odd number of lines between them, the points fall into different sets of cache.
        spread_stride, product_stride = (
            (-(-block * size // LINE_BYTES) | 1) * LINE_BYTES
            for size in (row_bytes, filter.width * ITEM_BYTES)
        )
        points, threads = (tile + taps - 1) ** 2, min(stage.device.threads, len(items))
        scratch_bytes = points * (spread_stride + product_stride)
        spread_tile = Record(
            compiled(winograd.spread_tile, tile, taps, as_bf16),
            source=source.view,
            source_stride=source.stride,
            height=source.height,
            width=source.width,
            channels=source.channels,
            pad_top=self.window.begins[0],
            pad_left=self.window.begins[1],
            zeros=np.zeros(source.channels + host().lanes, np.float32),
            spread_stride=spread_stride,
        )
        gather_tile = Record(
            compiled(winograd.gather_tile, tile, taps, self.activation["function"]),
            height=result.height,
            width=result.width,
            product_stride=product_stride,
            **self._finish,
        )
        run_bytes = filter.inputs * self._item_bytes
        record = Record(
            compiled(winograd.convolve),
            items=items,
            tiles=tiles,
            points=points,
            spread_tile=spread_tile,
            gather_tile=gather_tile,
            spread_stride=spread_stride,
            product_stride=product_stride,
            scratch=stage.new((threads, scratch_bytes // ITEM_BYTES)),
            scratch_bytes=scratch_bytes,
            offsets=np.arange(block) * row_bytes,
            result_stride=filter.width * ITEM_BYTES,
            **self._products(len(tiles), np.zeros(1, np.int64), run_bytes, {}),
        )
        name = self._name(f"winograd({tile},{taps})")
        stage.add(Job(stage.device, record, len(items), threads), name)

    def _products(
        self, count: int, runs: Array, run_bytes: int, finish: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the fields for `count` rows, which the items divide into whole tiles but one."""
        filter, as_bf16 = self.filter, self.method.as_bf16
        rows, weights = filter.rows, packed(filter, self.method.tile, as_bf16)
        self.stage.keep(weights)
        variant = filter.vectors, as_bf16, finish.get("function")
        whole_tile, last_tile = (
            Record(
                compiled(products.multiply_tile, size, *variant),
                runs=runs,
                run_count=runs.size,
                run_bytes=run_bytes,
                **finish,
            )
            for size in (min(rows, count), count % rows or rows)
        )
        panel_rows, panel_row_bytes = runs.size * run_bytes // 4, filter.width * ITEM_BYTES
        return {
            "whole_tile": whole_tile,
            "last_tile": last_tile,
            "rows": rows,
            "weights": weights.data,
            "bias": filter.by_panel(self.bias),
            "panels": filter.panels(self._item_bytes),
            "panel_rows": panel_rows,
            "panel_row_bytes": panel_row_bytes,
            "panel_bytes": panel_rows * panel_row_bytes,
            **finish,
        }

    def _name(self, algorithm: str) -> str:
        return f"netrule:{algorithm}{':bf16' if self.method.as_bf16 else ''}"
