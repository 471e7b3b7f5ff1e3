"""The corpus and goldens beside the checkout. They are not part of the project."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"

# Under CI their absence is a failure, never a skip.
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir() and not os.environ.get("NETRULE_REQUIRE_SHARED"),
    reason="../shared, with the corpus and the goldens, is absent",
)
