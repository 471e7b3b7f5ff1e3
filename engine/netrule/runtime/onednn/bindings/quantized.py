"""Caffe2's fixed-point rounding, as a chain of oneDNN's float functions."""

import math

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array
from netrule.ops.families.quantized_steps import requantize
from netrule.ops.quantization import step_range
from netrule.runtime.onednn.arena import View, aligned_bytes
from netrule.runtime.onednn.bindings import Binding
from netrule.runtime.onednn.device import Declined, Device, Eltwise, Handle
from netrule.runtime.onednn.layout import Layout, Shape
from netrule.runtime.onednn.library import Algorithm, Arg
from netrule.runtime.onednn.stage import Stage

# Floats of this size have no fraction, so a fused multiply-add rounds the exact product.
_WHOLE = 1.5 * 2**23


def _requantize(stage: Stage, op: Op, shape: Shape) -> View:
    mantissa, exponent = math.frexp(op.args["ratio"])
    chain = [
        Eltwise(Algorithm.LINEAR, mantissa, _WHOLE),
        Eltwise(Algorithm.LINEAR, 1, -_WHOLE),
        # One unit in the last place more makes a half round away from zero.
        Eltwise(Algorithm.LINEAR, math.ldexp(1 + 2**-23, exponent)),
        Eltwise(Algorithm.ROUND),
        Eltwise(Algorithm.CLIP, *step_range(op.args)),
    ]
    # oneDNN does not promise to fuse, and rounds half to even. But the chain never decreases, so
    # it is right for all sums if it is right on both sides of each step.
    sums = _sums_around_steps(op)
    design = _design(stage.device, chain, math.prod(shape))
    probe = _design(stage.device, chain, sums.size)
    is_alike = stage.device.implementation(probe) == stage.device.implementation(design)
    if not (is_alike and np.array_equal(_results(stage.device, probe, sums), requantize(op, sums))):
        raise Declined("oneDNN would round some sums differently from Caffe2")
    (x,) = op.inputs
    source = stage.read(x, stage.order(x))
    result = stage.result_for(x, source)
    stage.run(design, {Arg.SRC: source, Arg.SRC_1: source, Arg.DST: result})
    return result


def _sums_around_steps(op: Op) -> Array:
    """Return the sums at which the result may change, with their neighbours."""
    halves = np.arange(-255.5, 256) / op.args["ratio"]
    sums: Array = np.rint(halves)[:, None] + np.arange(-3, 4)
    return sums.clip(-(2**24), 2**24).astype(np.float32)


def _design(device: Device, chain: list[Eltwise], size: int) -> Handle:
    """Only a binary primitive takes such a chain, and max(x, x) changes nothing."""
    flat = device.describe(Layout.dense([size]))
    return device.design("binary", Algorithm.MAX, flat, flat, flat, then=chain)


def _results(device: Device, design: Handle, sums: Array) -> Array:
    results = np.full_like(sums, np.nan)
    scratch = aligned_bytes(device.nbytes(device.wanted(design, Arg.SCRATCHPAD)))
    arrays = {Arg.SRC: sums, Arg.SRC_1: sums, Arg.DST: results, Arg.SCRATCHPAD: scratch}
    memories: dict[int, Handle] = {
        arg: device.memory(device.wanted(design, arg), array.ctypes.data)
        for arg, array in arrays.items()
    }
    device.call(design, memories)()
    return results


BINDINGS: dict[str, Binding] = {"Requantize": _requantize}
