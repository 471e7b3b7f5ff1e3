"""Whole networks with real Caffe2's outputs, written out as model folders on first use."""

import atexit
import json
import runpy
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.shared import SHARED

NETS = SHARED / "goldens" / "nets"
GOLDEN_NAMES = sorted(case.parent.name for case in NETS.glob("*/case.json"))


class Golden(NamedTuple):
    """`folder` holds the predict net, `init_net.pb` and `inputs.npz`. Do not write into it."""

    name: str
    folder: Path
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]

    def check(self, outputs):
        """Assert that `outputs` has Caffe2's answer, at the goldens' tolerance."""
        for name, expected in self.expected.items():
            actual = outputs[name]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
            if self.name == "style_transfer":
                assert np.abs(actual.astype(int) - expected).max() <= 1, name
            else:
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, err_msg=name)


@cache
def golden(name):
    """Return a golden net. Its files last until the tests end."""
    folder = _scratch() / name
    runpy.run_path(str(NETS.parent / "materialize.py"))["materialize"](NETS / name, folder)
    outputs = json.loads((NETS / name / "case.json").read_text(encoding="utf-8"))["outputs"]
    with np.load(folder / "inputs.npz") as inputs, np.load(NETS / name / "expected.npz") as results:
        return Golden(name, folder, dict(inputs), {output: results[output] for output in outputs})


@cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="netrule-goldens-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
