"""Count the nodes that pack `default`, OnnxSlim and onnxscript leave, and check our result.

Usage: python tools/compare_onnx_optimizers.py [--peers PYTHON] [MODEL.onnx]...

PYTHON has `onnxslim` and `onnxscript`. The default models are the light ones of `onnx`.
The exit status is 1 if a peer leaves fewer nodes, and a wrong result is an error.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import netrule

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.onnx_models import light_model, light_names, run_in_onnx_runtime

PEERS = """
import sys, onnx, onnxslim, onnxscript.optimizer
for optimize in (onnxslim.slim, onnxscript.optimizer.optimize):
    print(len(optimize(onnx.load(sys.argv[1])).graph.node))
"""


def seeded_feeds(model: onnx.ModelProto, batch: int) -> dict[str, Any]:
    """Return inputs whose free sizes follow from `batch`. Integers are 0 or 1, as masks need."""
    random, feeds = np.random.default_rng(batch), {}
    stored = {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        if info.name not in stored:
            type = info.type.tensor_type
            shape = [dim.dim_value or batch + 6 * axis for axis, dim in enumerate(type.shape.dim)]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
            values = random.normal(size=shape) if dtype.kind == "f" else random.random(shape) < 0.7
            feeds[info.name] = np.asarray(values, dtype)
    return feeds


def checked_count(path: Path, original: onnx.ModelProto, out: Path) -> tuple[int, float]:
    """Return our node count, and the largest difference as a share of the largest output."""
    netrule.load(path).optimize().save(out)
    onnx.checker.check_model(out, full_check=True)
    worst = 0.0
    for batch in (1, 3):
        feeds = seeded_feeds(original, batch)
        results = (run_in_onnx_runtime(file, feeds) for file in (path, out))
        for before, after in zip(*results, strict=True):
            largest = float(np.abs(before).max())
            np.testing.assert_allclose(after, before, 1e-4, 2e-5 * largest, strict=True)
            worst = max(worst, float(np.abs(after - before).max()) / largest)
    return len(onnx.load(out, load_external_data=False).graph.node), worst


def compare(path: Path, python: str, folder: Path) -> bool:
    original = onnx.load(path, load_external_data=False)
    ours, difference = checked_count(path, original, folder / "optimized.onnx")
    done = subprocess.run([python, "-c", PEERS, path], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    peers = [int(count) for count in done.stdout.split()[-2:]]
    cells = (path.stem, len(original.graph.node), ours, *peers, f"{difference:.0e}")
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return ours <= min(peers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--peers", default=sys.executable)
    options = parser.parse_args()
    print("| Model | Nodes | netrule | OnnxSlim | onnxscript | Difference |\n|" + " --- |" * 6)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = options.models or [folder / f"{light}.onnx" for light in light_names()]
        for path in [] if options.models else paths:
            onnx.save(light_model(path.stem), path)
        behind = [path for path in paths if not compare(path, options.peers, folder)]
    return int(bool(behind))


if __name__ == "__main__":
    sys.exit(main())
