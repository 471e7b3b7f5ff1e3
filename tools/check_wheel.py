"""Build the wheel, install it into new environments, and run the example outside the checkout.

Usage: python tools/check_wheel.py [PYTHON...]

Each Python runs it twice: as installed, and with oneDNN uninstalled.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dev import ROOT, TASKS

_ONEDNN = "onednn-cpu-gomp"
_AUDIT = ["netrule", "audit", "examples", "--db", "build/all.duckdb", "--target", "onnx"]
_COMMANDS = [
    *TASKS["example"],
    ["netrule", "convert", "examples/tiny_resnet", "-o", "build/tiny_resnet.onnx"],
    [*_AUDIT, "-o", "build/report.html"],
]
_OUTPUTS = "import numpy; print(*numpy.load('build/outputs.npz')['prob'].ravel())"
_TOLERANCE = 1e-5


def run(folder: Path, *command: str | Path) -> str:
    """Return a command's output. It sees nothing of the checkout, or of the user's settings."""
    environment = {n: v for n, v in os.environ.items() if not n.startswith(("PYTHON", "NETRULE"))}
    environment["NETRULE_CACHE_DIR"] = str(folder / "cache")
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def run_example(python: Path, folder: Path, has_onednn: bool) -> list[float]:
    """Return the outputs of the example's net."""
    shutil.copytree(ROOT / "examples/tiny_resnet", folder / "examples/tiny_resnet")
    shown = "".join(run(folder, python.with_name(name), *rest) for name, *rest in _COMMANDS)
    if ("onednn" in shown.split()) != has_onednn:
        sys.exit(f"oneDNN should {'' if has_onednn else 'not '}have run ops:\n{shown}")
    if "tiny_resnet" not in (folder / "build/report.html").read_text("utf-8"):
        sys.exit("the report does not name the model")
    return [float(word) for word in run(folder, python, "-c", _OUTPUTS).split()]


def check(base: Path, wheel: Path, folder: Path) -> None:
    folder.mkdir()
    run(folder, base, "-m", "venv", "venv")
    python = folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    run(folder, python, "-m", "pip", "install", wheel)
    has_onednn = _ONEDNN in run(folder, python, "-m", "pip", "freeze").replace("_", "-")
    first = run_example(python, folder / "installed", has_onednn)
    run(folder, python, "-m", "pip", "uninstall", "--yes", _ONEDNN)
    second = run_example(python, folder / "without", has_onednn=False)
    if not all(abs(a - b) <= _TOLERANCE for a, b in zip(first, second, strict=True)):
        sys.exit(f"the outputs differ without oneDNN: {first} and {second}")
    version = run(folder, python, "--version").strip()
    print(f"{version}: passes {'with and ' * has_onednn}without oneDNN", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(scratch, sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (wheel,) = scratch.glob("*.whl")
        for number, python in enumerate(sys.argv[1:] or [sys.executable]):
            check(Path(shutil.which(python) or python).absolute(), wheel, scratch / str(number))


if __name__ == "__main__":
    main()
