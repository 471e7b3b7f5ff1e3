"""Seeded random ONNX graphs, rich in what pack `default` rewrites and in its near misses."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSETS = (9, 11, 13, 14, 17, 18, 20)
BATCH = "N"


def draw_graph(seed):
    """Return a model, and feeds for two runs. Those differ in the batch, if it is free."""
    return _Drawing(seed).model()


class _Drawing:
    """Every value in `shapes` is a float32 tensor whose first axis is the batch."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        least = helper.find_min_ir_version_for([helper.make_opsetid("", self.opset)])
        self.ir_version = 3 if self.opset == 9 and self.chance(0.7) else least
        self.batch = BATCH if self.chance(0.7) else 2
        self.nodes, self.stored, self.defaults, self.shapes = [], {}, [], {}
        self.count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, type, *inputs, **attributes):
        y = self.name()
        self.nodes.append(helper.make_node(type, inputs, [y], f"{type}_{y}", **attributes))
        return y

    def result(self, shape, type, *inputs, **attributes):
        y = self.op(type, *inputs, **attributes)
        self.shapes[y] = tuple(shape)
        return y

    def constant(self, value, dtype="float32"):
        value = np.array(value, dtype)
        if self.chance(0.3):
            return self.op("Constant", value=numpy_helper.from_array(value))
        self.stored[name := self.name()] = value
        return name

    def ints(self, value):
        return self.constant(value, "int64")

    def weight(self, *shape, positive=False):
        """A new weight, which a run may override, or else a shared one or a copy."""
        alike = [n for n, v in self.stored.items() if v.shape == shape and v.dtype == "float32"]
        if alike and not positive and self.chance(0.3):
            name = self.pick(alike)
            return name if self.chance(0.5) else self.constant(self.stored[name])
        signs = 1 if positive else self.random.choice([-1, 1], shape)
        name = self.constant(self.random.uniform(0.5, 1, shape) * signs)
        if name in self.stored and self.ir_version > 3 and self.chance(0.08):
            self.defaults.append(name)
        return name

    def with_axes(self, type, x, axes, since=13):
        if self.opset >= since:
            return self.op(type, x, self.ints(axes))
        return self.op(type, x, axes=axes)

    def size(self, x, axis):
        size = self.op("Gather", self.op("Shape", x), self.ints(axis))
        return self.with_axes("Unsqueeze", size, [0])

    def copy(self, x, shape):
        type = self.pick(["Identity", "Dropout", "Sum", "Max", "Concat", "Cast", "Relu", "Tanh"])
        attributes = {"Concat": {"axis": 0}, "Cast": {"to": TensorProto.FLOAT}}.get(type, {})
        return self.result(shape, type, x, **attributes)

    def casts(self, x, shape):
        if self.opset >= 15 and self.chance(0.3):
            return self.result(shape, "CastLike", self.op("Cast", x, to=TensorProto.DOUBLE), x)
        # Rounding would turn the last digits of a folded weight into a visible step.
        to = self.pick([TensorProto.DOUBLE, TensorProto.INT32, TensorProto.FLOAT16])
        inner = self.op("Cast", x, to=to if x in ("x", "z") else TensorProto.DOUBLE)
        return self.result(shape, "Cast", inner, to=TensorProto.FLOAT)

    def arithmetic(self, x, shape):
        axis = self.random.integers(1, len(shape))
        sizes = self.pick([(), (1,), shape[1:], (shape[axis], *[1] * (len(shape) - axis - 1))])
        type = self.pick(["Add", "Mul", "Sub", "Div"])
        k = self.weight(*sizes, positive=type == "Div")
        if self.chance(0.2):
            k = self.constant(np.full(sizes, type in ("Mul", "Div")))
        return self.result(shape, type, *((k, x) if type != "Div" and self.chance(0.3) else (x, k)))

    def combine(self, x, shape):
        other = self.pick([name for name, own in self.shapes.items() if own == shape])
        return self.result(shape, self.pick(["Add", "Sub", "Sum", "Min"]), x, other)

    def duplicate(self, x, shape):
        node = next((node for node in self.nodes if x in node.output), None)
        if node is None or node.op_type == "If":
            return None
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        return self.result(shape, node.op_type, *node.input, **attributes)

    def batch_norm(self, x, shape):
        statistics = [self.weight(shape[1], positive=index == 3) for index in range(4)]
        return self.result(shape, "BatchNormalization", x, *statistics, epsilon=0.01)

    def conv(self, x, shape):
        if len(shape) != 4:
            return None
        pads, channels = self.random.integers(0, 2, 4).tolist(), self.pick([2, 4])
        kernel, is_transposed = min(2, *shape[2:]), self.chance(0.25)
        bias = [self.weight(channels)] * self.chance(0.6)
        window = {"kernel_shape": [kernel] * 2} if self.chance(0.7) else {}
        if is_transposed:
            group = 2 - shape[1] % 2
            w = self.weight(shape[1], channels // group, kernel, kernel)
            sizes = (shape[0], channels, *(size + kernel - 1 for size in shape[2:]))
            return self.result(sizes, "ConvTranspose", x, w, *bias, group=group, **window)
        sizes = [shape[2 + i] + pads[i] + pads[i + 2] - kernel + 1 for i in range(2)]
        w = self.weight(channels, shape[1], kernel, kernel)
        return self.result((shape[0], channels, *sizes), "Conv", x, w, *bias, pads=pads, **window)

    def pad(self, x, shape):
        rank, value = len(shape), self.pick([0.0, 0.0, 1.0])
        pads = [int(axis % rank > 1 and self.chance(0.5)) for axis in range(2 * rank)]
        sizes = (shape[0], *(shape[i] + pads[i] + pads[i + rank] for i in range(1, rank)))
        if self.opset < 11:
            y = self.result(sizes, "Pad", x, pads=pads, value=value)
        else:
            y = self.result(sizes, "Pad", x, self.ints(pads), self.constant(value))
        return self.conv(y, sizes) or y

    def product(self, x, shape):
        width = self.pick([2, 4])
        sizes = (*shape[:-1], width)
        if len(shape) > 2 or self.chance(0.5):
            t = self.result(sizes, "MatMul", x, self.weight(shape[-1], width))
            return self.result(sizes, "Add", t, self.weight(width))
        flip_a, flip_b = self.chance(0.3), self.chance(0.5)
        w = self.weight(*(shape[1], width)[:: -1 if flip_b else 1])
        c = [self.weight(*self.pick([(width,), (1, width), (1,)]))]
        return self.result(
            sizes,
            "Gemm",
            self.op("Transpose", x) if flip_a else x,
            w,
            *c * (self.opset < 11 or self.chance(0.7)),
            transA=int(flip_a),
            transB=int(flip_b),
            alpha=self.pick([1.0, 0.5]),
            beta=self.pick([1.0, 2.0]),
        )

    def transpose(self, x, shape):
        axes = [0, *(self.random.permutation(len(shape) - 1) + 1).tolist()]
        return self.result([shape[axis] for axis in axes], "Transpose", x, perm=axes)

    def reshape(self, x, shape):
        count = math.prod(shape[1:])
        choices = [(count,), shape[1:], shape[:0:-1], (1, count), (2 - count % 2, -1, 1)]
        rest = self.pick(choices)
        sizes = (shape[0], *np.empty(count).reshape(rest).shape)
        if len(sizes) == 2 and self.chance(0.4):
            return self.result(sizes, "Flatten", x)
        if self.chance(0.4):
            return self.result(sizes, "Reshape", x, self.ints([self.pick([0, -1]), *sizes[1:]]))
        batch = self.size(self.pick(list(self.shapes)), 0)
        wanted = self.op("Concat", batch, self.ints(rest), axis=0)
        literal = {"allowzero": 1} if self.opset >= 14 and self.chance(0.4) else {}
        return self.result(sizes, "Reshape", x, wanted, **literal)

    def squeeze(self, x, shape):
        axis = int(self.random.integers(1, len(shape) + 1))
        t = self.with_axes("Unsqueeze", x, [axis])
        self.shapes[t] = sizes = (*shape[:axis], 1, *shape[axis:])
        axis = self.pick([i for i, size in enumerate(sizes) if size == 1])
        y = self.with_axes(
            "Squeeze", t, [axis - len(sizes) * (self.opset > 9 and self.chance(0.5))]
        )
        self.shapes[y] = (*sizes[:axis], *sizes[axis + 1 :])
        return y

    def expand(self, x, shape):
        minus = self.op("Concat", self.size(x, 0), self.ints([-1] * (len(shape) - 1)), axis=0)
        if self.opset < 11:
            return self.result(shape, "Expand", x, self.op("Shape", x))
        wanted = self.op("Where", self.op("Equal", minus, self.ints(-1)), self.ints(1), minus)
        source = x if self.chance(0.5) else self.weight(1, *shape[1:])
        return self.result(shape, "Expand", source, wanted)

    def slice(self, x, shape):
        axis = int(self.random.integers(1, len(shape)))
        start, end, step = self.pick([(0, 2**63 - 1, 1), (0, 2, 1), (-1, 99, 1), (-1, -99, -1)])
        if self.opset < 10 and step < 0:
            return None
        sizes = (*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :])
        if self.opset < 10:
            return self.result(sizes, "Slice", x, starts=[start], ends=[end], axes=[axis])
        axis -= len(shape) * self.chance(0.2)
        return self.result(sizes, "Slice", x, *(self.ints([n]) for n in (start, end, axis, step)))

    def concat(self, x, shape):
        others = [name for name, own in self.shapes.items() if own[2:] == shape[2:]]
        parts = self.random.permutation([x, self.pick(others)]).tolist()
        channels = sum(self.shapes[part][1] for part in parts)
        return self.result((shape[0], channels, *shape[2:]), "Concat", *parts, axis=1)

    def layer_norm(self, x, shape):
        axes = [self.pick([-1, len(shape) - 1, 1]) if self.opset > 9 else 1]
        centred = self.result(shape, "Sub", x, self.with_axes("ReduceMean", x, axes, 18))
        square = self.op("Pow", centred, self.constant(self.pick([2, 2, 4])))
        padded = self.op("Add", self.with_axes("ReduceMean", square, axes, 18), self.constant(0.1))
        y = self.result(shape, "Div", centred, self.op("Sqrt", padded))
        return self.result(shape, "Mul", y, self.weight(shape[-1]))

    def gelu(self, x, shape):
        if self.chance(0.5):
            curve = self.op("Erf", self.op("Div", x, self.constant(self.pick([2**0.5, 2**0.5, 2]))))
        else:
            term = self.op("Mul", self.op("Pow", x, self.constant(3)), self.constant(0.044715))
            slope = self.constant((2 / math.pi) ** 0.5)
            curve = self.op("Tanh", self.op("Mul", self.op("Add", x, term), slope))
        gate = self.result(shape, "Add", curve, self.constant(1))
        return self.result(shape, "Mul", self.op("Mul", x, self.constant(0.5)), gate)

    def branch(self, x, shape):
        """An If whose branches are perhaps the only readers of a value or a weight."""
        branches = {}
        for side, other in (("then", self.weight(shape[-1])), ("else", self.copy(x, shape))):
            node = helper.make_node("Add", [x, other], [self.name()])
            result = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, shape)
            branches[f"{side}_branch"] = helper.make_graph([node], side, [], [result])
        return self.result(shape, "If", "flag", **branches)

    def model(self):
        inputs = {"x": (self.batch, 2, 3, 4), "z": (self.batch, 4)}
        self.shapes |= inputs
        steps = [self.copy, self.casts, self.combine, self.duplicate, self.batch_norm, self.pad]
        steps += [self.squeeze, self.expand, self.layer_norm, self.gelu, self.branch]
        steps += [self.arithmetic, self.conv, self.product, self.transpose, self.reshape] * 2
        steps += [self.slice, self.concat, self.arithmetic]
        x, step = self.pick(list(inputs)), None
        for _ in range(self.random.integers(4, 16)):
            x = x if self.chance(0.85) else self.pick(list(self.shapes))
            step = step if step and self.chance(0.25) else self.pick(steps)
            x = step(x, self.shapes[x]) or x
        outputs = [x, *(self.pick(list(self.shapes)) for _ in range(self.random.integers(3)))]
        listed = self.stored if self.ir_version < 4 else self.defaults

        def described(name):
            if name not in self.stored:
                return helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shapes[name])
            type = helper.np_dtype_to_tensor_dtype(self.stored[name].dtype)
            return helper.make_tensor_value_info(name, type, self.stored[name].shape)

        flag = helper.make_tensor_value_info("flag", TensorProto.BOOL, [])
        graph = helper.make_graph(
            self.nodes,
            "random",
            [*map(described, inputs), flag, *map(described, listed)],
            [*map(described, outputs)],
            [numpy_helper.from_array(value, name) for name, value in self.stored.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=self.ir_version)
        onnx.checker.check_model(model, full_check=True)
        return model, [self.feeds(inputs, run) for run in range(2)]

    def feeds(self, inputs, run):
        batch = (1, 3)[run] if self.batch == BATCH else self.batch
        values = {
            name: 2 * self.random.standard_normal((batch, *shape[1:]), np.float32)
            for name, shape in inputs.items()
        }
        overridden = {name: np.asarray(self.stored[name] * 2) for name in self.defaults if run}
        return values | overridden | {"flag": np.array(bool(run))}
