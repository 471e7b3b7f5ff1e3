"""The function that a kernel applies to its results before it stores them."""

from __future__ import annotations

from collections.abc import Callable

from netrule.runtime.native.code import Code, Value


def activation(c: Code, is_leaky: bool) -> Callable[[Value], Value]:
    """Return LeakyRelu by the field `slope`, or else Clip to the fields `low` and `high`."""
    if is_leaky:
        slope = c.floats(c.record.slope)
        return lambda x: (x < 0).choose(x * slope, x)
    low, high = c.floats(c.record.low), c.floats(c.record.high)
    return lambda x: x.at_least(low).at_most(high)
