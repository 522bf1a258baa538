"""Fixtures that the end-to-end tests share."""

import ctypes
import fcntl
import os
import subprocess
import sys

import pytest
from support.machine import FAST_BF16, ROOT

# pyarrow's wheel would load the system's C++ library first, which may be too old for torch.
ctypes.CDLL(f"{sys.prefix}/lib/libstdc++.so.6")

# So that a test has the same default arithmetic on every processor. Tests of the other say so.
os.environ.setdefault(FAST_BF16, "0")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder that holds one tiny random model for each family."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    folder = shared / "tiny"
    with open(shared / "tiny.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = tmp_path_factory.mktemp("draft")
            script = ROOT / "tests" / "reference" / "tiny_models.py"
            subprocess.run([sys.executable, script, draft], check=True)
            draft.rename(folder)
    return folder


@pytest.fixture
def llama(tiny):
    return tiny / "llama"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_tensors():
    """A test's random tensors don't depend on the tests before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
