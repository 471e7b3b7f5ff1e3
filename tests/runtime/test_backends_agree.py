"""oneDNN gives NumPy's answer, or the same error, on random windows, layouts and nets."""

from collections import Counter
from random import Random

import pytest

from netrule.runtime import Runner
from runtime import random_nets
from runtime.building import assert_close, needs_onednn, outcome, program
from runtime.random_nets import CASES

pytestmark = needs_onednn


@pytest.mark.parametrize(
    "draw",
    [
        random_nets.convolution,
        random_nets.transposed_convolution,
        random_nets.pooling,
        random_nets.per_channel,
        random_nets.lrn,
        random_nets.resizing,
        random_nets.product,
        random_nets.broadcasting,
        random_nets.mixed_net,
    ],
)
def test_the_backends_agree(draw, monkeypatch):
    ran = Counter()
    for seed in range(CASES):
        # Ops this small would otherwise never meet the threaded kernels.
        monkeypatch.setattr("netrule.runtime.onednn.bind._WORTH_THREADS", seed % 2 * 2**14)
        random = Random(seed)
        ops, values = draw(random)
        stored = {name: v for name, v in values.items() if name != "x" and random.random() < 0.7}
        written = sorted(program(*ops).final.keys() - {"y"})
        outputs = " ".join(["y", *random.sample(written, random.randint(0, len(written)))])
        net = program(*ops, outputs=outputs, weights=stored)
        read = {*net.inputs, *net.weights}
        inputs = {name: v for name, v in values.items() if name in read and name not in stored}
        runner, expected = Runner(net), outcome(Runner(net, backend="numpy"), inputs)
        try:
            for actual in (outcome(runner, inputs), outcome(runner, inputs)):
                if isinstance(expected, str) or isinstance(actual, str):
                    assert actual == expected
                    assert "Error" not in expected
                else:
                    assert_close(actual, expected)
        except AssertionError as failure:
            shapes = {name: value.shape for name, value in values.items()}
            failure.add_note(f"seed {seed}: {shapes}\n{''.join(ops)}{runner.plan()}")
            raise
        ran.update(row.backend for row in runner.plan()[-1:])
    assert ran["onednn"]
