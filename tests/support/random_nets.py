"""Random nets that are hard to rewrite: few names, much reuse, in-place ops, shared and updated
weights, several outputs, aliases and nested nets. Every activation is a float32 (N, 2, 2, 2)."""

import random
from typing import NamedTuple

import numpy as np

import netrule

SHAPE = (2, 2, 2, 2)
PACKS = ("default", "in_place", "share_memory", "declare_export", "external_lists", "to_cpu")


class Case(NamedTuple):
    model: netrule.Model
    feeds: list[dict[str, np.ndarray]]


def draw_case(seed, aliases=False):
    """Return a net and the inputs of two runs. The second run feeds only some of them.

    Only real Caffe2 shows what a write through an alias does, so `aliases` is for runs there.
    """
    drawer = _Drawer(seed, aliases)
    return drawer.case()


class _Drawer:
    def __init__(self, seed, aliases):
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.net = netrule.NetBuilder("drawn")
        self.names = ["a", "b", "c", "a_1", "d"][: self.random.randint(2, 5)]
        self.weights, self.count, self.state = {}, 0, []
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        moves = [move for move in moves if aliases or move != self.add_alias]
        self.moves = self.random.sample(moves, self.random.randint(2, len(moves)))

    def case(self):
        net, chance = self.net, self.chance
        self.inputs = ["x", "z"][: self.random.randint(1, 2)]
        shape = SHAPE if chance(0.7) else None
        self.live = [net.input(name, shape) for name in self.inputs]
        self.has_condition = False
        for _ in range(self.random.randint(1, 14)):
            self.random.choice(self.moves)(net)
        if chance(0.9):
            others = self.random.sample(self.live, self.random.randint(0, min(2, len(self.live))))
            net.output(*dict.fromkeys([self.live[-1], *others]))
        feeds = [
            {name: self.values.standard_normal(SHAPE, np.float32) for name in names}
            for names in (self.inputs, self.inputs[:1] if chance(0.7) else [])
        ]
        if self.has_condition:
            first = chance(0.5)
            feeds[0]["flag"], feeds[1]["flag"] = np.array([first]), np.array([not first])
        return Case(net.build(), feeds)

    def chance(self, probability):
        return self.random.random() < probability

    def read(self):
        return self.live[-1] if self.chance(0.6) else self.random.choice(self.live)

    def write(self, avoid=(), may_overwrite=None):
        if may_overwrite and may_overwrite not in avoid and self.chance(0.35):
            name = may_overwrite
        else:
            pool = self.names + self.inputs * self.chance(0.1)
            name = self.random.choice([n for n in pool if n not in avoid] or [self.fresh("t")])
        self.live = [other for other in self.live if other != name] + [name]
        return name

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def weight(self, *shape, positive=False):
        shared = self.weights.setdefault((shape, positive), [])
        if not shared or self.chance(0.6):
            value = self.values.uniform(0.5, 1.5, shape)
            value = value if positive else value * self.values.choice([-1, 1], shape)
            if self.chance(0.1):
                value = np.full(shape, float(positive or self.chance(0.5)))
            shared.append(self.net.weight(self.fresh("w"), value))
            return shared[-1]
        return self.random.choice(shared)

    def order(self):
        return {"order": "NHWC"} if self.chance(0.25) else {}

    def unary(self, net, type, *weights, in_place=True, extra=(), **args):
        x = self.read()
        y = self.write(may_overwrite=x) if in_place else self.write(avoid=[x])
        net.op(type, [x, *weights], [y, *extra], **args)

    def add_activation(self, net):
        self.unary(net, self.random.choice(["Relu", "Tanh", "Sigmoid", "Negative"]))

    def add_no_op(self, net):
        type = self.random.choice(["Copy", "StopGradient", "Dropout", "Sum"])
        if type == "Dropout":
            self.unary(net, type, extra=["mask"] * self.chance(0.5), is_test=1)
        else:
            self.unary(net, type, in_place=type != "Copy")

    def add_scale(self, net):
        self.unary(net, "Scale", scale=self.random.choice([1.0, 0.5, -2.0]))

    def add_conv(self, net):
        group, order = self.random.choice([1, 1, 2]), self.order()
        type = self.random.choice(["Conv", "Conv", "ConvTranspose"])
        w = self.weight(2, 1, 1, 2 // group) if order else self.weight(2, 2 // group, 1, 1)
        bias = [self.weight(2)] * self.chance(0.6)
        self.unary(net, type, w, *bias, in_place=False, kernel=1, group=group, **order)

    def add_fc(self, net):
        self.unary(net, "FC", self.weight(2, 2), self.weight(2), in_place=False, axis=3)

    def add_padded_conv(self, net):
        x, padded = self.read(), self.fresh("p")
        mode = self.random.choice([{}, {}, {"mode": "edge"}, {"value": 1.0}])
        net.op("PadImage", x, padded, pads=[1, 0, 0, 1], **mode)
        net.op("Conv", [padded, self.weight(2, 2, 2, 2)], self.write(), kernel=2)

    def add_batch_norm(self, net):
        weights = [*(self.weight(2) for _ in range(3)), self.weight(2, positive=True)]
        self.unary(net, "SpatialBN", *weights, is_test=1, epsilon=0.1, **self.order())

    def add_affine(self, net):
        self.unary(net, "AffineChannel", self.weight(2), self.weight(2), **self.order())

    def add_channel_arithmetic(self, net):
        type = self.random.choice(["Mul", "Add", "Sub", "Div"])
        positive = type == "Div"
        if self.chance(0.5):
            axis = self.random.choice([{}, {"axis": 0}, {"axis": 1}, {"axis": 1}, {"axis": 3}])
            self.unary(net, type, self.weight(2, positive=positive), broadcast=1, **axis)
            return
        shape = self.random.choice([(2, 1, 1), (1, 2, 1, 1), (2,), (), (1,), (2, 1)])
        k = self.weight(*shape, positive=positive)
        if positive or self.chance(0.6):
            self.unary(net, type, k)
        else:
            x = self.read()
            net.op(type, [k, x], self.write(may_overwrite=x))

    def add_binary(self, net):
        type = self.random.choice(["Add", "Mul", "Sub", "Sum", "Sum", "Max"])
        count = 3 if type == "Sum" and self.chance(0.4) else 2
        first, *others = [self.read(), *self.random.choices(self.live, k=count - 1)]
        net.op(type, [first, *others], self.write(avoid=others, may_overwrite=first))

    def add_duplicate(self, net):
        x, type = self.read(), self.random.choice(["Relu", "Tanh"])
        for _ in range(2):
            net.op(type, x, self.write(avoid=[x]))

    def add_transpose(self, net):
        type = self.random.choice(["Transpose", "Transpose", "NCHW2NHWC", "NHWC2NCHW"])
        axes = self.random.choice([[0, 1, 2, 3], [0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2], None])
        args = {"axes": axes} if axes and type == "Transpose" else {}
        self.unary(net, type, in_place=False, **args)

    def add_reshapes(self, net):
        x, flat = self.read(), self.fresh("r")
        if self.chance(0.3):
            net.op("ExpandDims", x, flat, dims=[1])
            net.op("Squeeze", flat, self.write(), dims=[1])
            return
        net.op("Reshape", x, [flat, "old"], shape=self.random.choice([[-1, 4], [0, -1], [16]]))
        net.op("Reshape", flat, [self.write(), "old"], shape=[-1, 2, 2, 2])

    def add_split_concat(self, net):
        halves = net.op("Split", self.read(), [self.fresh("h"), self.fresh("h")], axis=1)
        net.op("Concat", halves[::-1], [self.write(), "sizes"], axis=1)

    def add_constant_work(self, net):
        k = self.fresh("k") if self.chance(0.5) else "k"
        if self.chance(0.5):
            net.op("ConstantFill", [], k, shape=[2], value=0.5)
        else:
            net.op("Add", [self.weight(2), self.weight(2)], k)
        if self.chance(0.5):
            net.op("Tanh", k, k)
        self.unary(net, "Mul", k, broadcast=1, axis=1)

    def add_weight_update(self, net):
        w = self.weight(2)
        net.op("Scale", w, w, scale=0.5)

    def add_alias(self, net):
        self.unary(net, "Alias", in_place=False)

    def add_branch(self, net):
        if not self.has_condition:
            self.has_condition = bool(self.net.input("flag", (1,), "bool"))
        before, branches = self.live, {}
        for name in ("then_net", "else_net")[: self.random.randint(1, 2)]:
            branches[name] = netrule.NetBuilder(self.fresh(name))
            for _ in range(self.random.randint(1, 2)):
                self.random.choice([self.add_activation, self.add_binary, self.add_scale])(
                    branches[name]
                )
            self.live = before
        net.op("If", "flag", [], **branches)
