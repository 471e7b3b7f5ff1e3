"""examples/resnet18.py, on seeded weights, against the same net written in plain NumPy."""

import runpy
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import save_file

EXAMPLE = Path(__file__).parent.parent / "examples" / "resnet18.py"


def windows(x, size, stride):
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def seeded_net(x):
    """Return weights under timm's names, at an eighth of its widths, and their answer for `x`."""
    random, weights = np.random.default_rng(0), {}

    def draw(name, shape, low, high):
        weights[name] = random.uniform(low, high, shape).astype(np.float32)
        return weights[name].astype(np.float64)

    def layer(x, conv, norm, width, size, stride):
        bound = np.sqrt(3 / len(x)) / size
        w = draw(f"{conv}.weight", (width, len(x), size, size), -bound, bound)
        scale, var = (draw(f"{norm}.{n}", width, 0.5, 1.5) for n in ("weight", "running_var"))
        bias, mean = (draw(f"{norm}.{n}", width, -0.2, 0.2) for n in ("bias", "running_mean"))
        y = np.tensordot(windows(x, size, stride), w, ((0, 3, 4), (1, 2, 3)))
        return ((y - mean) / np.sqrt(var + 1e-5) * scale + bias).transpose(2, 0, 1)

    x = windows(layer(x, "conv1", "bn1", 8, 7, 2).clip(0), 3, 2).max((3, 4))
    for number, width in enumerate([8, 8, 16, 16, 32, 32, 64, 64]):
        name, stride = f"layer{number // 2 + 1}.{number % 2}", width // len(x)
        y = layer(x, f"{name}.conv1", f"{name}.bn1", width, 3, stride).clip(0)
        y = layer(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1)
        if stride == 2:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, 2)
        x = (x + y).clip(0)
    logits = draw("fc.weight", (1000, 64), -0.1, 0.1) @ x.mean((1, 2)) + draw("fc.bias", 1000, 0, 1)
    return weights, np.exp(logits) / np.exp(logits).sum()


def test_it_prints_the_top_five(tmp_path, monkeypatch, capsys):
    # At this size the photograph is only cropped.
    pixels = np.random.default_rng(1).integers(0, 256, (235, 300, 3), np.uint8)
    Image.fromarray(pixels).save(photo := tmp_path / "photo.png")
    image = (pixels[6:230, 38:262] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    weights, expected = seeded_net(image.transpose(2, 0, 1))
    save_file(weights, file := tmp_path / "model.safetensors")

    monkeypatch.setattr(sys, "argv", ["resnet18.py", str(file), str(photo)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    classes, probabilities = np.loadtxt(capsys.readouterr().out.splitlines(), unpack=True)
    best = np.argsort(-expected)[:5]
    assert classes.tolist() == best.tolist()
    np.testing.assert_allclose(probabilities, expected[best], rtol=1e-3)
