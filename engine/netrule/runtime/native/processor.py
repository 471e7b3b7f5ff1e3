"""What our kernels need to know of the processor's vector unit and cache."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from netrule.runtime.onednn import library


class Tile(NamedTuple):
    """The part of a product whose sums fit in the registers."""

    rows: int
    slowdown: float
    """With fewer vectors, the kernel loads more for each product."""


@dataclass(frozen=True, eq=False)
class Processor:
    lanes: int
    """The floats in a vector."""
    registers: int
    tiles: Mapping[int, Tile]
    """For panels of so many vectors, best first."""
    cache_bytes: int
    """How much of a core's own cache a kernel can count on."""
    has_mask_registers: bool
    merged_outputs: int
    """Narrow groups of a convolution are merged up to this width, where oneDNN is slow on them."""

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes


AVX512 = Processor(
    lanes=16,
    registers=32,
    tiles={4: Tile(6, 1), 3: Tile(8, 1), 5: Tile(5, 1.02), 2: Tile(8, 1.05), 1: Tile(8, 1.3)},
    cache_bytes=700 << 10,
    has_mask_registers=True,
    merged_outputs=0,
)
AVX2 = Processor(
    lanes=8,
    registers=16,
    tiles={2: Tile(6, 1), 3: Tile(4, 1), 1: Tile(8, 1.5)},
    cache_bytes=350 << 10,
    has_mask_registers=False,
    merged_outputs=16,
)
LINE_BYTES = 64
"""Of cache."""


def host() -> Processor:
    """This follows oneDNN, and so its setting ONEDNN_MAX_CPU_ISA."""
    return AVX512 if library.has_instructions(library.ISA_AVX512) else AVX2
