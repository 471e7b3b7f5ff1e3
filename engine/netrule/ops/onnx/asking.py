"""Ask ONNX's own inference about one node."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import onnx

from netrule.formats.onnx.tensors import DTYPE_NUMBERS, read_type, value_info
from netrule.graph.tensors import TensorType
from netrule.ops.dims import concrete, either
from netrule.ops.onnx.values import OMITTED_VALUE, UNKNOWN_VALUE, Value, value_of

if TYPE_CHECKING:
    from netrule.ops.onnx.nodes import NodeForm

_REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
    IndexError,
)
_CEIL_MODE_SETTLED = 22


def ask(node: NodeForm, count: int, inputs: Sequence[Value]) -> tuple[list[Value], str | None]:
    """Return a node's `count` outputs, and ONNX's reason if it refuses the node."""
    outputs, failure = _ask_at(node, count, inputs, node.version)
    if node.args.get("ceil_mode") and node.version < _CEIL_MODE_SETTLED:
        # Older opsets count a window that starts in the padding, and runtimes do not.
        pairs = zip(outputs, _ask_at(node, count, inputs, _CEIL_MODE_SETTLED)[0], strict=True)
        outputs = [value_of(*either(old.type, new.type)) for old, new in pairs]
    if node.type == "Attention" and concrete([n for x in inputs for n in x.shape or ()]) is None:
        # ONNX reckons with 0 in place of a symbol here, and adds it to the scores' length.
        types = [_without_zeros(y.type) for y in outputs]
        outputs = [value_of(t.dtype, t.shape if i < 3 else None) for i, t in enumerate(types)]
    return outputs, failure


def _without_zeros(type: TensorType) -> TensorType:
    return TensorType(type.dtype, type.shape and tuple(size or None for size in type.shape))


@cache
def _schema(type: str, version: int, domain: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(type, version, domain)


def _ask_at(
    node: NodeForm, count: int, inputs: Sequence[Value], version: int
) -> tuple[list[Value], str | None]:
    names = ["" if x is OMITTED_VALUE else f"x{slot}" for slot, x in enumerate(inputs)]
    types, data = {}, {}
    try:
        for name, x in zip(names, inputs, strict=True):
            if x.container:
                types[name] = x.container
            elif x.type.dtype in DTYPE_NUMBERS:
                encoded = value_info(name, x.type).type.SerializeToString()
                types[name] = onnx.TypeProto.FromString(encoded)
            elif name:
                return [UNKNOWN_VALUE] * count, None
            if x.is_constant:
                constant = np.array(x.elements, x.type.dtype).reshape(x.shape)
                data[name] = onnx.numpy_helper.from_array(constant)
        message = onnx.NodeProto(
            op_type=node.type,
            domain=node.domain,
            input=names,
            output=[f"y{slot}" for slot in range(count)],
            attribute=map(onnx.AttributeProto.FromString, node.attributes),
        )
        opsets = [onnx.helper.make_opsetid(*pair) for pair in node.opsets]
        found = onnx.shape_inference.infer_node_outputs(
            _schema(node.type, version, node.domain), message, types, data, opset_imports=opsets
        )
    except _REFUSALS as refusal:
        return [UNKNOWN_VALUE] * count, str(refusal)
    return [_value(found.get(name, onnx.TypeProto())) for name in message.output], None


def _value(found: onnx.TypeProto) -> Value:
    type = read_type(onnx.ValueInfoProto(type=found))
    is_tensor = found.WhichOneof("value") in (None, "tensor_type")
    return value_of(*type) if is_tensor else Value(type, container=found)
