"""Random small nets. Each function takes a `Random`, and returns ops and the values they read."""

import os

import numpy as np

from netrule.runtime import register_kernel
from runtime.building import normal
from support.op_nets import op

CASES = int(os.environ.get("NETRULE_RANDOM_CASES", "100"))

# No shape rule knows its result, so the plan breaks after it.
register_kernel("UnknownShape", np.flip)


def image(layout, batch, channels, sizes):
    return (batch, channels, *sizes) if layout == "NCHW" else (batch, *sizes, channels)


def some_image(random, rank=None):
    layout, channels = random.choice(["NCHW", "NHWC"]), random.choice([1, 2, 3, 6, 16, 20, 40])
    sizes = [random.randint(1, 6) for _ in range(rank or random.randint(1, 3))]
    return layout, channels, normal(*image(layout, random.randint(1, 3), channels, sizes))


def nearly(random, value):
    """Return `value`, or now and then something malformed."""
    return value if random.random() > 0.015 else random.choice([0, -1, value + 1, 2**40])


def window(random, rank, paddings):
    kernel = [random.choice([1, 1, 2, 3, 3, 5]) for _ in range(rank)]
    args = {
        "order": random.choice(["NCHW", "NHWC"]),
        "kernels": [nearly(random, size) for size in kernel],
        "strides": [nearly(random, random.choice([1, 1, 2, 3])) for _ in kernel],
        "legacy_pad": random.choice(paddings),
    }
    if args["legacy_pad"] in (0, 3):
        beyond = random.choice([0, 0, 0, 2])
        args["pads"] = [nearly(random, random.randrange(size + beyond)) for size in kernel * 2]
    return kernel, [random.randint(1, 12 // rank + 4) for _ in kernel], args


def convolution(random, type="Conv"):
    rank = random.choice([1, 2, 2, 3])
    kernel, sizes, args = window(random, rank, [0, 0, 0, 1, 2])
    group = random.choice([1, 1, 2, 3, 16])
    taken, made = (random.choice([1, 1, 2, 3, 8, 17]) for _ in range(2))
    if type == "Conv":
        w = image(args["order"], made * group, taken, kernel)
        if args["legacy_pad"] < 2:
            args["dilations"] = [nearly(random, random.choice([1, 1, 2])) for _ in kernel]
    else:
        w = image(args["order"], taken * group, made, kernel)
        args["adjs"] = [random.randint(0, max(min(step, 3), 0)) for step in args["strides"]]
    x = normal(*image(args["order"], random.choice([1, 1, 2, 3, 0]), taken * group, sizes))
    values = {"x": x, "w": normal(*w) / 4, "b": normal(made * group)}
    inputs = random.choice(["x w", "x w b"])
    return [op(type, inputs, "y", group=nearly(random, group), **args)], values


def transposed_convolution(random):
    return convolution(random, "ConvTranspose")


def pooling(random):
    _, sizes, args = window(random, random.choice([1, 2, 2, 3]), [0, 0, 1, 2, 3, 3])
    if random.random() < 0.1:
        args = {"order": args["order"], "global_pooling": 1}
    type = random.choice(["MaxPool", "AveragePool"])
    x = normal(*image(args["order"], random.randint(1, 2), random.choice([1, 3, 16, 35]), sizes))
    return [op(type, "x", "y", count_include_pad=random.randint(0, 1), **args)], {"x": x}


def per_channel(random):
    type = random.choice(
        ["SpatialBN", "AffineChannel", "InstanceNorm", "GroupNorm", "PRelu", "ChannelShuffle"]
    )
    layout, channels, x = some_image(random)
    values = {"x": x} | {name: normal(channels, seed=ord(name)) for name in "sbm"}
    values["v"] = np.abs(values["m"]) + 0.5
    inputs = {"SpatialBN": "x s b m v", "PRelu": "x s", "ChannelShuffle": "x"}.get(type, "x s b")
    group = random.choice([g for g in range(1, 9) if channels % g == 0])
    return [op(type, inputs, "y", order=layout, is_test=1, group=group, epsilon=0.01)], values


def lrn(random):
    layout, _, x = some_image(random, 2)
    size, beta = random.choice([1, 3, 5, 5, 7]), random.choice([0.75, 0.75, 0.5, 1.0])
    return [op("LRN", "x", "y", order=layout, size=size, alpha=0.5, beta=beta, bias=2.0)], {"x": x}


def resizing(random):
    layout, _, x = some_image(random, 2)
    scales = {f"{axis}_scale": random.choice([1.0, 2.0, 3.0, 1.5]) for axis in ("height", "width")}
    return [op("ResizeNearest", "x", "y", order=layout, **scales)], {"x": x}


def product(random):
    rows, inner, columns = (random.choice([1, 1, 2, 5, 16, 70]) for _ in range(3))
    type = random.choice(["FC", "FCTransposed", "MatMul", "BatchMatMul"])
    flips = {"trans_a": random.randint(0, 1), "trans_b": random.randint(0, 1)}
    if type.startswith("FC"):
        flips = {"trans_a": 0, "trans_b": int(type == "FC")}
    batches = [random.choice([(), (1,), (3,), (2, 3), (2, 1)]) * ("Batch" in type) for _ in "ab"]
    x = normal(*batches[0], *(rows, inner)[:: -1 if flips["trans_a"] else 1])
    w = normal(*batches[1], *(inner, columns)[:: -1 if flips["trans_b"] else 1], seed=1)
    inputs = "x w b" if type.startswith("FC") else "x w"
    return [op(type, inputs, "y", broadcast=1, **flips)], {"x": x, "w": w, "b": normal(columns)}


def broadcasting(random):
    layout, _, x = some_image(random)
    shape = [random.choice([1, size]) for size in x.shape][random.randrange(x.ndim) :]
    ops = [op("ChannelShuffle", "x", "h", order=layout, group=1)]
    operands = random.choice(["x w", "w x", "h w", "w h"])
    ops.append(op(random.choice(["Add", "Sub", "Mul", "Div"]), operands, "y"))
    return ops, {"x": x, "w": normal(*shape, seed=1)}


def mixed_net(random):
    """Ops of both backends, views among them, that write over a few names of one shape."""
    names, ops = ["x"], []
    for _ in range(random.randint(2, 12)):
        a, b, c = (random.choice(names) for _ in range(3))
        y, axis = random.choice("pqry"), random.randint(0, 3)
        ops += random.choice(
            [
                [op("Conv", f"{a} w", y, kernel=3, pad=1)],
                [op("Conv", f"{a} w", "t", kernel=3, pad=1), op("Sum", f"t {b}", y)],
                [op("Conv", f"{a} w", "t", kernel=3, pad=1), op("Relu", "t", y)],
                [op("MaxPool", a, y, kernel=3, pad=1)],
                [op("AffineChannel", f"{a} s s", y)],
                [op(random.choice(["Relu", "Tanh", "Sigmoid", "Elu", "Negative", "Abs"]), a, y)],
                [op(random.choice(["Sin", "Softsign", "Copy", "Cast"]), a, y)],
                [op(random.choice(["Add", "Sub", "Max"]), f"{a} {b}", y)],
                [op("Sum", f"{a} {b} {c}", y)],
                [op("UnknownShape", a, y)],
                [op("Softmax", a, y, axis=axis)],
                [op("Transpose", a, y, axes=random.sample(range(4), 4))],
                [op("Flatten", a, "t", axis=axis), op("Reshape", "t", f"{y} old", shape=[4] * 4)],
                [op("Concat", f"{a} {b}", "t n", axis=axis), op("Split", "t", f"u {y}", axis=axis)],
                [op("Split", a, "t u", axis=axis), op("Concat", "u t", f"{y} n", axis=axis)],
            ]
        )
        names.append(y)
    ops.append(op("Sum", " ".join(random.choices(names, k=3)), "y"))
    return ops, {"x": normal(4, 4, 4, 4), "w": normal(4, 4, 3, 3) / 6, "s": normal(4)}
