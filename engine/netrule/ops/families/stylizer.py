"""The first and last op of Caffe2's style transfer nets."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, flat, floats

_MAX_NOISE_SIZE = 1 << 24


@shape_rule("StylizerPreprocess")
def preprocessed_type(op: Op, x: Known, mean: Known, noise: Known | None = None) -> TensorType:
    sizes = Sizes()
    sizes.check("x", x, "images", "height", "width", 4, dtype="uint8")
    sizes.check("mean", flat(mean), 3)
    if noise:
        check_dtype("noise", noise, "float32")
    if not 0 < op.args["noise_size"] <= _MAX_NOISE_SIZE:
        raise OpError(f"its noise_size must be from 1 to {_MAX_NOISE_SIZE:,}")
    return floats(sizes["images"], 3, sizes["height"], sizes["width"])


@kernel("StylizerPreprocess")
def preprocess(op: Op, x: Array, mean: Array, noise: Array | None) -> Array:
    size, (images, height, width) = op.args["noise_size"], x.shape[:3]
    if noise is None or not noise.size:
        # Every run draws the same noise, so that the frames of a video do not flicker.
        generator = np.random.default_rng(op.seed or 0)
        noise = generator.standard_normal(size, np.float32) * op.args["noise_std"]
    if noise.size < size:
        raise OpError(f"its noise has {noise.size} values, and its noise_size is {size}")
    count = height * width * 3
    y = np.empty((images, height, width, 3), np.float32)
    for channel in range(3):
        np.subtract(x[..., channel], mean.flat[channel], out=y[..., channel])
    y += np.tile(noise.ravel()[:size], count // size + 1)[:count].reshape(height, width, 3)
    return y.transpose(0, 3, 1, 2)


@shape_rule("StylizerDeprocess")
def deprocessed_type(op: Op, x: Known, mean: Known) -> TensorType:
    sizes = Sizes()
    sizes.check("x", x, "images", 3, "height", "width")
    sizes.check("mean", flat(mean), 3)
    return TensorType("uint8", (sizes["images"], sizes["height"], sizes["width"], 4))


@kernel("StylizerDeprocess")
def deprocess(op: Op, x: Array, mean: Array) -> Array:
    y = np.full((len(x), *x.shape[2:], 4), 255, np.uint8)
    for channel in range(3):
        y[..., channel] = (x[:, channel] + mean.flat[channel]).clip(0, 255)
    return y
