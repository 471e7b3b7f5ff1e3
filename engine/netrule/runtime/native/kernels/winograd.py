"""Winograd's convolution. A block of tiles goes through all three stages while it is in cache."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from netrule.graph.tensors import Array
from netrule.runtime.native.code import Code, Value, Variable
from netrule.runtime.native.kernels.activation import activation
from netrule.runtime.native.kernels.products import multiply_rows
from netrule.runtime.native.toom_cook import transforms

Line = Sequence[Value]


def convolve(c: Code) -> None:
    """An item is a range of tiles and a range of panels. Each thread has its own scratch memory."""
    r, (item, thread) = c.record, c.parameters(2)
    first, count, first_panel, end_panel = c.row(r.items, item, 4)
    spread = r.scratch + thread * r.scratch_bytes
    products = spread + r.points * r.spread_stride
    for tile in c.range(0, count):
        c.call(r.spread_tile, *c.row(r.tiles, first + tile, 3), spread + c.word(r.offsets, tile))
    for panel in c.range(first_panel, end_panel):
        taken, made, columns = c.row(r.panels, panel, 3)
        for point in c.range(0, r.points):
            source = spread + point * r.spread_stride + taken
            weights = r.weights + (panel * r.points + point) * r.panel_bytes
            multiply_rows(c, source, r.offsets, count, weights, products + point * r.product_stride)
        bias = r.bias + panel * r.panel_row_bytes
        for tile in c.range(0, count):
            place, sums = c.row(r.tiles, first + tile, 3), products + tile * r.panel_row_bytes
            c.call(r.gather_tile, *place, sums, bias, made, columns)


def spread_tile(c: Code, outputs: int, taps: int, is_bf16: bool) -> None:
    """Transform the input under one tile, to one row for each point."""
    r, (image, top, left, target) = c.record, c.parameters(4)
    size = outputs + taps - 1
    pixels = _pixels(c, image, top - r.pad_top, left - r.pad_left, size)
    starts = [inside.choose(r.source + at * r.source_stride, r.zeros) for inside, at in pixels]
    spread = partial(_spread, transforms(outputs, taps).inputs)
    for channel, mask in c.by_vector(r.channels):
        tile = [c.load(start + channel * 4, mask) for start in starts]
        # The processor does not foresee that the next tile is to the right.
        for index, start in enumerate(starts):
            if index % size >= size - outputs:
                c.prefetch(start + channel * 4 + r.source_stride * outputs)
        at = target + channel * (2 if is_bf16 else 4)
        for value in _along_both_axes(spread, tile, size):
            c.store(at, c.to_bf16(value) if is_bf16 else value)
            at += r.spread_stride


def gather_tile(c: Code, outputs: int, taps: int, function: str) -> None:
    """Transform one tile's products with a panel back to pixels, and finish those."""
    r, (image, top, left, sums, bias, made, columns) = c.record, c.parameters(7)
    size, pixels = outputs + taps - 1, _pixels(c, image, top, left, outputs)
    gather = partial(_gather, transforms(outputs, taps).outputs)
    activate = activation(c, function)
    for channel, mask in c.by_vector(columns):
        at, tile = sums + channel * 4, []
        for _ in range(size * size):
            tile.append(c.load(at))
            at += r.product_stride
        shift, column = c.load(bias + channel * 4), made + channel * 4
        results = [Variable(value + shift) for value in _along_both_axes(gather, tile, size)]
        with c.when(r.addend_stride > 0):
            for (inside, pixel), result in zip(pixels, results, strict=True):
                with c.when(inside):
                    result.value += c.load(r.addend + pixel * r.addend_stride + column, mask)
        for (inside, pixel), result in zip(pixels, results, strict=True):
            with c.when(inside):
                target = r.result + pixel * r.result_stride + column
                c.prefetch(target + r.result_stride * outputs)
                c.store(target, activate(result.value), mask)


def _pixels(c: Code, image: Value, top: Value, left: Value, size: int) -> list[tuple[Value, Value]]:
    """Return, for each pixel of a square, whether it is in the image, and its number."""
    r = c.record
    rows = [
        ((top + y).is_index_of(r.height), (image * r.height + top + y) * r.width)
        for y in range(size)
    ]
    columns = [((left + x).is_index_of(r.width), left + x) for x in range(size)]
    return [(has_y & has_x, row + x) for has_y, row in rows for has_x, x in columns]


def _along_both_axes(transform: Callable[[Line], Line], tile: Line, size: int) -> Iterable[Value]:
    columns = [transform(tile[x::size]) for x in range(size)]
    return (value for row in zip(*columns, strict=True) for value in transform(row))


def _spread(matrix: Array, line: Line) -> Line:
    """The rows of opposite points differ only in the sign of their odd terms."""
    results = [_dot(matrix[0], line)]
    for row in matrix[1:-1:2]:
        even, odd = _dot(row[::2], line[::2]), _dot(row[1::2], line[1::2])
        results += [even + odd, even - odd]
    return [*results, _dot(matrix[-1], line)]


def _gather(matrix: Array, line: Line) -> Line:
    """Even powers take the sum of the products at opposite points, and odd ones the difference."""
    pairs = list(zip(line[1:-1:2], line[2:-1:2], strict=True))
    terms = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _dot([row[0], *row[1:-1:2], row[-1]], [line[0], *terms[power % 2], line[-1]])
        for power, row in enumerate(matrix)
    ]


def _dot(factors: Iterable[float], values: Line) -> Value:
    terms = [(float(f), value) for f, value in zip(factors, values, strict=True) if f]
    (factor, value), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = value if factor == 1 else value * factor
    for factor, value in others:
        total += value if factor == 1 else value * factor
    return total
