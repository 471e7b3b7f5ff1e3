"""Write `examples/tiny_resnet`: a small residual classifier with seeded weights, and an input."""

import sys
from pathlib import Path

import numpy as np

import netrule

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny_resnet"
SHAPE = (1, 3, 16, 16)


def tiny_resnet() -> netrule.Model:
    random, net = np.random.RandomState(0), netrule.NetBuilder("tiny_resnet")

    def conv_bn(name: str, x: str, channels: int) -> str:
        w = net.weight(f"{name}_w", random.normal(0, (4.5 * channels) ** -0.5, (8, channels, 3, 3)))
        net.op("Conv", [x, w], name, kernel=3, pad=1)
        ranges = {"scale": (0.5, 1.5), "bias": (-0.2, 0.2), "mean": (-0.2, 0.2), "var": (0.5, 1.5)}
        weights = [net.weight(f"{name}_{n}", random.uniform(*r, 8)) for n, r in ranges.items()]
        net.op("SpatialBN", [name, *weights], f"{name}_bn", is_test=1)
        return f"{name}_bn"

    stem = net.op("Relu", conv_bn("conv1", net.input("data", SHAPE), 3), "relu1")
    branch = conv_bn("conv3", net.op("Relu", conv_bn("conv2", stem, 8), "relu2"), 8)
    net.op("Relu", net.op("Sum", [branch, stem], "sum"), "relu3")
    net.op("AveragePool", "relu3", "pool", global_pooling=1)
    net.op("Dropout", "pool", ["drop", "drop_mask"], is_test=1)
    fc = [net.weight("fc_w", random.normal(0, 0.5, (10, 8))), net.weight("fc_b", np.zeros(10))]
    net.output(net.op("Softmax", net.op("FC", ["drop", *fc], "logits"), "prob"))
    return net.build()


def write_example(folder: Path) -> None:
    tiny_resnet().save(folder)
    np.savez(folder / "inputs.npz", data=np.random.RandomState(1).normal(size=SHAPE).astype("f"))


if __name__ == "__main__":
    write_example(Path(sys.argv[1]) if sys.argv[1:] else EXAMPLE)
