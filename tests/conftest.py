"""Fixtures that the end-to-end tests share."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib

import pytest
from support.families import ALL_MODELS
from support.machine import FAST_BF16, ROOT

# pyarrow's wheel would load the system's C++ library first, which may be too old for torch.
ctypes.CDLL(f"{sys.prefix}/lib/libstdc++.so.6")

# So that a test has the same default arithmetic on every processor. Tests of the other say so.
os.environ.setdefault(FAST_BF16, "0")
# So that a job on a GPU runs no trials, whose outcome would depend on timing.
os.environ.setdefault("CHORUS_TEST_KERNELS", "first")


def pytest_addoption(parser):
    parser.addoption("--groups", help="quick and slow groups, with commas; by default all")


def pytest_collection_modifyitems(config, items):
    known = tomllib.loads((ROOT / "tests/slow_groups.toml").read_text())
    chosen = config.getoption("--groups")
    kept, left_out = [], []
    for item in items:
        slow = item.get_closest_marker("slow")
        assert not slow or slow.args[0] in known, f"{item.nodeid} names no slow group"
        group = slow.args[0] if slow else "quick"
        (kept if chosen is None or group in chosen.split(",") else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture(scope="session")
def tiny():
    """The folder that holds one tiny random model for each family. Tests must not change it."""
    script = ROOT / "tests/reference/tiny_models.py"
    recipe = script.read_bytes() + (ROOT / "tests/environment.yml").read_bytes()
    recipe += " ".join(ALL_MODELS).encode()
    folder = ROOT / "build/tiny-models" / hashlib.sha256(recipe).hexdigest()[:12]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = tempfile.mkdtemp(dir=folder.parent)
            subprocess.run([sys.executable, script, draft, *ALL_MODELS], check=True)
            os.rename(draft, folder)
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
