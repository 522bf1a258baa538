"""Fixtures that the end-to-end tests share."""

import subprocess
import sys

import pytest
from support.machine import ROOT
from support.models import DENSE_MODELS


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder that holds one tiny random model for each family."""
    folder = tmp_path_factory.mktemp("tiny")
    script = ROOT / "tests" / "reference" / "tiny_models.py"
    subprocess.run([sys.executable, script, folder, *DENSE_MODELS], check=True)
    return folder


@pytest.fixture
def llama(tiny):
    return tiny / "llama"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
