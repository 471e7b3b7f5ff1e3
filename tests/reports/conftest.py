import contextlib

import pytest

from support.audits import awkward_audit


@pytest.fixture(scope="session")
def audit(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    with contextlib.chdir(root):
        return awkward_audit(root)
