"""Bind names to blob versions: every write makes a blob, and a read sees the latest earlier one."""

import numpy as np

from netrule.graph.columns import NONE
from netrule.graph.tensors import Array


class Versions:
    """The blobs of one net, given as the name of each and the position that writes it."""

    def __init__(self, names: Array, written_at: Array) -> None:
        self._stride = int(written_at.max(initial=0)) + 3
        keys = names * self._stride + written_at + 1
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def read(self, names: Array, positions: Array | None = None) -> Array:
        """Return the blob that a read of each name sees at each position, or after the last op.

        >>> versions = Versions(np.array([7, 7, 8]), np.array([-1, 0, 1]))
        >>> versions.read(np.array([7, 7, 8]), np.array([0, 1, 1])).tolist()
        [0, 1, -1]
        """
        end = self._stride - 2
        at = end if positions is None else np.minimum(positions, end)
        before = np.searchsorted(self._keys, names * self._stride + at + 1) - 1
        found = np.append(self._keys // self._stride, NONE)[before] == names
        versions: Array = np.where(found, np.append(self._order, NONE)[before], NONE)
        return versions
