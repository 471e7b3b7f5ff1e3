"""Build the ONNX model of a listing that starts with `opset(N)` or `ir_version:`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format
from onnx import helper, numpy_helper

from netrule.errors import error
from netrule.formats.onnx.tensors import DTYPE_NUMBERS
from netrule.model import Model, load


def read_text_model(text: str, path: str) -> Model:
    """Return a ModelProto in protobuf's text format, which can spell faults that no listing can."""
    try:
        model = text_format.Parse(text, onnx.ModelProto(), max_recursion_depth=100)
    except text_format.ParseError as problem:
        raise error("bad_listing", str(problem), path) from None
    return load(model.SerializeToString())


class OnnxNet:
    """Types and attributes are spelt as in ONNX. The blob `_` is one that is left out."""

    OPSETS = range(1, onnx.defs.onnx_opset_version() + 1)

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._graph = onnx.GraphProto(name="listing")

    def nested(self) -> OnnxNet:
        return OnnxNet(self.opset)

    def input(self, name: str, shape: Sequence[int | str | None] | None, dtype: str) -> None:
        self._graph.input.append(helper.make_tensor_value_info(name, DTYPE_NUMBERS[dtype], shape))

    def weight(self, name: str, value: Any, dtype: str) -> None:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))

    def op(self, type: str, inputs: Sequence[str], outputs: Sequence[str], /, **args: Any) -> None:
        given = {name: v._graph if isinstance(v, OnnxNet) else v for name, v in args.items()}
        reads, writes = (["" if n == "_" else n for n in names] for names in (inputs, outputs))
        self._graph.node.append(helper.make_node(type, reads, writes, **given))

    def output(self, *names: str) -> None:
        self._graph.output.extend(map(helper.make_empty_tensor_value_info, names))

    def build(self) -> Model:
        opsets = [helper.make_opsetid("", self.opset)]
        version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=version)
        return load(model.SerializeToString())
