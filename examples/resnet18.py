"""Build ResNet-18 op by op from PyTorch's weights, optimise it, and classify a photograph.

    pip install safetensors pillow huggingface_hub
    hf download timm/resnet18.a1_in1k model.safetensors --local-dir .
    python examples/resnet18.py model.safetensors photo.jpg

It prints the five likeliest ImageNet classes, by number, with their probabilities.
"""

import argparse
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import netrule

Array = NDArray[np.float32]

# How the weights' publisher prepares an image.
SIDE, CROP_FRACTION = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resnet18(weights: Mapping[str, Array]) -> netrule.Model:
    """Return the net for weights that are named as in timm and torchvision."""
    net = netrule.NetBuilder("resnet18")

    def stored(layer: str, *parts: str) -> list[str]:
        return [net.weight(f"{layer}.{part}", weights[f"{layer}.{part}"]) for part in parts]

    def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
        size = weights[f"{conv}.weight"].shape[-1]
        inputs = [x, *stored(conv, "weight")]
        net.op("Conv", inputs, conv, kernel=size, stride=stride, pad=size // 2)
        statistics = stored(norm, "weight", "bias", "running_mean", "running_var")
        net.op("SpatialBN", [conv, *statistics], norm, is_test=1, epsilon=1e-5)
        return norm

    def block(x: str, name: str, stride: int) -> str:
        y = net.op("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride), f"{name}.act1")
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        net.op("Relu", net.op("Sum", [y, x], f"{name}.sum"), name)
        return name

    x = net.input("image", (1, 3, None, None))
    x = net.op("Relu", conv_norm(x, "conv1", "bn1", 2), "act1")
    x = net.op("MaxPool", x, "maxpool", kernel=3, stride=2, pad=1)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{stage}.0", stride), f"layer{stage}.1", 1)
    x = net.op("AveragePool", x, "pool", global_pooling=1)
    x = net.op("FC", [x, *stored("fc", "weight", "bias")], "logits")
    net.output(net.op("Softmax", x, "probabilities"))
    return net.build()


def read_image(path: str) -> Array:
    """Return the middle of a photograph as a normalised batch of one."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file).convert("RGB")
    width, height = (int(SIDE / CROP_FRACTION) * side // min(photo.size) for side in photo.size)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    photo = photo.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(photo.crop((left, top, left + SIDE, top + SIDE))) / 255
    return np.array([(pixels - MEAN) / DEVIATION], np.float32).transpose(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("weights", help="a .safetensors file")
    parser.add_argument("photo")
    options = parser.parse_args()

    feed = {"image": read_image(options.photo)}
    faster = resnet18(load_file(options.weights)).optimize(inputs=feed)
    (probabilities,) = faster.compile().run(feed)["probabilities"]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{index:4} {probabilities[index]:.6f}")


if __name__ == "__main__":
    main()
