"""Matrix products, and convolution as one.

Weights come in panels of a few vectors of output channels. A row of the other operand is found by
a table of offsets, and is a number of runs of adjacent elements: for a convolution, the rows of a
pixel's window. So strides, dilation and groups are only a matter of tables.
"""

from netrule.runtime.native.code import WORD, Code, Value, Variable
from netrule.runtime.native.kernels.activation import activation
from netrule.runtime.native.processor import LINE_BYTES


def multiply_tile(c: Code, rows: int, vectors: int, is_bf16: bool, function: str | None) -> None:
    """Multiply a few rows by a panel. With a `function`, add the bias and addend and apply it."""
    r, is_final = c.record, function is not None
    source, offsets, panel, result, ahead, ahead_step, bias, addend, columns = c.parameters(9)
    starts = [source + c.word(offsets, row) for row in range(rows)]
    across = range(0, vectors * c.vector_bytes, c.vector_bytes)
    first = [c.load(bias + at) if is_final else c.vector(0) for at in across]
    sums = [[Variable(value) for value in first] for _ in starts]
    for row in range(rows if is_final else 0):
        for at in range(0, across.stop, LINE_BYTES):
            c.prefetch(result + r.result_stride * row + at)
    weights, wanted_soon = Variable(panel), Variable(ahead)
    for run in c.range(0, r.run_count):
        begin = c.word(r.runs, run)
        for k in c.range(begin, begin + r.run_bytes, 4):
            factors = [c.load(weights.value + at) for at in across]
            c.prefetch(wanted_soon.value)
            for start, totals in zip(starts, sums, strict=True):
                x = c.broadcast(start + k)
                for total, factor in zip(totals, factors, strict=True):
                    if is_bf16:
                        total.value = c.add_bf16_products(total.value, x, factor)
                    else:
                        total.value += x * factor
            weights.value += vectors * c.vector_bytes
            wanted_soon.value += ahead_step
    if function is None:
        for row, totals in enumerate(sums):
            for at, total in zip(across, totals, strict=True):
                c.store(result + (row * across.stop + at), total.value)
        return
    masks = [c.first_lanes(columns - vector * c.lanes) for vector in range(vectors)]
    with c.when(r.addend_stride > 0):
        for totals in sums:
            for at, total, mask in zip(across, totals, masks, strict=True):
                total.value += c.load(addend + at, mask)
            addend += r.addend_stride
    activate = activation(c, function)
    for totals in sums:
        for at, total, mask in zip(across, totals, masks, strict=True):
            c.store(result + at, activate(total.value), mask)
        result += r.result_stride


def multiply_rows(
    c: Code,
    source: Value,
    offsets: Value,
    count: Value,
    panel: Value,
    result: Value,
    final: tuple[Value, Value, Value] | None = None,
) -> None:
    """Multiply `count` rows by a panel, and meanwhile fetch the next panel from memory.

    `final` is the bias, the addend and the number of columns.
    """
    r = c.record
    tiles = (count + r.rows - 1) // r.rows
    step = (r.panel_row_bytes // tiles).at_most(LINE_BYTES)
    for tile in c.range(0, tiles):
        row = tile * r.rows
        kernel = (count - row < r.rows).choose(r.last_tile, r.whole_tile)
        ahead = panel + r.panel_bytes + tile * step * r.panel_rows
        rest = (final[0], final[1] + row * r.addend_stride, final[2]) if final else (0, 0, 0)
        target = result + row * r.result_stride
        c.call(kernel, source, offsets + row * WORD, panel, target, ahead, step, *rest)


def convolve(c: Code) -> None:
    """An item is a range of pixels and a range of panels."""
    r, (item, _) = c.record, c.parameters(2)
    first, count, first_panel, end_panel = c.row(r.items, item, 4)
    for panel in c.range(first_panel, end_panel):
        taken, made, columns = c.row(r.panels, panel, 3)
        bias = r.bias + panel * r.panel_row_bytes
        addend = r.addend + first * r.addend_stride + made
        multiply_rows(
            c,
            r.source + taken,
            r.offsets + first * WORD,
            count,
            r.weights + panel * r.panel_bytes,
            r.result + first * r.result_stride + made,
            (bias, addend, columns),
        )
