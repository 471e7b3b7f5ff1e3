"""Windows that slide over each channel alone: depthwise convolution and pooling."""

from netrule.runtime.native.code import Code, Variable
from netrule.runtime.native.kernels.activation import activation


def slide(c: Code, how: str, taps: int, stride: int, pixels: int, function: str | None) -> None:
    """`how` is `weigh`, `max` or `mean`. An item is a range of rows, done `pixels` at a time.

    The vector at `padding` stands for pixels outside the image, and starts a pool's result.
    """
    r, (item, _) = c.record, c.parameters(2)
    activate = activation(c, function) if function else None
    for row in c.range(*c.row(r.items, item, 2)):
        source, first_tap, end_tap, scales = c.row(r.rows, row, 4)
        for step in c.range(0, r.result_width, pixels):
            # The last pixels overlap those before them, and so need no code of their own.
            x = step.at_most(r.result_width - pixels)
            left = x * stride - r.pad_left
            columns = [left + index for index in range((pixels - 1) * stride + taps)]
            places = [(at.is_index_of(r.width), at * r.source_stride) for at in columns]
            for channel, mask in c.by_vector(r.channels):
                offset = channel * 4
                first = c.load(r.bias + offset if how == "weigh" else r.padding)
                totals = [Variable(first) for _ in range(pixels)]
                for y in c.range(first_tap, end_tap):
                    start = r.source + source + y * r.tap_stride + offset
                    line = [c.load(has.choose(start + at, r.padding), mask) for has, at in places]
                    # The last rows of the window are those that no earlier window has read.
                    with c.when(end_tap - y < stride + 1):
                        for _, at in places[-pixels * stride :]:
                            c.prefetch(start + at + r.source_stride * (pixels * stride))
                    for tap in range(taps):
                        if how == "weigh":
                            weight = c.load(r.weights + (y * taps + tap) * r.weight_stride + offset)
                        for total, value in zip(totals, line[tap::stride], strict=False):
                            if how == "max":
                                total.value = value.at_least(total.value)
                            else:
                                total.value += value * weight if how == "weigh" else value
                target = r.result + (row * r.result_width + x) * r.result_stride + offset
                for index, total in enumerate(totals):
                    if how == "mean":
                        total.value *= c.broadcast(r.scales + scales + (x + index) * 4)
                    c.store(target, activate(total.value) if activate else total.value, mask)
                    c.prefetch(target + r.result_stride * pixels)
                    target += r.result_stride
