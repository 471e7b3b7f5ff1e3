"""What every section needs: the options, timing a process, and printing tables."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

NETRULE = (sys.executable, "-m", "netrule")
SHARED = Path(__file__).resolve().parents[3] / "shared"
_STOPWATCH = (sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py"))


class Options(NamedTuple):
    scratch: Path
    """An empty folder, which is removed after the section."""
    quick: bool
    caffe2: str | None
    """A Python that has Caffe2."""
    peers: str
    """A Python that has the ONNX tools."""
    models: Sequence[Path]
    only: Sequence[str]
    openvino: str | None = None
    """A Python that has OpenVINO."""

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only


class Measure(NamedTuple):
    seconds: float
    peak_bytes: int
    """Of the largest process."""
    output: str = ""
    timed_out: bool = False

    @property
    def time(self) -> str:
        return f"over {self.seconds:.0f} s" if self.timed_out else f"{self.seconds:.3g} s"

    @property
    def memory(self) -> str:
        return f"{self.peak_bytes / 1e6:,.0f} MB"

    def __str__(self) -> str:
        return self.time if self.timed_out else f"{self.time}, {self.memory}"


def measure(
    command: Sequence[object], runs: int = 1, timeout: float = 600, statuses: Sequence[int] = (0,)
) -> Measure:
    """Return the fastest of some runs of a command. An exit status outside `statuses` is fatal."""
    results = []
    for _ in range(runs):
        words = [str(word) for word in (*_STOPWATCH, timeout, *command)]
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        seconds, peak, status, output = json.loads(done.stdout)
        if seconds >= timeout:
            return Measure(timeout, peak, output, timed_out=True)
        if status not in statuses:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output}{done.stderr}")
        results.append(Measure(seconds, peak, output))
    return min(results)


def has_modules(python: str, *names: str) -> bool:
    test = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {names!r})))"
    return subprocess.run([python, "-c", test], check=False).returncode == 0


def print_row(*cells: object) -> None:
    print("|", " | ".join("-" if cell is None else str(cell) for cell in cells), "|", flush=True)


def print_header(caption: str, *titles: str) -> None:
    """Start a table, under a sentence that says what it holds."""
    print(f"\n{caption}\n")
    print_row(*titles)
    print_row(*["---"] * len(titles))
