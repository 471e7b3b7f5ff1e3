"""Glow's importer cases either run or are refused with one of our errors."""

import pytest

from netrule.errors import NetruleError
from netrule.formats.discovery import open_model
from netrule.graph.to_program import to_program
from netrule.ops.sample_inputs import sample_inputs
from netrule.runtime import Runner
from support.shared import SHARED, needs_shared


@needs_shared
@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_no_case_crashes(backend):
    ran = set()
    for path in (SHARED / "corpus" / "glow-importer-cases").iterdir():
        try:
            program = to_program(open_model(path).graph())
            Runner(program, backend=backend).run(sample_inputs(program, 0))
            ran.add(path.stem)
        except NetruleError as refusal:
            assert not any(f"{kind}Error" in str(refusal) for kind in ("Value", "Type", "Index"))
    assert {"fc_predict_net", "maxpool_predict_net", "lengths_sum", "gather_ranges"} <= ran
