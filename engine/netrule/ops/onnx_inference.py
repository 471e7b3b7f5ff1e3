"""The types of an ONNX graph's blobs, from ONNX's own inference, asked node by node.

Rules trust the result, so it rests on the inputs' types alone: a file's `value_info` and the types
of its outputs are often stale. A size that ONNX leaves open gets a symbol that starts with `?`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import onnx

from netrule.formats.onnx.tensors import DTYPE_NUMBERS, NATIVE, read_type, value_info
from netrule.graph.program import Op, Program
from netrule.graph.tensors import UNKNOWN, Array, Dim, SizesType, Tensor, TensorType
from netrule.ops.dims import Shape, concrete, either, trusted_size
from netrule.ops.inference import infer_op
from netrule.ops.onnx_sizes import held_sizes, sized_shape
from netrule.ops.registry import Known, OpError

_MOST_ELEMENTS = 64
_FOLLOWED = ("int64", "bool")
_BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Sum", "Mean", "Max", "Min", "Where", "And", "Or"}
    | {"Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
_REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
    IndexError,
)
_CEIL_MODE_SETTLED = 22


def infer_onnx(program: Program, given: Mapping[int, TensorType]) -> list[TensorType]:
    """Return the type of every blob by id, for inputs of the `given` types."""
    inference = _Inference(len(program.names))
    for blob, (dtype, shape) in given.items():
        inference.set(blob, TensorType(dtype, shape and tuple(map(trusted_size, shape))))
    inference.run(program)
    return inference.types


def _is_small(type: TensorType) -> bool:
    return type.elements is not None and type.elements <= _MOST_ELEMENTS


def _without_zeros(type: TensorType) -> TensorType:
    return TensorType(type.dtype, type.shape and tuple(size or None for size in type.shape))


@cache
def _schema(type: str, version: int, domain: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(type, version, domain)


class _Inference:
    def __init__(self, blobs: int) -> None:
        self.types = [UNKNOWN] * blobs
        self._constants: dict[int, Array] = {}
        self._sizes: dict[int, Array] = {}
        self._containers: dict[int, onnx.TypeProto] = {}
        """The types of sequences, maps and optionals."""
        self._omitted: set[int] = set()
        self._symbols = (f"?{number}" for number in count(1))
        self._joined: dict[frozenset[Dim], Dim] = {}
        self._parts: dict[Dim, frozenset[Dim]] = {}
        self._answers: dict[object, list[tuple[TensorType, Any]]] = {}
        self._attributes: dict[int, dict[str, Any]] = {}

    def set(self, blob: int, type: TensorType) -> None:
        dtype, shape = type
        self.types[blob] = TensorType(
            dtype,
            shape
            and tuple(
                next(self._symbols)
                if size is None or (isinstance(size, int) and size < 0)
                else size
                for size in shape
            ),
        )

    def run(self, program: Program) -> None:
        for blob in program.weights.values():
            if tensor := program.tensors.get(blob):
                self._set_constant(blob, tensor)
        for op in program.ops:
            node = op.args.get("node")
            if op.kind == "Constant" and isinstance(tensor := op.args["values"], Tensor):
                self._set_constant(op.outputs[0], tensor)
            elif op.nets:
                self._control(op)
            elif op.kind and node:
                self._standard(op, node)
            elif op.kind:
                with suppress(OpError):
                    inputs = [Known(*self.types[blob]) for blob in op.inputs]
                    for blob, type in zip(op.outputs, infer_op(op, inputs), strict=True):
                        self.set(blob, type)

    def _set_constant(self, blob: int, tensor: Tensor) -> None:
        self.types[blob] = type = tensor.type
        if tensor.fill == "omitted":
            self._omitted.add(blob)
        elif tensor.load and type.dtype in NATIVE and _is_small(type):
            self._constants[blob] = value = np.asarray(tensor.load())
            if type.dtype in _FOLLOWED:
                self._hold(blob, value.astype(np.int64).astype(object))

    def _hold(self, blob: int, sizes: Array) -> None:
        type, elements = self.types[blob], tuple(sizes.ravel().tolist())
        self._sizes[blob] = sizes
        if blob not in self._constants and concrete(elements) is not None:
            self._constants[blob] = sizes.astype(type.dtype)
        if type.dtype == "int64":
            self.types[blob] = SizesType.holding(type, elements)

    def _control(self, op: Op) -> None:
        """Infer nested graphs. A loop's own inputs change shape as they like, so stay unknown."""
        for net in op.nets.values():
            for name, blob in net.inputs.items():
                if op.kind and name in op.captured:
                    self.types[blob] = TensorType(*self.types[op.captured[name]])
            self.run(net)
        branches = [net.results for net in op.nets.values()]
        if op.type == "If" and op.kind and [*map(len, branches)] == [len(op.outputs)] * 2:
            for blob, first, second in zip(op.outputs, *branches, strict=True):
                self.set(blob, either(self.types[first], self.types[second]))

    def _standard(self, op: Op, node: Any) -> None:
        if id(node) not in self._attributes:
            parsed = map(onnx.AttributeProto.FromString, node.attributes)
            self._attributes[id(node)] = {
                a.name: onnx.helper.get_attribute_value(a) for a in parsed if a.type
            }
        args = self._attributes[id(node)]
        for blob, (type, container) in zip(op.outputs, self._ask(op, node, args), strict=True):
            self.types[blob] = type
            if container:
                self._containers[blob] = container
        if op.outputs and not node.domain and self.types[op.outputs[0]].dtype:
            with suppress(ValueError, IndexError, KeyError, TypeError):
                self._refine(op, args)
        for blob in op.outputs:
            if blob not in self._sizes:
                self.set(blob, self.types[blob])

    def _refine(self, op: Op, args: Mapping[str, Any]) -> None:
        y, inputs = op.outputs[0], [self.types[blob] for blob in op.inputs]
        x, (dtype, shape) = next(iter(inputs), UNKNOWN), self.types[y]
        values = [self._sizes.get(blob) for blob in op.inputs]
        better = sized_shape(op.type, args, x, values)
        if op.type in _BROADCASTING and "broadcast" not in args:
            better = self._broadcast([type.shape for type in inputs])
        elif op.type == "Expand" and values[1] is not None:
            better = self._broadcast([x.shape, tuple(values[1].tolist())])
        self.types[y] = type = TensorType(dtype, shape if better is None else better)
        if dtype not in _FOLLOWED or not _is_small(type) or (op.type, dtype) == ("Cast", "bool"):
            return
        if op.type == "ConstantOfShape":
            sizes = [int(onnx.numpy_helper.to_array(args["value"]).item())] * (type.elements or 0)
        else:
            sizes = held_sizes(op.type, args, x, values)
        if sizes is not None:
            self._hold(y, np.array(sizes, object).reshape(concrete(type.shape)))

    def _broadcast(self, shapes: Sequence[Shape | None]) -> Shape | None:
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes):
            return None
        rank = max(map(len, known))
        padded = ((1,) * (rank - len(shape)) + shape for shape in known)
        return tuple(self._join({*sizes} - {1}) for sizes in zip(*padded, strict=True))

    def _join(self, sizes: Any) -> Dim:
        """Return what sizes broadcast to. The same symbols always give the same new one."""
        numbers = [size for size in sizes if isinstance(size, int)]
        if numbers or len(sizes) < 2 or None in sizes:
            return numbers[0] if numbers else None if None in sizes else next(iter(sizes), 1)
        parts = frozenset().union(*(self._parts.get(size, {size}) for size in sizes))
        if parts not in self._joined:
            self._joined[parts] = symbol = next(self._symbols)
            self._parts[symbol] = parts
        return self._joined[parts]

    def _ask(self, op: Op, node: Any, args: Mapping[str, Any]) -> list[tuple[TensorType, Any]]:
        """Return ONNX's type of each output, with its message if it is no tensor."""
        inputs = tuple(
            (
                self.types[blob],
                blob in self._omitted,
                blob in self._containers and blob,
                blob in self._constants and self._constants[blob].tobytes(),
            )
            for blob in op.inputs
        )
        key = (id(node), len(op.outputs), inputs)
        if key not in self._answers:
            version = node.dialect.opsets.get(node.domain, 1)
            answer = self._ask_at(op, node, version)
            if args.get("ceil_mode") and version < _CEIL_MODE_SETTLED:
                # Older opsets count a window that starts in the padding, and runtimes do not.
                pairs = zip(answer, self._ask_at(op, node, _CEIL_MODE_SETTLED), strict=True)
                answer = [(either(old, new), None) for (old, _), (new, _) in pairs]
            sizes = [size for blob in op.inputs for size in self.types[blob].shape or ()]
            if concrete(sizes) is None and op.type == "Attention":
                # ONNX reckons with 0 in place of a symbol here, and adds it to the scores' length.
                answer = [(_without_zeros(type), None) for type, _ in answer]
                answer[3:] = [(TensorType(type.dtype), None) for type, _ in answer[3:]]
            self._answers[key] = answer
        return self._answers[key]

    def _ask_at(self, op: Op, node: Any, version: int) -> list[tuple[TensorType, Any]]:
        unknown = [(UNKNOWN, None)] * len(op.outputs)
        names = ["" if blob in self._omitted else f"x{blob}" for blob in op.inputs]
        types, data = {}, {}
        for name, blob in zip(names, op.inputs, strict=True):
            if blob in self._containers:
                types[name] = self._containers[blob]
            elif self.types[blob].dtype in DTYPE_NUMBERS:
                encoded = value_info(name, self.types[blob]).type.SerializeToString()
                types[name] = onnx.TypeProto.FromString(encoded)
            elif name:
                return [*unknown]
            if blob in self._constants:
                data[name] = onnx.numpy_helper.from_array(self._constants[blob])
        try:
            message = onnx.NodeProto(
                op_type=node.type,
                domain=node.domain,
                input=names,
                output=[f"y{slot}" for slot in range(len(op.outputs))],
                attribute=map(onnx.AttributeProto.FromString, node.attributes),
            )
            opsets = [onnx.helper.make_opsetid(*pair) for pair in node.dialect.opsets.items()]
            schema = _schema(node.type, version, node.domain)
            found = onnx.shape_inference.infer_node_outputs(
                schema, message, types, data, opset_imports=opsets
            )
        except _REFUSALS:
            return [*unknown]
        results = (found.get(name, onnx.TypeProto()) for name in message.output)
        return [
            (
                read_type(onnx.ValueInfoProto(type=type)),
                type if type.WhichOneof("value") not in (None, "tensor_type") else None,
            )
            for type in results
        ]
