"""Run whole nets beside ONNX Runtime, OpenVINO and Caffe2 on oneDNN.

Each runtime has a process of its own, and they take turns. A time is the median of a run, inputs
fed and output fetched, in the best of several rounds. Every result is checked first.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks import runtimes
from benchmarks.inference_cases import BATCHES, NETS, Case, golden_case, text_case
from benchmarks.measuring import (
    NETRULE,
    Measure,
    Options,
    has_modules,
    measure,
    print_header,
    print_row,
)
from netrule.runtime.onednn.device import Device

OURS, BF16 = "netrule", "netrule bf16"
PEERS = ("ONNX Runtime", "OpenVINO", "Caffe2 on oneDNN")
_COLD_NET = "resnet50"
_QUICK_NETS = ("mobilenet_v2", "squeezenet")
_ROUNDS, _ROUND_SECONDS = 3, 0.25
_PAUSE_SECONDS = 0.05
"""Lets the threads of one runtime stop spinning before the next one starts."""
_MOST_ERROR, _MOST_BF16_ERROR = 1e-3, 0.1


class Figures(NamedTuple):
    seconds: float
    peak_bytes: int
    error: float
    """The largest difference from the expected result, over that result's largest size."""


Race = dict[str, Figures]


def run(options: Options) -> None:
    races: dict[int, dict[str, Race]] = {batch: {} for batch in BATCHES}
    starts: dict[str, Measure] = {}
    for case in _cases(options):
        print(f"timing {case.name}", file=sys.stderr, flush=True)
        with ExitStack() as stack:
            commands = _commands(case, options).items()
            workers = {name: stack.enter_context(_start(name, words)) for name, words in commands}
            for batch in BATCHES:
                races[batch][case.name] = _race(case, batch, workers, options)
        if case.name == _COLD_NET:
            starts = _cold_starts(case, options)
    for batch in BATCHES:
        _print_times(batch, races[batch])
    _print_memory(races)
    if starts:
        caption = f"From process start to the first answer on {_COLD_NET}."
        print_header(caption, "Runtime", "Time", "Peak memory")
        for name, start in starts.items():
            print_row(name, start.time, start.memory)


def _cases(options: Options) -> Iterator[Case]:
    """Yield each case, whose files last until the next."""
    nets = _QUICK_NETS if options.quick and not options.only else NETS
    sources: list[str | Path] = [*filter(options.wants, nets)]
    for source in sources + [path for path in options.models if options.wants(path.stem)]:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            if isinstance(source, str):
                yield golden_case(source, Path(folder))
            elif case := text_case(source, Path(folder)):
                yield case


def _command(python: str, runtime: str, model: Path) -> list[str]:
    return [python, runtimes.__file__, runtime, str(model)]


def _commands(case: Case, options: Options) -> dict[str, list[str]]:
    ours = (OURS, BF16) if Device(None).has_bf16 else (OURS,)
    entries = dict.fromkeys(ours, (sys.executable, case.caffe2 or case.onnx))
    if has_modules(options.peers, "onnxruntime"):
        entries["ONNX Runtime"] = options.peers, case.onnx
    if options.openvino:
        entries["OpenVINO"] = options.openvino, case.onnx
    if options.caffe2 and case.caffe2:
        entries["Caffe2 on oneDNN"] = options.caffe2, case.caffe2
    return {name: _command(python, name, model) for name, (python, model) in entries.items()}


def _start(runtime: str, command: list[str]) -> subprocess.Popen[bytes]:
    pipe, messages = subprocess.PIPE, subprocess.DEVNULL if runtime in PEERS else None
    return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=messages)


def _request(case: Case, batch: int, seconds: float) -> str:
    files = {"inputs": str(case.inputs(batch)), "results": str(case.folder / "result.npy")}
    return json.dumps({**files, "seconds": seconds})


def _error(case: Case, batch: int) -> float:
    result, expected = np.load(case.folder / "result.npy"), case.expected(batch)
    if result.size != expected.size:
        return np.inf
    return float(abs(result.reshape(expected.shape) - expected).max() / abs(expected).max())


