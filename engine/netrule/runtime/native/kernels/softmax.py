"""The softmax of rows of scores plus rows of a mask, while each row is in cache."""

import math
from collections.abc import Callable

from netrule.runtime.native.code import Code, Value, Variable
from netrule.runtime.native.kernels.activation import exp


def masked_softmax(c: Code) -> None:
    """An item is a range of rows. The table `mask_rows` has the offset of each one's mask."""
    r, (item, _) = c.record, c.parameters(2)
    for row in c.range(*c.row(r.items, item, 2)):
        scores, result = (start + row * r.columns * 4 for start in (r.source, r.result))
        mask, largest = r.mask + c.word(r.mask_rows, row), Variable(c.vector(-math.inf))
        for column, part in c.by_vector(r.columns):
            at = column * 4
            x = c.load(scores + at, part) + c.load(mask + at, part)
            largest.value = (part.lanes.choose(x, -math.inf) if part else x).at_least(largest.value)
        top, total = _across(c, largest.value, Value.at_least), Variable(c.vector(0))
        for column, part in c.by_vector(r.columns):
            at = column * 4
            x = exp(c, c.load(scores + at, part) + c.load(mask + at, part) - top)
            c.store(result + at, x, part)
            total.value += part.lanes.choose(x, 0) if part else x
        factor = c.vector(1) / _across(c, total.value, Value.__add__)
        for column, part in c.by_vector(r.columns):
            at = column * 4
            c.store(result + at, c.load(result + at, part) * factor, part)


def _across(c: Code, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Return all lanes combined, in each lane."""
    for distance in (2**bit for bit in range(c.lanes.bit_length() - 1)):
        partners = c.shuffle(vector, vector, [lane ^ distance for lane in range(c.lanes)])
        vector = combine(vector, partners)
    return vector
