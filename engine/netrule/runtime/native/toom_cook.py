"""The matrices of Winograd's F(m, r): m outputs of an r-tap filter in m + r - 1 products.

y = outputs @ ((filters @ g) * (inputs @ d)), where each product belongs to one point at which
polynomials are evaluated: 0, then pairs of opposite points, then infinity.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from netrule.graph.tensors import Array

# With six products, these points round several times less than the usual 1 and 2.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}


class Transforms(NamedTuple):
    inputs: Array
    filters: Array
    outputs: Array


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    """
    >>> t, d, g = transforms(2, 3), np.array([1, 2, 3, 4]), np.array([1, 10, 100])
    >>> (t.outputs @ ((t.filters @ g) * (t.inputs @ d))).tolist()
    [321.0, 432.0]
    """
    points = np.array(_POINTS[outputs + taps - 1], float)
    others = [polyfromroots(np.delete(points, index)) for index in range(len(points))]
    scales = [polyval(point, other) for point, other in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.vstack([np.pad(others, [(0, 0), (0, 1)]), polyfromroots(points)])
    return Transforms(inputs, powers(taps) / np.array([*scales, 1])[:, None], powers(outputs).T)
