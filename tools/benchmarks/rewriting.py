"""Pack `default` beside other optimisers, from file to file."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx

import netrule
from benchmarks import optimizers
from benchmarks.measuring import (
    NETRULE,
    Measure,
    Options,
    has_modules,
    measure,
    print_header,
    print_row,
)
from benchmarks.shapes import SHAPES, write_net
from compare_onnx_optimizers import seeded_feeds
from support.onnx_models import light_model, run_in_onnx_runtime

_WARM_UP_OPS = 60
_PEER_SECONDS = 6
"""Some peers take quadratic time, so a peer's process is stopped after this long."""
_PEER_MODULES = {"ONNX Runtime": "onnxruntime", "onnxscript": "onnxscript", "OnnxSlim": "onnxslim"}
_FORMATS = {"ONNX": ".onnx", "Caffe2": ""}
_HAVE_BATCH_NORMS = ("conv_chain", "branches")


def run(options: Options) -> None:
    peers = [peer for peer, module in _PEER_MODULES.items() if has_modules(options.peers, module)]
    _race_on_shapes(options, peers)
    _race_on_models(options, peers)
    if options.wants("growth"):
        _show_growth(options)


def real_models(options: Options) -> list[Path]:
    """Return published nets with seeded weights, and the models that the user named."""
    paths = []
    for name in ["squeezenet"] if options.quick else ["resnet50", "densenet121"]:
        if options.wants(name):
            paths.append(options.scratch / f"{name}.onnx")
            onnx.save(light_model(f"light_{name}"), paths[-1])
    return [*paths, *options.models]


def _race_on_shapes(options: Options, peers: list[str]) -> None:
    ops = 1000 if options.quick else 10_000
    caption = f"Nets of {ops:,} ops, in a warm process. The lead is over the fastest peer."
    ours = ["netrule", "Ops left", "Verified"]
    print_header(caption, "Net", "Format", *ours, *peers, "Caffe2", "Lead")
    for shape in filter(options.wants, SHAPES):
        nets = {name: _net(options, shape, ops, suffix) for name, suffix in _FORMATS.items()}
        theirs: list[Measure | None] = [
            _warm(options.peers, peer, nets["ONNX"], 3 if peer == "ONNX Runtime" else 1)
            for peer in peers
        ]
        has_pass = options.caffe2 and shape in _HAVE_BATCH_NORMS
        theirs.append(_warm(str(options.caffe2), "Caffe2", nets["Caffe2"], 1) if has_pass else None)
        for format, net in nets.items():
            verified = _warm(sys.executable, "netrule, verified", net, 1, check=False)
            plain = _warm(sys.executable, "netrule", net, 3)
            left = _op_count(_result(net))
            print_row(shape, format, plain, f"{left:,}", verified, *theirs, _lead(plain, theirs))


def _race_on_models(options: Options, peers: list[str]) -> None:
    caption = "Whole commands, from the start of the process."
    print_header(caption, "Model", "netrule", "Verified", *peers)
    for model in real_models(options):
        out = options.scratch / "out.onnx"
        command = [*NETRULE, "optimize", model, "-o", out]
        verified = measure(command)
        plain = measure([*command, "--no-verify"], 3)
        check_results(model, out)
        theirs = []
        for peer in peers:
            theirs.append(measure([options.peers, optimizers.__file__, peer, model, out], 2, 30))
            if not theirs[-1].timed_out:
                check_results(model, out)
        print_row(model.stem, plain, verified, *theirs)


def _show_growth(options: Options) -> None:
    caption = "`conv_chain` at larger sizes, in a warm process, without verification."
    print_header(caption, "Format", "Ops", "Ops left", "netrule", "µs for each op")
    sizes = [("ONNX", 100_000), ("Caffe2", 100_000), ("ONNX", 1_000_000)]
    for format, ops in [("ONNX", 10_000)] if options.quick else sizes:
        net = _net(options, "conv_chain", ops, _FORMATS[format])
        plain = _warm(sys.executable, "netrule", net, 1, check=False)
        left = _op_count(_result(net))
        # Too long to run. Each Conv must have taken in its batch norm.
        assert left == 2 * -(-ops // 3), left
        print_row(format, f"{ops:,}", f"{left:,}", plain, f"{plain.seconds / ops * 1e6:.0f}")


def _net(options: Options, shape: str, ops: int, suffix: str) -> Path:
    """Write a net, and beside it a small one of its shape to warm up on."""
    path = options.scratch / f"{shape}_{ops}" / f"net{suffix}"
    path.parent.mkdir(exist_ok=True)
    write_net(shape, ops, path)
    write_net(shape, _WARM_UP_OPS, path.with_stem("small"))
    return path


def _result(net: Path) -> Path:
    return net.with_stem("result")


def _warm(python: str, tool: str, net: Path, runs: int, check: bool = True) -> Measure:
    command = [python, optimizers.__file__, tool, net, _result(net), net.with_stem("small"), runs]
    whole = measure(command, timeout=600 if "netrule" in tool else runs * _PEER_SECONDS)
    if whole.timed_out:
        # Its imports and its warm-up do not count.
        start = measure([*command[:3], net.with_stem("small"), _result(net)])
        return whole._replace(seconds=max(0, int((whole.seconds - start.seconds) / runs)))
    if check:
        check_results(net, _result(net))
    return whole._replace(seconds=float(whole.output.split()[-1]))


def _lead(ours: Measure, theirs: list[Measure | None]) -> str | None:
    times = [peer.seconds for peer in theirs if peer]
    return f"{min(times) / ours.seconds:.1f}" if times else None


def _op_count(path: Path) -> int:
    return len(netrule.load(path).graph.ops)


def check_results(original: Path, result: Path) -> None:
    for before, after in zip(_expected(original), _outputs(result, original), strict=True):
        np.testing.assert_allclose(after, before, 1e-3, 1e-4 * float(np.abs(before).max()))


@cache
def _expected(original: Path) -> list[np.ndarray]:
    return _outputs(original, original)


def _outputs(model: Path, original: Path) -> list[np.ndarray]:
    """Run a model on seeded inputs: in ONNX Runtime, or a Caffe2 one on our NumPy kernels."""
    if model.suffix == ".onnx":
        feeds = seeded_feeds(onnx.load(original, load_external_data=False), 1)
        return list(run_in_onnx_runtime(model, feeds))
    feeds = seeded_feeds(onnx.load(original.with_suffix(".onnx")), 1)
    return list(netrule.load(model).compile("numpy").run(feeds).values())
