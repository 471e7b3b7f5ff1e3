"""Measure the peak memory of the command line on a large ONNX model with external data.

    python tools/measure_large_model.py FOLDER [--gigabytes 3] [--layer conv|gemm|transposed]

The model is a stack of layers whose weights the default rules all rewrite. It is written a tensor
at a time, to a temporary folder inside FOLDER. Peaks are each process's largest resident set.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from benchmarks.measuring import NETRULE, measure

LAYERS = ("conv", "gemm", "transposed")


def build(path: Path, layer: str, width: int, size: float) -> None:
    """Write a model with about `size` bytes of weights, in layers of `width` channels."""
    random, nodes, stored = np.random.default_rng(0), [], []
    shape = (width, width, 3, 3) if layer == "conv" else (width, width)
    data_shape = ["N", width, *([4, 4] if layer == "conv" else [])]
    count = max(1, round(size / (4 * int(np.prod(shape)))))
    with path.with_suffix(".data").open("wb") as file:

        def store(name: str, dims: tuple[int, ...], low: float, high: float) -> str:
            value = random.random(dims, np.float32) * np.float32(high - low) + np.float32(low)
            tensor = TensorProto(name=name, dims=dims, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            place = {
                "location": Path(file.name).name,
                "offset": file.tell(),
                "length": value.nbytes,
            }
            for key, entry in place.items():
                tensor.external_data.add(key=key, value=str(entry))
            file.write(value.data)
            stored.append(tensor)
            return name

        for i in range(count):
            limit = float(np.sqrt(6 / np.prod(shape[1:])))
            x, w, made = f"x{i}", store(f"w{i}", shape, -limit, limit), f"t{i}"
            if layer == "transposed":
                nodes.append(helper.make_node("Transpose", [w], [f"u{i}"], perm=[1, 0]))
                nodes.append(helper.make_node("MatMul", [x, f"u{i}"], [f"n{i}"]))
            else:
                is_conv = layer == "conv"
                attributes: dict[str, Any] = {"pads": [1] * 4} if is_conv else {"transB": 1}
                type = "Conv" if is_conv else "Gemm"
                ranges = {"scale": (0.8, 1.2), "bias": (-1, 1), "mean": (-1, 1), "var": (0.8, 1.2)}
                terms = [store(f"{name}{i}", (width,), *span) for name, span in ranges.items()]
                nodes.append(helper.make_node(type, [x, w], [made], **attributes))
                nodes.append(helper.make_node("BatchNormalization", [made, *terms], [f"n{i}"]))
            nodes.append(helper.make_node("Tanh", [f"n{i}"], [f"x{i + 1}"]))
    ends = ([helper.make_tensor_value_info(f"x{i}", 1, data_shape)] for i in (0, count))
    graph = helper.make_graph(nodes, "stack", next(ends), next(ends), stored)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--layer", choices=LAYERS, default="conv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model = Path(folder, "model.onnx")
        width = 1024 if options.layer == "conv" else 4096
        build(model, options.layer, width, options.gigabytes * 1e9)
        commands = [
            ["sql", "SELECT count(*), sum(bytes) FROM tensors", model],
            ["sql", "SELECT sum(flops), max(rank) FROM costs JOIN blobs ON producer = op", model],
            ["optimize", model, "-o", Path(folder, "out.onnx")],
        ]
        for command in commands:
            print(f"{command[0]}: {measure([*NETRULE, *command], timeout=3600)}", flush=True)


if __name__ == "__main__":
    main()
