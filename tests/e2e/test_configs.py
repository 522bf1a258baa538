"""The examples in configs/, and config files under mpirun."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.cli import CHORUS, LOCAL_MPI, chorus, command, generate
from support.large_configs import config_only
from support.machine import ROOT, hub_model
from support.models import SMOLLM

CONFIGS = ROOT / "configs"
FEW = ["--max-new-tokens", 4]


def test_every_example_has_a_test():
    source = Path(__file__).read_text()
    assert all(f'"{path.name}"' in source for path in CONFIGS.iterdir())


def test_the_laptop_example_answers():
    hub_model(SMOLLM, weights=True)
    flags = ["--config", CONFIGS / "laptop.yaml", "--max-new-tokens", 12]
    flags += ["--prompt", "What is the capital of France?"]
    assert "Paris" in chorus("generate", *flags, env={"HF_HUB_OFFLINE": "1"}).stdout


def test_synthetic_data_has_the_recipes_defaults(llama):
    config = ["--config", CONFIGS / "synthetic-data.yaml"]
    flags = ["--chat", "--temperature", 0.7, "--top-p", 0.8, "--top-k", 20, "--trim"]
    short = ["--max-seq-length", 40]
    from_file = generate(llama, ["one", "two"], *config, *short)
    typed = generate(llama, ["one", "two"], *flags, "--max-new-tokens", 4096, *short)
    assert from_file.data == typed.data
    assert from_file.record["settings"] == typed.record["settings"]


@pytest.mark.parametrize(
    ("example", "published", "gpus", "family"),
    [
        ("dense-70b.yaml", "llama-70b", 8, "llama"),
        ("moe-multi-node.yaml", "qwen3-235b", 16, "qwen3_moe"),
    ],
)
def test_the_large_examples_fit_their_hardware_and_run(tiny, example, published, gpus, family):
    config = ["--config", CONFIGS / example]
    hardware = ["--gpus", gpus, "--gpu", "h100", "--json"]
    done = chorus("plan", *config, "--model", config_only(published), *hardware)
    best = json.loads(done.stdout)["layouts"][0]
    assert best["concurrent_rows"] >= 256

    one_rank = ["--device", "cpu", "--tp", 1, "--pp", 1, "--ep", 1]
    job = generate(tiny / family, ["one"], *config, *one_rank, *FEW)
    assert job.responses == generate(tiny / family, ["one"], *FEW).responses


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "rank 1: --config: cannot open"), ("seed: 2", "rank 1: --config gives other")],
)
def test_ranks_that_see_different_files_stop_at_once(llama, text, message):
    Path("c.yaml").write_text("seed: 1")
    Path("other").mkdir()
    if text:
        Path("other/c.yaml").write_text(text)
    job = ["generate", "--model", str(llama), "--config", "c.yaml"]
    words = [
        *command(*job, ranks=1),
        ":",
        "-n",
        "1",
        "--wdir",
        Path("other").resolve(),
        CHORUS,
        *job,
    ]
    done = subprocess.run(
        words, input="", capture_output=True, text=True, timeout=120, env=os.environ | LOCAL_MPI
    )
    assert done.returncode == 2 and done.stderr.count(message) == 1, done.stderr
