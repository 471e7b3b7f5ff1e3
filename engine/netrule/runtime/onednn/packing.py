"""Copy a constant into the layout that a primitive wants, once for all plans."""

from dataclasses import dataclass

import numpy as np

from netrule.graph.tensors import Array
from netrule.runtime.constants import Constant
from netrule.runtime.onednn.arena import aligned_bytes
from netrule.runtime.onednn.device import Declined, Device, Handle
from netrule.runtime.onednn.layout import Layout
from netrule.runtime.onednn.library import Arg


@dataclass(frozen=True, eq=False)
class Packed:
    seen_as: Layout
    """How the primitive's axes lie in the plain constant."""
    descriptor: Handle
    data: Array
    is_finite: bool


def pack(device: Device, constant: Constant, seen_as: Layout, descriptor: Handle) -> Packed:
    siblings: list[Packed] = [packed for packed in constant.packed if packed.seen_as == seen_as]
    for packed in siblings:
        if device.same_layout(packed.descriptor, descriptor):
            return packed
    if siblings:
        source = siblings[0]
    else:
        value = np.require(constant.read(), np.float32, ["C", "A"])
        source = Packed(seen_as, device.describe(seen_as), value, bool(np.isfinite(value).all()))
    packed = Packed(seen_as, descriptor, aligned_bytes(device.nbytes(descriptor)), source.is_finite)
    design = device.design_reorder(source.descriptor, descriptor)
    scratch = device.wanted(design, Arg.SCRATCHPAD)
    scratch_data = aligned_bytes(device.nbytes(scratch))
    memories: dict[int, Handle] = {
        Arg.SRC: device.memory(source.descriptor, source.data.ctypes.data),
        Arg.DST: device.memory(descriptor, packed.data.ctypes.data),
        Arg.SCRATCHPAD: device.memory(scratch, scratch_data.ctypes.data),
    }
    if device.call(design, memories)():
        raise Declined("oneDNN could not pack its weights")
    constant.packed.add(packed)
    return packed
