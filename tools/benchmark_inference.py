"""Time netrule beside ONNX Runtime and Caffe2 on the golden nets. Needs Linux.

Every runtime's answer is checked against the golden one before it is timed. A figure is the
median time of a run, inputs fed and outputs fetched, in the best of several interleaved rounds.
"""

from __future__ import annotations

import argparse
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import netrule
from inference import contender
from netrule.formats.discovery import open_model
from netrule.graph.to_program import to_program

GOLDENS = Path(__file__).resolve().parents[2] / "shared" / "goldens"
PLAIN, OPTIMISED, CAFFE2 = "netrule", "netrule, optimised", "Caffe2"
MB = 1e6

Figures = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    python: str
    runtime: str
    folder: Path


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", help="golden nets to run; all of them by default")
    parser.add_argument("--caffe2", metavar="PYTHON", help="an interpreter that has Caffe2")
    parser.add_argument("--goldens", type=Path, default=GOLDENS, help="the goldens' folder")
    parser.add_argument("--seconds", type=float, default=0.5, help="time to spend on each round")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    known = sorted(case.parent.name for case in options.goldens.glob("nets/*/case.json"))
    if not known or not set(options.nets) <= set(known):
        parser.error(f"the nets in {options.goldens} are: {', '.join(known) or 'none'}")
    options.nets = options.nets or known
    return options


def prepare(name: str, scratch: Path, options: argparse.Namespace) -> dict[str, Entry]:
    """Write the net's files, and return who runs which."""
    original, optimised = scratch / "original", scratch / "optimised"
    case = options.goldens / "nets" / name
    runpy.run_path(str(options.goldens / "materialize.py"))["materialize"](case, original)
    outputs = list(np.load(case / "expected.npz"))
    model = netrule.load(original)
    if not set(outputs) <= set(model.outputs):
        model = netrule.load(original, outputs=outputs)
    model.optimize(verify=False).save(optimised)
    shutil.copy(original / "inputs.npz", optimised)
    entries = {
        PLAIN: Entry(sys.executable, "netrule", original),
        OPTIMISED: Entry(sys.executable, "netrule", optimised),
    }
    if options.caffe2:
        entries[CAFFE2] = Entry(options.caffe2, "caffe2", original)
    if name == "resnet50":
        from inference.resnet_onnx import write_onnx

        inputs = dict(np.load(original / "inputs.npz"))
        write_onnx(to_program(open_model(original).graph()), inputs, original / ".peer.onnx")
        entries["ONNX Runtime"] = Entry(sys.executable, "onnxruntime", original)
        if options.caffe2:
            entries["Caffe2 on oneDNN"] = Entry(options.caffe2, "caffe2-ideep", original)
    return entries


def race(name: str, entries: dict[str, Entry], options: argparse.Namespace) -> dict[str, Figures]:
    expected = options.goldens / "nets" / name / "expected.npz"
    rounds: dict[str, list[Figures]] = {label: [] for label in entries}
    for _ in range(options.rounds):
        for label, entry in entries.items():
            command = [entry.python, contender.__file__, entry.runtime, entry.folder, expected]
            done = subprocess.run(
                [*map(str, command), str(options.seconds)], capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{label} failed on {name}:\n{done.stderr}")
            rounds[label].append(json.loads(done.stdout.splitlines()[-1]))
    return {label: min(runs, key=lambda run: run["seconds"]) for label, runs in rounds.items()}


def weight_bytes(folder: Path) -> int:
    return netrule.load(folder).info().weight_bytes or 0


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def report_net(name: str, figures: dict[str, Figures], weights: int) -> None:
    ours = [figures[label]["seconds"] for label in (PLAIN, OPTIMISED)]
    theirs = figures.get(CAFFE2, {}).get("seconds")
    peak = max(figures[label]["peak"] for label in (PLAIN, OPTIMISED))
    print_row(
        name,
        *(f"{seconds * 1e3:.3g}" if seconds else "-" for seconds in (*ours, theirs)),
        f"{theirs / max(ours):.1f}" if theirs else "-",
        figures[OPTIMISED]["slowest"],
        f"{peak / MB:.0f} of {3 * weights / MB + 300:.0f}",
    )


def report_peers(figures: dict[str, Figures]) -> None:
    print()
    print_header("resnet50, batch 1", "ms", "Time / best peer's", "Peak MB", "Ops on NumPy")
    peers = [run["seconds"] for label, run in figures.items() if label not in (PLAIN, OPTIMISED)]
    for label, run in figures.items():
        on_numpy = (", ".join(run["on_numpy"]) or "none") if "on_numpy" in run else "-"
        seconds, peak = run["seconds"], f"{run['peak'] / MB:.0f}"
        print_row(label, f"{seconds * 1e3:.1f}", f"{seconds / min(peers):.2f}", peak, on_numpy)


def main() -> None:
    options = parse_options()
    times = "netrule ms", "Optimised ms", "Caffe2 ms"
    print_header("Net", *times, "Least speed-up", "Slowest op", "Peak MB, of the limit")
    results = {}
    for name in options.nets:
        with tempfile.TemporaryDirectory() as scratch:
            entries = prepare(name, Path(scratch), options)
            results[name] = race(name, entries, options)
            report_net(name, results[name], weight_bytes(entries[PLAIN].folder))
    if "resnet50" in results:
        report_peers(results["resnet50"])


if __name__ == "__main__":
    main()
