"""The function that a kernel applies to its results before it stores them."""

import math
from collections.abc import Callable

from netrule.runtime.native.code import Code, Value

# Floats of this size have no fraction. So adding it rounds, and leaves in the last bits of the sum
# a float's exponent, whose bias is 127.
_WHOLE = 1.5 * 2**23 + 127
# The first part has so few bits that its product with an exponent is exact.
_LN_2 = 0.693359375, math.log(2) - 0.693359375
_TERMS = 8
_FRACTION_BITS = 23
# The exponents of these are those of zero and of infinity.
_VANISHING, _ENDLESS = -127 * math.log(2), 128 * math.log(2)
_SATURATED = 20
"""From here on, tanh is 1 in float32."""


def activation(c: Code, function: str) -> Callable[[Value], Value]:
    """Return `clip`, `leaky`, `swish`, `hard_swish` or `mish`, by the fields `alpha` and `beta`."""
    if function == "swish":
        return lambda x: x / (exp(c, (x * -1).at_most(_ENDLESS)) + 1)
    if function == "mish":
        return lambda x: x * _tanh_of_softplus(c, x)
    alpha, beta = c.floats(c.record.alpha), c.floats(c.record.beta)
    if function == "hard_swish":
        return lambda x: x * (x * alpha + beta).at_least(0).at_most(1)
    if function == "leaky":
        return lambda x: (x < 0).choose(x * alpha, x)
    return lambda x: x.at_least(alpha).at_most(beta)


def _tanh_of_softplus(c: Code, x: Value) -> Value:
    power = exp(c, x.at_most(_SATURATED))
    above = power * (power + 2)
    return above / (above + 2)


def exp(c: Code, x: Value) -> Value:
    """For x up to 128 ln 2: 2**n * exp(x - n ln 2), with Taylor's series for that small rest."""
    x = x.at_least(_VANISHING)
    rounded = x * (1 / math.log(2)) + _WHOLE
    exponent = rounded - _WHOLE
    rest = x - exponent * _LN_2[0] - exponent * _LN_2[1]
    series = c.vector(1 / math.factorial(_TERMS - 1))
    for power in reversed(range(_TERMS - 1)):
        series = series * rest + 1 / math.factorial(power)
    return series * c.shift_bits(rounded, _FRACTION_BITS)