def _race(
    case: Case, batch: int, workers: dict[str, subprocess.Popen[bytes]], options: Options
) -> Race:
    """A peer that fails, or whose result is wrong, leaves the race."""
    rounds: dict[str, list[Figures]] = {name: [] for name in workers}
    for seconds in [0, *[_ROUND_SECONDS] * (1 if options.quick else _ROUNDS)]:
        for name in list(rounds):
            worker, line = workers[name], b""
            assert worker.stdin and worker.stdout
            time.sleep(_PAUSE_SECONDS)
            with suppress(BrokenPipeError):
                worker.stdin.write(f"{_request(case, batch, seconds)}\n".encode())
                line = worker.stdout.readline()
            error = _error(case, batch) if line else np.inf
            if not error <= (_MOST_BF16_ERROR if name == BF16 else _MOST_ERROR):
                message = f"{name} has no right result for {case.name} at batch {batch}"
                if name not in PEERS:
                    sys.exit(message)
                print(f"\n{message}.")
                del rounds[name]
            elif seconds:
                rounds[name].append(Figures(**json.loads(line), error=error))
    return {name: min(figures) for name, figures in rounds.items()}


def _cold_starts(case: Case, options: Options) -> dict[str, Measure]:
    assert case.caffe2
    request, cache = _request(case, 1, 0), case.folder / "cache"
    files = "--inputs", case.inputs(1), "-o", case.folder / "result.npz"
    ours: dict[str, Sequence[object]] = {
        "`netrule run`": [*NETRULE, "run", case.caffe2, *files],
        "netrule in Python": [*_command(sys.executable, OURS, case.caffe2), request],
    }
    commands: dict[str, Sequence[object]] = {}
    for name, command in ours.items():
        commands[name] = ["env", f"NETRULE_CACHE_DIR={cache}", *command]
        fresh = 'NETRULE_CACHE_DIR="$(mktemp -d -p "$0")" exec "$@"'
        commands[f"{name}, empty cache"] = ["sh", "-c", fresh, case.folder, *command]
    if options.caffe2:
        commands["Caffe2"] = [*_command(options.caffe2, "Caffe2", case.caffe2), request]
    peers = _commands(case, options)
    commands |= {name: [*peers[name], request] for name in PEERS if name in peers}
    starts = {}
    for name, command in commands.items():
        for result in case.folder.glob("result.np?"):
            result.unlink()
        starts[name] = measure(command, 2 if options.quick else 3)
        for archive in case.folder.glob("result.npz"):
            np.save(case.folder / "result.npy", *np.load(archive).values())
        if not _error(case, 1) <= _MOST_ERROR:
            sys.exit(f"{name} has no right first answer")
    return starts


def _print_times(batch: int, races: dict[str, Race]) -> None:
    caption = f"Milliseconds at batch {batch}. A speed-up is over the fastest float32 peer."
    print_header(caption, "Net", OURS, *PEERS, "Speed-up", "bf16", "Speed-up", "bf16's error")
    gains: dict[str, list[float]] = {OURS: [], BF16: []}
    for net, race in races.items():
        best = min((race[peer].seconds for peer in PEERS if peer in race), default=None)
        times = {
            name: f"{figures.seconds * 1e3:.{2 if figures.seconds < 0.1 else 0}f}"
            for name, figures in race.items()
        }
        gain = {name: best / race[name].seconds for name in gains if best and name in race}
        for name in gain if net in NETS else ():
            gains[name].append(gain[name])
        shown = {name: f"{value:.2f}" for name, value in gain.items()}
        error = f"{race[BF16].error:.2%}" if BF16 in race else None
        float32 = *map(times.get, (OURS, *PEERS)), shown.get(OURS)
        print_row(net, *float32, times.get(BF16), shown.get(BF16), error)
    ours, bf16 = (f"{geometric_mean(each):.2f}" if each else None for each in gains.values())
    print_row("Geometric mean, convolutional nets", *[""] * (1 + len(PEERS)), ours, "", bf16, "")


def _print_memory(races: dict[int, dict[str, Race]]) -> None:
    caption = f"Peak memory in MB, at batch {' and then '.join(map(str, BATCHES))}."
    print_header(caption, "Net", OURS, BF16, *PEERS)
    for net in races[BATCHES[0]]:
        peaks = (
            [race[net][name].peak_bytes for race in races.values() if name in race[net]]
            for name in (OURS, BF16, *PEERS)
        )
        print_row(net, *(" / ".join(f"{b / 1e6:.0f}" for b in each) or None for each in peaks))
