"""The executor's own ops on quantized tensors that it holds as whole steps, in floats."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, Quantized, TensorType
from netrule.ops.dims import same_shape
from netrule.ops.quantization import added, centred, requantized, saturated, step_range
from netrule.ops.registry import Known, kernel, shape_rule


@shape_rule("StepsOfBytes", "BytesOfSteps", "Requantize", "AddSteps")
def steps_type(op: Op, *inputs: Known) -> TensorType:
    dtype = "quint8" if op.kind == "BytesOfSteps" else "float32"
    return TensorType(dtype, same_shape(x.shape for x in inputs))


@kernel("StepsOfBytes")
def steps_of_bytes(op: Op, x: Quantized) -> Array:
    return np.asarray(centred(x))


@kernel("BytesOfSteps")
def bytes_of_steps(op: Op, steps: Array) -> Quantized:
    return saturated(steps, op.args)


@kernel("Requantize")
def requantize(op: Op, sums: Array) -> Array:
    return requantized(sums, op.args["ratio"]).astype(np.float32).clip(*step_range(op.args))


@kernel("AddSteps")
def add_steps(op: Op, a: Array, b: Array) -> Array:
    steps = added(a, b, op.args["scales"], op.args["scale"])
    return np.asarray(steps.astype(np.float32).clip(*step_range(op.args)))
