"""The outputs of one standard ONNX node: what ONNX infers, and what follows from sizes besides.

An answer depends on nothing but the node's form and its inputs, so graphs share the answers.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from netrule.formats.onnx import attributes
from netrule.formats.onnx.arguments import Node
from netrule.formats.onnx.tensors import attribute_value
from netrule.graph.tensors import UNKNOWN
from netrule.ops.onnx.shapes import BROADCASTING, READ_FLOATS, Doubt
from netrule.ops.onnx.shortcuts import Shortcut
from netrule.ops.onnx.sizes import SIZED_TYPES, held_sizes, sized_shape, without_stand_ins
from netrule.ops.onnx.values import (
    FOLLOWED,
    OMITTED_VALUE,
    UNKNOWN_VALUE,
    Value,
    is_small,
    value_of,
)

Answer = tuple[Sequence[Value], str | None]
"""The outputs, and ONNX's reason if it refuses the node."""


class NodeForm:
    """A node without its inputs and outputs."""

    def __init__(
        self, type: str, domain: str, encoded: Sequence[bytes], opsets: Sequence[tuple[str, int]]
    ) -> None:
        self.type, self.domain, self.attributes, self.opsets = type, domain, encoded, opsets
        self.version = dict(opsets).get(domain, 1)
        self.args = {name: value for name, value, _ in map(attributes.decode, encoded)}
        self.broadcasts = type in BROADCASTING and "broadcast" not in self.args
        self.shortcut: Shortcut | None = None
        with suppress(Doubt):
            self.shortcut = None if domain else Shortcut(type, self.version, encoded, self.args)
        self.reads_floats = not self.shortcut or type in READ_FLOATS
        self.is_kept = attributes.are_short(encoded)
        """Whether it is small enough to stay in a cache after its model has gone."""


_kept_form = lru_cache(1 << 12)(NodeForm)


def form_of(node: Node) -> NodeForm:
    make = _kept_form if attributes.are_short(node.attributes) else NodeForm
    return make(node.type, node.domain, node.attributes, tuple(node.dialect.opsets.items()))


def answer(node: NodeForm, count: int, *inputs: Value) -> Answer:
    """Return a node's `count` outputs."""
    try:
        if not node.shortcut:
            raise Doubt
        outputs, failure = [value_of(*y) for y in node.shortcut.outputs(count, inputs)], None
    except Doubt:
        if not all(x.type.dtype or x.container or x is OMITTED_VALUE for x in inputs):
            return [UNKNOWN_VALUE] * count, None
        from netrule.ops.onnx.asking import ask

        outputs, failure = ask(node, count, inputs)
    if outputs and not node.domain and outputs[0].type.dtype:
        try:
            outputs[0] = _with_better_shape(node, inputs, outputs[0])
            outputs[0] = _with_elements(node, inputs, outputs[0])
        except ValueError, IndexError, KeyError, TypeError:
            pass
    return outputs, failure


kept_answer = lru_cache(1 << 15)(answer)


def _with_better_shape(node: NodeForm, inputs: Sequence[Value], y: Value) -> Value:
    better = None
    if node.broadcasts:
        better = _broadcast([x.shape for x in inputs])
    elif node.type == "Expand" and inputs[1].elements is not None:
        better = _broadcast([inputs[0].shape, inputs[1].elements])
    elif node.type in SIZED_TYPES:
        lists = [x.elements if x.type.dtype in FOLLOWED else None for x in inputs]
        better = sized_shape(node.type, node.args, inputs[0].type, lists)
    return y if better is None else value_of(y.type.dtype, better)


def _with_elements(node: NodeForm, inputs: Sequence[Value], y: Value) -> Value:
    dtype = y.type.dtype
    if dtype not in FOLLOWED or not is_small(y.type) or (node.type, dtype) == ("Cast", "bool"):
        return y
    if node.type == "ConstantOfShape":
        sizes = [int(attribute_value(node.attributes[0]).item())] * (y.type.elements or 0)
    else:
        x = inputs[0].type if inputs else UNKNOWN
        sizes = held_sizes(node.type, node.args, x, [x.followed() for x in inputs])
    if sizes is None:
        return y
    return value_of(dtype, y.shape, tuple(np.array(sizes, object).reshape(y.shape).flat))


def _broadcast(shapes: list[Any]) -> Any:
    if None in shapes:
        return None
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    padded = ((1,) * (len(longest) - len(shape)) + shape for shape in shapes)
    return tuple(_join({*sizes} - {1}) for sizes in zip(*padded, strict=True))


def _join(sizes: set[Any]) -> Any:
    """Return what sizes broadcast to. Several symbols stay a set, for the graph to name."""
    sizes = without_stand_ins(sizes) if len(sizes) > 1 else sizes
    numbers = [size for size in sizes if isinstance(size, int)]
    if numbers or len(sizes) < 2 or None in sizes:
        return numbers[0] if numbers else None if None in sizes else next(iter(sizes), 1)
    return frozenset(sizes)
