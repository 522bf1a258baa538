"""Finds real models for the benchmarks and the tests. A cached one needs no network."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub.utils import filter_repo_objects

WHOLE_MODEL = ["*.json", "*.jinja", "model*.safetensors"]


def list_files(name: str) -> list[str]:
    """Those of the repository's top folder, as they were when it was first listed."""
    saved = huggingface_hub.cached_assets_path("chorus", name) / "files.json"
    if not saved.exists():
        files = [file for file in huggingface_hub.list_repo_files(name) if "/" not in file]
        draft = saved.with_suffix(f".{os.getpid()}")  # several tests may be here at once
        draft.write_text(json.dumps(files))
        draft.replace(saved)
    return list(json.loads(saved.read_text()))


def fetch(name: str, file: str) -> Path:
    cached = huggingface_hub.try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file))


def real_model(name: str, patterns: Sequence[str] = WHOLE_MODEL) -> Path:
    """The folder of a model, which is downloaded if `name` is a Hub id."""
    if Path(name).is_dir():
        return Path(name)
    # snapshot_download lists files by commit, which not every mirror can.
    wanted = list(filter_repo_objects(list_files(name), allow_patterns=patterns))
    folders = {fetch(name, file).parent for file in wanted}
    if len(folders) > 1:  # a download has moved the cache on to a newer commit
        folders = {fetch(name, file).parent for file in wanted}
    return folders.pop()
