"""Wherever a shape rule answers, on sound nodes or faulty ones, ONNX gives the same answer."""

import copy
import math
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from netrule.formats.onnx.tensors import DTYPES
from netrule.ops.onnx.nodes import NodeForm, answer
from netrule.ops.onnx.shapes import RULES, Doubt
from netrule.ops.onnx.values import OMITTED_VALUE, value_of

NODES = 1500
USUAL = {"int64": "int64", "float": "float32", "bool": "bool", "int8": "int8"}
VECTORS = {"shape", "axes", "starts", "ends", "steps", "split", "pads", "sizes", "scales", "roi"}
SCALARS = {"start", "limit", "delta", "ratio", "training_mode", "min", "max", "axis"}
CHANNELS = {"scale", "B", "mean", "var", "input_mean", "input_var"}


class Draw(random.Random):
    def one_of(self, *options):
        return self.choice(options)

    def rarely(self):
        return self.random() < 0.06

    def shape(self, rank=None):
        rank = self.randrange(5) if rank is None or self.rarely() else rank
        return tuple(
            0 if self.rarely() else self.one_of(1, 1, 2, 3, 4, 7, 12, "n", "m") for _ in range(rank)
        )

    def like(self, shape):
        if self.random() < 0.2:
            return self.shape()
        return tuple(self.one_of(1, 2, "k") if self.random() < 0.15 else size for size in shape)

    def numbers(self, name, x, count):
        rank = len(x)
        length = {"pads": 2 * rank, "sizes": rank, "scales": rank}.get(name, count)
        length = self.randrange(4) if self.rarely() else length
        options = {
            "axes": range(-rank - 1, rank + 1),
            "shape": (-1, 0, 0, 1, 2, 3, 4, math.prod(n for n in x if isinstance(n, int))),
            "scales": (1, 1, 2, 0.5, 0.25, 1.5),
            "starts": range(-9, 9),
            "ends": (*range(-9, 9), 2**63 - 1, -(2**63)),
        }.get(name, (1, 1, 1, 2, 2, 3))
        return tuple(
            self.one_of(-2, 0) if self.rarely() else self.choice(options) for _ in range(length)
        )

    def attribute(self, name, type, x, kernel):
        rank = max(len(x) - 2, 1)
        if type == "INTS":
            lists = {
                "perm": self.sample(range(len(x)), len(x)),
                "kernel_shape": kernel,
                "pads": [self.randrange(3) for _ in range(2 * self.one_of(rank, rank, len(x)))],
                "axes": self.numbers(name, x, self.one_of(1, 2)),
            }
            value = list(lists.get(name, self.numbers(name, x, rank)))
            return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
        options = {
            "INT": range(-5, 6) if name in ("axis", "start", "end", "to") else (0, 1, 1, 2),
            "FLOAT": [0.5],
            "STRING": ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "constant"],
            "TENSOR": [numpy_helper.from_array(np.ones(n, t)) for n in (1, 2) for t in "fl?"],
        }
        return helper.make_attribute(name, self.choice(options[type]))

    def node(self, type):
        opset = self.randint(7, onnx.defs.onnx_opset_version())
        schema = onnx.defs.get_schema(type, opset) if onnx.defs.has(type, opset) else None
        if schema is None:
            return self.node(type)
        x, count, dtypes, inputs = self.shape(), self.one_of(1, 1, 2), {}, []
        kernel = [self.one_of(1, 2, 3) for _ in x[2:]]
        for index in range(self.randint(schema.min_input, min(schema.max_input, 5))):
            slot = schema.inputs[min(index, len(schema.inputs) - 1)]
            fitting = [dtype for name, dtype in USUAL.items() if f"tensor({name})" in slot.types]
            dtype = dtypes.setdefault(slot.type_str, self.choice(fitting))
            dtype = self.choice([*DTYPES.values()][:7]) if self.random() < 0.03 else dtype
            name = "shape" if type == "ConstantOfShape" else slot.name
            if index and self.random() < (0.3 if slot.option.name == "Optional" else 0.02):
                inputs.append(OMITTED_VALUE)
            elif name in VECTORS or name in SCALARS:
                elements = self.numbers(name, x, count if name in VECTORS else 1)
                shape = (len(elements),) if name in VECTORS or len(elements) != 1 else ()
                elements = tuple(np.array(elements).astype(dtype).tolist())
                if dtype == "int64" and self.random() < 0.2:
                    elements = tuple(self.one_of(size, "n", None) for size in elements)
                inputs.append(value_of(dtype, shape, None if self.rarely() else elements))
            else:
                shape = self.like(x) if index else x
                if index and type == "Conv" and not self.rarely():
                    shape = (4, *self.one_of(x[1:2], (1,)), *kernel)[: 1 if index > 1 else None]
                elif index and type == "ConvTranspose" and not self.rarely():
                    shape = (*x[1:2], 4, *kernel) if index == 1 else (4,)
                elif index and type.endswith("Normalization") and name in CHANNELS:
                    shape = self.shape(1) if self.rarely() else x[1:2]
                elif index and type == "MatMul":
                    shape = (*shape[self.one_of(0, 0, 1) : self.one_of(0, -2, -2)], *shape[-1:], 5)
                is_held = dtype == "int64" and shape in ((), (1,), (2,)) and self.random() < 0.7
                held = (
                    tuple(self.randint(-9, 9) for _ in range(math.prod(shape))) if is_held else None
                )
                inputs.append(value_of(dtype, shape, held))
        attributes = [
            self.attribute(name, "FLOAT" if self.random() < 0.01 else about.type.name, x, kernel)
            for name, about in sorted(schema.attributes.items())
            if self.random() < (0.97 if about.required else 0.35)
        ]
        encoded = [attribute.SerializeToString() for attribute in attributes]
        outputs = self.one_of(1, 1, self.randint(1, min(schema.max_output, 3)))
        return NodeForm(type, "", encoded, [("", opset)]), outputs, inputs


def is_answered(node, count, inputs):
    try:
        return bool(node.shortcut and node.shortcut.outputs(count, inputs))
    except Doubt:
        return False


def plain(values):
    return [(tuple(value.type), value.elements) for value in values]


@pytest.mark.parametrize("type", RULES)
def test_a_rule_agrees_with_onnx(type):
    draw, answered = Draw(type), 0
    for _ in range(NODES):
        node, count, inputs = draw.node(type)
        if is_answered(node, count, inputs):
            asking = copy.copy(node)
            asking.shortcut = None
            (ours, _), (theirs, why) = (answer(form, count, *inputs) for form in (node, asking))
            assert (plain(ours), None) == (plain(theirs), why), (
                node.version,
                node.args,
                plain(inputs),
            )
            if (answered := answered + 1) == NODES // 15:
                break
    assert answered > 5
