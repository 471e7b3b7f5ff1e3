"""Set up `.venv` in the checkout, then run a task in it. This needs only Python and git.

Usage: python tools/dev.py example | test [PYTEST OPTIONS] | lint
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PINNED = (ROOT / ".python-version").read_text("utf-8").strip()

_MODEL, _RESULT = "examples/tiny_resnet", "build/tiny_resnet"
_INPUTS = f"{_MODEL}/inputs.npz"
TASKS = {
    "example": [
        ["netrule", "optimize", _MODEL, "-o", _RESULT],
        ["netrule", "run", _RESULT, "--inputs", _INPUTS, "-o", "build/outputs.npz", "--plan"],
    ],
    "test": [["pytest", "--numprocesses", "auto", "--dist", "worksteal"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
}


def suits(python: str | Path, with_tools: bool) -> bool:
    """netrule runs on later Pythons too, but some of the tools have no build for them."""
    test = f"sys.version_info[:2] {'==' if with_tools else '>='} ({PINNED.replace('.', ', ')})"
    return not subprocess.run([python, "-c", f"import sys; sys.exit(not {test})"]).returncode


def set_up(with_tools: bool) -> None:
    """Install the project, unless this checkout's present pyproject.toml has been installed."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed-{digest[:16]}{'-dev' if with_tools else ''}"
    if stamp.exists():
        return
    print(f"installing into {ENVIRONMENT}", file=sys.stderr)
    if not (PYTHON.exists() and suits(PYTHON, with_tools)):
        found = (shutil.which(f"python{PINNED}"), sys.executable)
        base = next((python for python in found if python and suits(python, with_tools)), None)
        if base is None:
            needed = f"{PINNED}, for ONNX Runtime" if with_tools else f"{PINNED} or later"
            sys.exit(f"this task needs Python {needed}")
        if ENVIRONMENT.exists():
            sys.exit(f"{ENVIRONMENT} has another Python than this task needs; remove it first")
        subprocess.run([base, "-m", "venv", ENVIRONMENT], check=True)
    run(["pip", "install", "--quiet", "--editable", ".[dev]" if with_tools else "."])
    stamp.touch()


def run(module_and_arguments: list[str]) -> None:
    print("$", *module_and_arguments, file=sys.stderr, flush=True)
    if status := subprocess.run([PYTHON, "-m", *module_and_arguments], cwd=ROOT).returncode:
        sys.exit(status)


def main() -> None:
    task, *options = sys.argv[1:] or [""]
    if task not in TASKS:
        sys.exit(__doc__)
    set_up(with_tools=task != "example")
    for command in TASKS[task]:
        run(command + options)


if __name__ == "__main__":
    main()
