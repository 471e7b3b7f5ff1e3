"""The softmax of rows of scores plus rows of a mask, while each row is in cache."""

from __future__ import annotations

import math
from collections.abc import Callable

from netrule.runtime.native.code import Code, Value, Variable

# Floats of this size have no fraction. So adding it rounds, and leaves in the last bits of the sum
# a float's exponent, whose bias is 127.
_WHOLE = 1.5 * 2**23 + 127
# The first part has so few bits that its product with an exponent is exact.
_LN_2 = 0.693359375, math.log(2) - 0.693359375
_TERMS = 8
_FRACTION_BITS = 23
_VANISHING = -127 * math.log(2)
"""Its exponent is that of zero."""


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
            x = _exp(c, c.load(scores + at, part) + c.load(mask + at, part) - top)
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


def _exp(c: Code, x: Value) -> Value:
    """For x up to 0: exp(x) = 2**n * exp(x - n ln 2), with Taylor's series for that small rest."""
    x = x.at_least(_VANISHING)
    rounded = x * (1 / math.log(2)) + _WHOLE
    exponent = rounded - _WHOLE
    rest = x - exponent * _LN_2[0] - exponent * _LN_2[1]
    series = c.vector(1 / math.factorial(_TERMS - 1))
    for power in reversed(range(_TERMS - 1)):
        series = series * rest + 1 / math.factorial(power)
    return series * c.shift_bits(rounded, _FRACTION_BITS)
