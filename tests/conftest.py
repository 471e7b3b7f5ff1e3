"""Keep the tests independent of the user's cache folder, and of how they were started."""

import os
import signal
import tempfile

import pytest


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Before collection, which compiles rules. Parallel workers inherit the folder.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        folder, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        environment.setenv("NETRULE_CACHE_DIR", folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(environment.undo)
