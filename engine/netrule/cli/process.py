"""Choices for a quick start and end, which the program may make but the library may not."""

import atexit
import gc
import os
import sys

from netrule.system.address_space import reserve_little


def tune_process() -> None:
    # Imports make many objects and little garbage, and the system frees all at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # NumPy's idle threads would otherwise spin for a tenth of a second after import.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    reserve_little()
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    """No command uses pandas, but Arrow would import it to ask whether a list is a Series."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("netrule does not use pandas", name=name)
