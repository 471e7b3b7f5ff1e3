"""What each fuzzer starts from, how it changes an input, and what must hold of the result.

Each module in `FUZZERS` has `seeds()`, `mutate(data, random)` and `check(data, folder)`. A check
passes by returning or by raising NetruleError.
"""

import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from netrule.errors import NetruleError

FUZZERS = ("rules", "binary", "texts", "folders", "commands")
ROOT = Path(__file__).resolve().parents[2]


def try_input(fuzzer: ModuleType, data: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder, suppress(NetruleError):
        fuzzer.check(data, Path(folder))
