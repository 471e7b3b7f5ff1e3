"""What bindings make of constants and activations."""

import math
from typing import Any

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.window import Window
from netrule.runtime.onednn.device import Eltwise
from netrule.runtime.onednn.library import Algorithm
from netrule.runtime.onednn.stage import Stage

UNLIMITED = {"function": "clip", "alpha": -math.inf, "beta": math.inf}
_FUNCTIONS = {
    Algorithm.CLIP: "clip",
    Algorithm.RELU: "leaky",
    Algorithm.MISH: "mish",
    Algorithm.SWISH: "swish",
    Algorithm.HARD_SWISH: "hard_swish",
}
ONE_PIXEL = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), (1, 1))


def fields_of(function: Eltwise | None) -> dict[str, Any] | None:
    """Return the fields that make a kernel apply the function, if it can."""
    if function is None:
        return UNLIMITED
    algorithm, alpha, beta = function
    if (algorithm, alpha) == (Algorithm.RELU, 0):
        return UNLIMITED | {"alpha": 0.0}
    name = _FUNCTIONS.get(algorithm)
    return {"function": name, "alpha": float(alpha), "beta": float(beta)} if name else None


def finite_values(stage: Stage, blobs: list[int]) -> list[Array] | None:
    """Return the flat values of the blobs, if all are finite constants."""
    if not all(blob in stage.constants for blob in blobs):
        return None
    values = [stage.constants[blob].read().ravel() for blob in blobs]
    return values if all(np.isfinite(value).all() for value in values) else None
