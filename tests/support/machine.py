"""Where the tests find the build and the real models."""

import functools
import os
from pathlib import Path

import huggingface_hub
import pytest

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
def hub_model(name, weights=False):
    """The folder of a real model, downloaded by Python's client."""
    patterns = TEXT_FILES + (["model.safetensors"] if weights else [])
    try:
        # snapshot_download lists files by commit, which not every mirror can.
        files = huggingface_hub.list_repo_files(name)
        for file in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=patterns):
            huggingface_hub.hf_hub_download(name, file)
        return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent
    except Exception as error:
        cannot_run(f"{name} cannot be downloaded: {error}")
