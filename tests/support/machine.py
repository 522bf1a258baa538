"""Where the tests find the build and the real models."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.real_models import real_model

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CHORUS_BUILD_DIR", ROOT / "build" / "release"))

FAST_BF16 = "CHORUS_TEST_FAST_BF16"
TEXT_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja"]


def cannot_run(reason):
    """Skips on a developer's machine; in CI every test must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@functools.cache
def build_setting(name):
    """From CMake's cache; None if it isn't there."""
    found = re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found and found[1]


def need_cuda_build():
    if not build_setting("CMAKE_CUDA_COMPILER") or build_setting("CHORUS_CUDA") == "OFF":
        cannot_run("this build has no CUDA toolkit, which the emulator needs too")


@functools.cache
def built(target):
    """The path of a program for tests. When scripts/test is given files, it is built only now."""
    if preset := os.environ.get("CHORUS_BUILD_PRESET"):
        subprocess.run([ROOT / "scripts/build", preset, target], check=True)
    return BUILD / "tests" / target


@functools.cache
def hub_model(name, weights=False):
    """The folder of a real model, downloaded by Python's client."""
    try:
        return real_model(name, TEXT_FILES + (["model.safetensors"] if weights else []))
    except Exception as error:
        cannot_run(f"{name} cannot be downloaded: {error}")
