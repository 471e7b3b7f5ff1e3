"""Turn quantized products into float ones on whole numbers, which oneDNN runs exactly.

oneDNN's int8 primitives take no zero point for weights and round differently from Caffe2. Float32
adds integers without error up to 2**24, so each quantized tensor is held as its steps from the
zero point, and becomes bytes again only for an op that needs them.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from netrule.graph.program import Op, Program
from netrule.graph.tensors import Quantized, Tensor, TensorType, type_of
from netrule.ops.families.quantized import filter_rows
from netrule.ops.inference import infer_op
from netrule.ops.quantization import centred, is_exact_in_float32, product_ratio
from netrule.ops.registry import Known, OpError
from netrule.runtime.schedule import reads

_FLOAT_KINDS = {"Int8Conv": "Conv", "Int8ConvTranspose": "ConvTranspose", "Int8FC": "FC"}
_ANY_SHAPE = Known("quint8", None)


def on_float_steps(program: Program, fed: Collection[int]) -> Program:
    """Return a program whose blobs keep their ids and values. `fed` is not constant."""
    if not any(op.kind in _FLOAT_KINDS for op in program.ops):
        return program
    return _Rewriter(program, program.constants.difference(fed)).rewrite()


class _Rewriter:
    def __init__(self, program: Program, constants: frozenset[int]) -> None:
        self._program, self._constants = program, constants
        self._ops: list[Op] = []
        self._names = list(program.names)
        self._tensors: dict[int, Tensor] = {}
        self._quantization: dict[int, Mapping[str, Any]] = {}
        """For each quantized result, its op's arguments: they state its scale and zero point."""
        self._steps: dict[int, int] = {}
        self._without_bytes: dict[int, Op] = {}

    def rewrite(self) -> Program:
        for op in self._program.ops:
            try:
                steps = self._on_steps(op)
            except OpError:
                # The op itself reports the fault, if it ever runs.
                steps = None
            if steps is None:
                for blob in reads(op):
                    self._make_bytes(blob, op)
                self._ops.append(op)
            else:
                self._steps[op.outputs[0]], self._without_bytes[op.outputs[0]] = steps, op
            if op.kind and op.kind.startswith("Int8") and "zero_point" in op.args:
                self._quantization[op.outputs[0]] = op.args
        for blob, op in list(self._without_bytes.items()):
            self._make_bytes(blob, op)
        return replace(
            self._program,
            ops=self._ops,
            names=self._names,
            tensors={**self._program.tensors, **self._tensors},
            constants=self._program.constants.union(self._tensors),
        )

    def _on_steps(self, op: Op) -> int | None:
        """Add ops that give the steps of the op's result, and return that blob, if they can."""
        if not op.inputs or op.inputs[0] not in self._quantization:
            return None
        x, first = op.inputs[0], self._quantization[op.inputs[0]]
        if op.kind in _FLOAT_KINDS:
            return self._product(op, first["scale"], first["zero_point"])
        if op.kind == "Int8Add" and op.inputs[1] in self._quantization:
            infer_op(op, [_ANY_SHAPE, _ANY_SHAPE])
            scales = tuple(self._quantization[blob]["scale"] for blob in op.inputs)
            terms = [self._steps_of(blob, op) for blob in op.inputs]
            return self._add(op, "AddSteps", terms, scales=scales)
        if op.kind == "Int8Relu" and x in self._steps and op.args.items() <= first.items():
            return self._add(op, "Relu" if first["zero_point"] else "Copy", [self._steps[x]])
        return None

    def _product(self, op: Op, scale: float, zero_point: int) -> int | None:
        x, *weights = op.inputs
        loads = [self._program.tensors[b].load if b in self._constants else None for b in weights]
        values = [value for load in loads if load and isinstance(value := load(), Quantized)]
        if len(values) != len(weights):
            return None
        infer_op(op, [_ANY_SHAPE, *(Known(*type_of(value)) for value in values)])
        w, *b = values
        filters = filter_rows(op, centred(w))
        bias = b[0].data.reshape(-1, len(filters)) if b and len(filters) else 0
        if not is_exact_in_float32(filters, zero_point, bias):
            return None
        inputs = [self._steps_of(x, op), self._blob(weights[0])]
        self._tensors[inputs[1]] = Tensor(TensorType("float32", w.data.shape), partial(centred, w))
        if b:
            inputs.append(self._blob(weights[1]))
            self._tensors[inputs[2]] = Tensor.holding(b[0].data.astype(np.float32).ravel())
        sums = self._add(op, _FLOAT_KINDS[op.kind or ""], inputs, exact=True, axis_w=1)
        ratio = product_ratio(scale, w.scale, op.args["scale"])
        return self._add(op, "Requantize", [sums], ratio=ratio)

    def _steps_of(self, blob: int, reader: Op) -> int:
        if blob not in self._steps:
            self._steps[blob] = self._add(reader, "StepsOfBytes", [blob])
        return self._steps[blob]

    def _make_bytes(self, blob: int, reader: Op) -> None:
        if writer := self._without_bytes.pop(blob, None):
            op = _part_of(reader, "BytesOfSteps", writer.args, [self._steps[blob]], blob)
            self._ops.append(op)

    def _add(self, whole: Op, kind: str, inputs: list[int], **args: Any) -> int:
        result = self._blob(whole.outputs[0])
        self._ops.append(_part_of(whole, kind, {**whole.args, **args}, inputs, result))
        return result

    def _blob(self, like: int) -> int:
        self._names.append(self._names[like])
        return len(self._names) - 1


def _part_of(whole: Op, kind: str, args: Mapping[str, Any], inputs: list[int], result: int) -> Op:
    return Op(
        whole.position, whole.type, kind, args, tuple(inputs), (result,), sources=whole.sources
    )
