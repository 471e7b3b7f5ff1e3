"""Keep the tests out of the user's cache folder."""

import os
import tempfile

import pytest


def pytest_configure(config):
    # Before collection, which compiles rules. Parallel workers inherit the folder.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        folder, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        environment.setenv("NETRULE_CACHE_DIR", folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(environment.undo)
