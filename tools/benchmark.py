"""Time netrule beside its peers, and print Markdown tables. Needs Linux.

A section is a module of `tools/benchmarks` with a function `run(options)`.
"""

import argparse
import compileall
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import Options

sys.path.append(str(Path(__file__).parents[1] / "tests"))

SECTIONS = [
    "commands",
    "rewriting",
    "audit",
    "inference",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    add("--quick", action="store_true", help="small inputs and few runs")
    add("--caffe2", metavar="PYTHON", help="a Python that has Caffe2")
    add("--openvino", metavar="PYTHON", help="a Python that has OpenVINO")
    add("--peers", metavar="PYTHON", default=sys.executable, help="one with the ONNX tools")
    add("--model", type=Path, action="append", default=[], help="a further ONNX model to time")
    add("--only", action="append", default=[], metavar="NAME", help="time only this input")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    # An installed package has its bytecode, as the peers do. A checkout may not.
    compileall.compile_dir(Path(__file__).parents[1] / "engine", quiet=1)
    for name in given.sections or SECTIONS:
        print(f"## {name.capitalize()}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            options = Options(
                Path(scratch), given.quick, given.caffe2, given.peers, given.model, given.only
            )._replace(openvino=given.openvino)
            importlib.import_module(f"benchmarks.{name}").run(options)
        print()


if __name__ == "__main__":
    main()
