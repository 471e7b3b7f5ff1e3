"""The random numbers of random ops."""

import numpy as np

from netrule.graph.program import Op


def generator(op: Op) -> np.random.Generator:
    """Return a generator that gives the same numbers in every run, if the op has a seed."""
    return np.random.default_rng(op.seed)
