"""Kernels that treat each pixel alone. An item is a range of a table's rows."""

from netrule.runtime.native.code import Code, Value
from netrule.runtime.native.kernels.activation import activation


def map_channels(c: Code, function: str | None, to_bf16: bool) -> None:
    """Copy spans of pixels, perhaps through a scale and a shift per channel, and a `function`."""
    r, (item, _) = c.record, c.parameters(2)
    activate = activation(c, function) if function else None
    whole = r.channels // c.lanes * c.lanes
    rest = c.first_lanes(r.channels - whole)
    for span in c.range(*c.row(r.items, item, 2)):
        taken, made, count = c.row(r.spans, span, 3)
        for pixel in c.range(0, count):
            source = r.source + taken + pixel * r.source_stride
            result = r.result + made + pixel * r.result_stride
            for start, stop, mask in ((0, whole, None), (whole, r.channels, rest)):
                for channel in c.range(start, stop, c.lanes):
                    at = channel * 4
                    x = c.load(source + at, mask)
                    if activate:
                        x = activate(x * c.load(r.scale + at, mask) + c.load(r.shift + at, mask))
                    if to_bf16:
                        c.store(result + channel * 2, c.to_bf16(x), mask)
                    else:
                        c.store(result + at, x, mask)


def interleave(c: Code, streams: int) -> None:
    """Write, for each span, one element of each of its streams in turn."""
    r, (item, _) = c.record, c.parameters(2)
    for span in c.range(*c.row(r.items, item, 2)):
        taken, made, count = c.row(r.spans, span, 3)
        for index in c.range(0, count, c.lanes):
            mask, source = c.first_lanes(count - index), r.source + taken + index * 4
            parts = [c.load(source + r.stream_stride * stream, mask) for stream in range(streams)]
            for vector in range(streams):
                lanes = [divmod(vector * c.lanes + lane, streams) for lane in range(c.lanes)]
                mixed = parts[0]
                for stream, part in enumerate(parts):
                    picks = [c.lanes + at if s == stream else i for i, (at, s) in enumerate(lanes)]
                    mixed = c.shuffle(mixed, part, picks)
                target = r.result + made + index * (4 * streams) + vector * c.vector_bytes
                c.store(target, mixed, c.first_lanes((count - index) * streams - vector * c.lanes))


def resample(c: Code, is_blended: bool) -> None:
    """The tables `rows` and `columns` give two offsets in the source, and the second's share."""
    r, (item, _) = c.record, c.parameters(2)
    for row in c.range(*c.row(r.items, item, 2)):
        top, bottom, down = c.row(r.rows, row, 3)
        for column in c.range(0, r.result_width):
            left, right, across = c.row(r.columns, column, 3)
            shares = c.floats(across), c.floats(down)
            result = r.result + (row * r.result_width + column) * r.result_stride
            for channel, mask in c.by_vector(r.channels):
                start = r.source + channel * 4
                x = c.load(start + top + left, mask)
                if is_blended:
                    upper = _blend(x, c.load(start + top + right, mask), shares[0])
                    first, second = (c.load(start + bottom + at, mask) for at in (left, right))
                    x = _blend(upper, _blend(first, second, shares[0]), shares[1])
                c.store(result + channel * 4, x, mask)


def _blend(first: Value, second: Value, share: Value) -> Value:
    return first - first * share + second * share


def clear(c: Code) -> None:
    """Set spans of four-byte elements to zero."""
    r, (item, _) = c.record, c.parameters(2)
    for span in c.range(*c.row(r.items, item, 2)):
        made, count = c.row(r.spans, span, 2)
        for index in c.range(0, count, c.lanes):
            c.store(r.result + made + index * 4, c.vector(0), c.first_lanes(count - index))
