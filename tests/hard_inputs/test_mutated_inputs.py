"""A short, seeded run of each fuzzer."""

import importlib
from random import Random

import pytest

from fuzzing import try_input

RUNS = {"rules": 60, "binary": 150, "texts": 300, "folders": 60, "commands": 8}


@pytest.mark.parametrize("name", RUNS)
def test_changed_inputs_give_a_result_or_an_error(name):
    fuzzer, random = importlib.import_module(f"fuzzing.{name}"), Random(0)
    for _ in range(RUNS[name]):
        try_input(fuzzer, fuzzer.mutate(random.choice(fuzzer.seeds()), random))
