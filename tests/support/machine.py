"""Where the tests find the build and the real models."""

import functools
import os
from pathlib import Path

import huggingface_hub
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CHORUS_BUILD_DIR", ROOT / "build" / "release"))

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
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:
        cannot_run(f"{name} cannot be downloaded: {error}")
