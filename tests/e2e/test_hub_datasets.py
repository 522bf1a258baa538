"""Datasets in folders and on a fake Hub."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import chat, chorus
from support.fake_hub import FakeHub

DATASET, TOKEN = "user/dataset", "hf_notARealToken"
CARD = """---
configs:
- config_name: first
  default: true
  data_files:
  - split: train
    path: [b/x.jsonl, "a/**/*.jsonl"]
  - split: odd
    path: c.jsonl
- config_name: second
  data_dir: a
- config_name: third
  data_files: "*.jsonl"
---
"""


def shard(*prompts):
    file = io.BytesIO()
    pq.write_table(pa.table({"talk": [chat(p)["messages"] for p in prompts]}), file)
    return file.getvalue()


FILES = {
    "README.md": b"# No front matter",
    "data/train-00000-of-00002.parquet": shard("a", "b"),
    "data/train-00001-of-00002.parquet": shard("c"),
    "data/test-00000-of-00001.parquet": shard("t"),
    "dataset.py": b"raise SystemExit",
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub(dataset=DATASET)
    hub.publish(FILES)
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("CHORUS_HUB_CHECK_TIMEOUT", "60")
    yield hub
    hub.close()


def read(llama, source=DATASET, *flags, **options):
    done = chorus(
        "tokenize", source, "--model", llama, "--messages-column", "talk", *flags, **options
    )
    rows = map(json.loads, done.stdout.splitlines())
    return "".join(row["talk"][0]["content"] for row in rows) or done.stderr


def downloads(hub):
    return [seen.path.rsplit("/")[-1] for seen in hub.seen if seen.server == "cdn"]


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/snap-1.avro", "data/.hoodie/a"])
def test_a_table_with_a_log_is_refused_before_its_data_comes(hub, llama, log):
    hub.publish(FILES | {log: b"{}"})
    assert "rows depend on its" in read(llama, code=2)
    assert not [name for name in downloads(hub) if name.endswith(".parquet")]


@pytest.mark.parametrize(
    ("names", "choices"),
    [
        (["b.jsonl", "a/c.jsonl", ".hidden/d.jsonl", "__x/e.jsonl"], [{}]),
        (["my_train1.jsonl", "dev.jsonl", "latest.jsonl"], [{}, {"split": "validation"}]),
        (["train/test.jsonl", "x/eval-2/a.jsonl"], [{}, {"split": "test"}]),
        (["data/a_b-00000-of-00001-f0.jsonl", "data/train.jsonl"], [{"split": "a_b"}]),
        (
            ["README.md", "b/x.jsonl", "a/train.jsonl", "a/z/test.jsonl", "c.jsonl"],
            [{}, {"split": "odd"}, {"subset": "second", "split": "test"}, {"subset": "third"}],
        ),
    ],
)
def test_a_folder_has_the_splits_that_datasets_finds(llama, names, choices):
    for name in names:
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CARD if name == "README.md" else json.dumps({"text": name}))
    for choice in choices:
        flags = [f"--{key}={value}" for key, value in choice.items()]
        lines = chorus("tokenize", "set", "--model", llama, *flags).stdout.splitlines()
        split = choice.get("split", "train")
        wanted = datasets.load_dataset("set", choice.get("subset"), split=split, cache_dir="cache")
        assert [json.loads(line)["text"] for line in lines] == list(wanted["text"])
    for flag in ("--split", "--subset"):
        done = chorus("tokenize", "set", "--model", llama, flag, "absent", code=2)
        assert f"no {flag[2:]} absent" in done.stderr


def test_the_recipes_command_line(hub, llama):
    job = ["generate", DATASET, "user/out", "--model-id", llama, "--messages-column", "talk"]
    job += ["--max-tokens", 3]
    assert "give --push-to-hub user/out" in chorus(*job, ranks=2).stderr
    out = datasets.load_dataset(str(Path("user/out").resolve()), split="train", cache_dir="cache")
    assert [talk[0]["content"] for talk in out["talk"]] == ["a", "b", "c"]
    assert f"{DATASET}@{hub.refs['main']} out " in Path("user/out/README.md").read_text()
    # The job keeps its commit when the branch moves.
    hub.publish(FILES | {"data/train-00001-of-00002.parquet": shard("new")})
    assert "nothing is left to do" in chorus(*job).stderr
    assert read(llama) == "abnew" and read(llama, f"{DATASET}@{next(iter(hub.commits))}") == "abc"


def test_only_the_files_that_are_read_are_downloaded(hub, llama):
    assert read(llama, DATASET, "--max-samples", 2) == "ab"
    assert downloads(hub) == ["train-00000-of-00002.parquet"]
    assert read(llama, DATASET, "--split", "test") == "t"
    offline = read(llama, code=2, env={"HF_HUB_OFFLINE": "1"})
    assert "train-00001-of-00002.parquet: HF_HUB_OFFLINE" in offline


def test_pages_limits_cuts_and_tokens(hub, llama):
    hub.page_size, hub.token = 2, TOKEN
    assert "no such dataset, or it is private (HTTP 401" in read(llama, code=2)
    assert "HTTP 404" in read(llama, "user/other", code=2)
    assert "no such branch" in read(llama, f"{DATASET}@v9", "--hf-token", TOKEN, code=2)
    hub.fail("cursor=2", status=429, headers={"Retry-After": 0})
    hub.fail("/cdn/", cut_after=100)
    assert read(llama, DATASET, "--hf-token", TOKEN) == "abc"
    assert hub.cdn_ranges() == [None, "bytes=100-", None]
    assert not any(seen.headers["Authorization"] for seen in hub.seen if seen.server == "cdn")
    hub.fail("", status=500, times=9)
    assert read(llama) == "abc"


def test_a_cache_without_a_listing_cannot_pass_for_all_shards(hub, llama):
    assert read(llama, DATASET, "--max-samples", 2) == "ab"
    next(Path("home").rglob("trees/*.json")).unlink()
    assert "train-00001-of-00002.parquet" in read(llama, code=2, env={"HF_HUB_OFFLINE": "1"})


def python_download(**env):
    code = f"import huggingface_hub as h; h.snapshot_download('{DATASET}', repo_type='dataset',"
    code += "allow_patterns='data/train*')"
    env = os.environ | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | env
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


@pytest.mark.parametrize("python_first", [False, True])
def test_the_cache_is_shared_with_pythons_client(hub, llama, python_first):
    if python_first:
        python_download()
    assert read(llama) == "abc"
    python_download()
    python_download(HF_HUB_OFFLINE="1")
    assert len(downloads(hub)) == 2
