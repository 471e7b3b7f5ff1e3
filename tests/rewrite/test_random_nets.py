"""Each pack that keeps results does so on random nets, without the help of verification."""

import numpy as np
import pytest

import netrule
from support.random_nets import PACKS, draw_case


def run_twice(model, feeds):
    """An input that the second run does not feed keeps what the first left in it."""
    runner = model.compile("numpy")
    state = {runner.program.names[blob] for blob in runner.program.carried}
    unchanged = {name: value for name, value in feeds[0].items() if name not in state}
    return [runner.run(feeds[0]), runner.run(unchanged | feeds[1])]


def reloaded(model):
    return netrule.load(model.to_proto(), model.init_proto())


@pytest.mark.parametrize("seed", range(120))
def test_packs_keep_results_and_reach_a_fixed_point(seed):
    model, feeds = draw_case(seed)
    expected = run_twice(model, feeds)
    for pack in PACKS if seed % 6 == 0 else PACKS[:3]:
        rewritten = model.optimize([pack], verify=False)
        assert rewritten.outputs == model.outputs, pack
        for before, after in zip(expected, run_twice(reloaded(rewritten), feeds), strict=True):
            for name, value in before.items():
                scale = 1e-5 * max(1, np.abs(value).max())
                np.testing.assert_allclose(after[name], value, 1e-4, scale, err_msg=pack)
        assert rewritten.optimize([pack], verify=False).report.applied == {}, pack


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_verification_accepts_the_built_in_rules(seed):
    model, _ = draw_case(seed)
    assert model.optimize(["default", "share_memory"]).report.verification == "values"
