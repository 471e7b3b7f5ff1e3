"""Choose how to convolve, by an estimate of the cycles. Nothing is timed, so results repeat.

The figures are those of one core with two vector multipliers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from netrule.ops.window import Window
from netrule.runtime.native.panels import Filter
from netrule.runtime.native.processor import host

_MULTIPLIERS = 2
_MEMORY_BYTES_PER_CYCLE = 6
"""A net's weights do not stay in cache from one run to the next."""
_THREADS_THAT_FILL_MEMORY = 4
_SHARED_CACHE_BYTES_PER_CYCLE = 16
_SHARED_CACHE_BYTES = 12 << 20
_TRANSFORM_CYCLES = 4.5
"""For one vector at one point, either way."""
_STEPS_PER_TILE = 4
"""The cost of starting and ending a tile of the product, in steps of its loop."""
_PANEL_CYCLES = 100
"""The cost of turning to another panel."""
_TILES = {3: (4, 2), 5: (2,)}


class Method(NamedTuple):
    cycles: float
    as_bf16: bool
    tile: int = 0
    """The side of Winograd's tiles of results, or 0 for the direct product."""
    block: int = 0
    """How many tiles are transformed at a time."""
    parts: int = 1
    """Among how many items the panels are divided."""


def cheapest(
    filter: Filter, window: Window, batch: int, threads: int, may_round: bool, is_exact: bool
) -> Method:
    """`may_round` allows bfloat16. An exact result takes only sums of the products themselves."""
    as_bf16 = may_round and not is_exact and filter.inputs % 2 == 0
    methods = [_direct(filter, window, batch, threads, as_bf16)]
    taps, other_taps = window.kernel
    if not is_exact and taps == other_taps and {*window.strides, *window.dilations} == {1}:
        for tile in _TILES.get(taps, ()):
            # Transforms on six points would multiply bfloat16's error several times over.
            rounds = as_bf16 and tile + taps - 1 == 4
            methods += _winograd(filter, window, batch, threads, rounds, tile)
    return min(methods)


def _product_cycles(filter: Filter, rows: int, depth: int, as_bf16: bool) -> float:
    steps = depth / (2 if as_bf16 else 1) + _STEPS_PER_TILE
    return rows * steps * filter.panel_count * filter.vectors / _MULTIPLIERS


def _weight_bytes(filter: Filter, depth: int, as_bf16: bool) -> int:
    return depth * filter.panel_count * filter.width * (2 if as_bf16 else 4)


def _memory_cycles(count: int, threads: int) -> float:
    return count / _MEMORY_BYTES_PER_CYCLE / min(threads, _THREADS_THAT_FILL_MEMORY)


def _overlapped(work: float, waiting: float) -> float:
    return max(work, waiting) + min(work, waiting) / 4


def _direct(filter: Filter, window: Window, batch: int, threads: int, as_bf16: bool) -> Method:
    (height, width), depth = window.output, window.kernel[0] * window.kernel[1] * filter.inputs
    pixels = batch * height * width
    padding = pixels * filter.groups * -(-filter.inputs // host().lanes) * _TRANSFORM_CYCLES
    work = (_product_cycles(filter, pixels, depth, as_bf16) + padding) / threads
    waiting = _memory_cycles(_weight_bytes(filter, depth, as_bf16), threads)
    return Method(_overlapped(work, waiting), as_bf16)


def _winograd(
    filter: Filter, window: Window, batch: int, threads: int, as_bf16: bool, tile: int
) -> Iterator[Method]:
    points, (height, width) = (tile + window.kernel[0] - 1) ** 2, window.output
    tiles, rows = batch * -(-height // tile) * -(-width // tile), filter.rows
    lanes, cache_bytes = host().lanes, host().cache_bytes
    taken = -(-filter.groups * filter.inputs // lanes)
    made = filter.groups * -(-filter.outputs // lanes)
    weight_bytes = points * _weight_bytes(filter, filter.inputs, as_bf16)
    for block in {min(rows * multiple, tiles) for multiple in (1, 2, 3, 4, 6, 9, 12, 17)}:
        blocks = -(-tiles // block)
        spread_bytes = points * block * taken * lanes * (2 if as_bf16 else 4)
        for parts in {1, min(threads, filter.panel_count)}:
            # What an item reads again comes from the shared cache, unless all of it fits its own.
            spilled = max(spread_bytes + points * block * filter.width * 4 - cache_bytes, 0)
            fetched = spilled * (filter.panel_count + parts) * blocks
            if weight_bytes / parts + spread_bytes > cache_bytes:
                fetched += weight_bytes * blocks
            work = points * _product_cycles(filter, tiles, filter.inputs, as_bf16)
            work += points * tiles * (taken * parts + made) * _TRANSFORM_CYCLES
            work += points * filter.panel_count * blocks * _PANEL_CYCLES
            work = _overlapped(work, fetched / _SHARED_CACHE_BYTES_PER_CYCLE)
            busiest = -(-blocks * parts // threads) * block / (tiles * parts)
            passes = blocks if weight_bytes > _SHARED_CACHE_BYTES else 1
            waiting = _memory_cycles(weight_bytes * passes, threads)
            yield Method(_overlapped(work * min(busiest, 1), waiting), as_bf16, tile, block, parts)
