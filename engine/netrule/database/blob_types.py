"""The types of blobs, as codes. A large net has few distinct ones, so each is looked at once."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from netrule.graph.columns import coded
from netrule.graph.graph import Graph
from netrule.graph.tensors import UNKNOWN, Array, Dim, SizesType, Tensor, TensorType


class BlobTypes(NamedTuple):
    """`codes` gives each blob's index in the other two."""

    types: Sequence[TensorType] = ()
    sizes: Sequence[tuple[Dim, ...] | None] = ()
    """The values of a short list of integers, where they are known."""
    codes: Array = np.empty(0, np.int64)

    @classmethod
    def inferred(cls, graphs: Iterable[Graph]) -> BlobTypes:
        """Return the types of the blobs of each graph in turn."""
        from netrule.ops.summary import blob_types

        types = chain.from_iterable(blob_types(graph)[: len(graph.blobs)] for graph in graphs)
        # Types compare equal whatever sizes they hold.
        pairs, codes = coded([(t, t.sizes if type(t) is SizesType else None) for t in types])
        return cls([type for type, _ in pairs], [sizes for _, sizes in pairs], codes)

    def extended(self, tensors: Sequence[Tensor | None] | Array) -> BlobTypes:
        """Return these, and then for each further blob the type of its stored tensor, if any."""
        types, codes = coded([t.type if t else UNKNOWN for t in tensors[len(self.codes) :]])
        return BlobTypes(
            [*self.types, *types],
            [*self.sizes, *[None] * len(types)],
            np.append(self.codes, codes + len(self.types)),
        )
