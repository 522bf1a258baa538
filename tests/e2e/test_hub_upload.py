"""--push-to-hub with the real hf command and a fake Hub, which `datasets` fills and judges."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import huggingface_hub
import pytest
from support.cli import CHORUS, NO_GPU, chorus, write_rows
from support.fake_hub import FakeHub
from support.jobs import Hold, running, wait_until
from support.machine import ROOT

REPO, TOKEN = "user/out", "hf_notARealToken"
FIRST_RELEASE = ROOT / "tests/fixtures/dataset_v1"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub(dataset=REPO)
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("CHORUS_HUB_CHECK_TIMEOUT", "60")
    for name in ["XET", "TELEMETRY", "UPDATE_CHECK"]:
        monkeypatch.setenv(f"HF_HUB_DISABLE_{name}", "1")
    yield hub
    hub.close()


def real_hf():
    return {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HF_TOKEN": TOKEN}


def push(llama, *flags, rows=("a", "b"), out="out", env=None, **options):
    """A job on `rows`, which the source has as each of its splits."""
    for name in ["data/train", "data/test", "main/train", "main/test"]:
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        write_rows([{"text": row} for row in rows], f"source/{name}-00000-of-00001.jsonl")
    subsets = [
        {"config_name": "default", "data_dir": "data"},
        {"config_name": "main", "data_dir": "main"},
    ]
    Path("source/README.md").write_text(f"---\nconfigs: {json.dumps(subsets)}\n---\n")
    job = ["generate", "source", f"{out}/", "--model", llama, "--max-new-tokens", 2, *flags]
    return chorus(*job, "--push-to-hub", REPO, env=real_hf() | (env or {}), **options)


def checkout(files):
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return str(folder)


def load(files, subset=None):
    """Each split's texts. `datasets` checks the card's dataset_info against the files."""
    splits = datasets.load_dataset(checkout(files), subset, cache_dir="cache")
    return {name: list(split["text"]) for name, split in splits.items()}


def card_of(files):
    return huggingface_hub.DatasetCard(files["README.md"].decode())


def by_name(entries):
    return {entry["config_name"]: entry for entry in entries}


def with_datasets(code):
    env = os.environ | {"HF_TOKEN": TOKEN}
    subprocess.run([sys.executable, "-c", f"from datasets import *\n{code}"], env=env, check=True)


def test_an_upload_does_to_a_repository_what_datasets_does(hub, llama):
    hub.publish({"README.md": b"---\nlanguage: ['no']\nversion: '1.0'\nsize: 1.0\n---\nMy words\n"})
    job = ["generate", write_rows([{"text": text} for text in "xyz"]), "like.parquet"]
    chorus(*job, "--model", llama, "--max-new-tokens", 2)
    with_datasets(f"""
rows = Dataset.from_parquet("like.parquet")
rows.push_to_hub("{REPO}", "main", split="train")
rows.push_to_hub("{REPO}", "main", split="test", num_shards=3)
labels = Features(text=Value("string"), label=ClassLabel(names=["no", "1"]))
Dataset.from_dict(dict(text=["o"], label=[1]), labels).push_to_hub("{REPO}", split="test")
""")
    before = hub.files

    push(llama, "--subset", "main", "--split", "test")
    ours = hub.files
    hub.publish(before)
    with_datasets(f'load_dataset("out", split="test").push_to_hub("{REPO}", "main", split="test")')
    theirs = hub.files

    assert set(ours) == set(theirs) and "main/test-00000-of-00001.parquet" in ours
    assert all(ours[name] == before[name] for name in set(ours) & set(before) - {"README.md"})
    expected = {"train": ["x", "y", "z"], "test": ["a", "b"]}
    assert load(ours, "main") == load(theirs, "main") == expected
    data, wanted = card_of(ours).data.to_dict(), card_of(theirs).data.to_dict()
    assert by_name(data.pop("configs")) == by_name(wanted.pop("configs"))
    infos, wanted_infos = by_name(data.pop("dataset_info")), by_name(wanted.pop("dataset_info"))
    assert data == wanted and infos["default"] == wanted_infos["default"]
    assert infos["main"]["splits"][0] == wanted_infos["main"]["splits"][0]
    assert card_of(ours).text.startswith("My words\n") and "split `test`" in card_of(ours).text

    # The default subset's only split may change its columns, and one of several may not.
    push(llama, "--split", "test", out="second")
    assert load(hub.files) == {"test": ["a", "b"]} and load(hub.files, "main") == expected
    hub.publish(before)
    assert "have the columns label, text" in push(llama, out="third", code=2).stderr
    assert not list(Path().glob("third*"))


@pytest.mark.parametrize(
    ("flags", "private"), [([], True), (["--private"], True), (["--public"], False)]
)
def test_a_new_repository_is_private_unless_public_is_asked_for(hub, llama, flags, private):
    push(llama, "--split", "test", *flags, "--hf-token", TOKEN)
    assert hub.private is private and load(hub.files) == {"test": ["a", "b"]}
    assert "synthetic" in card_of(hub.files).data.tags
    for secret in [TOKEN, str(llama.parent), os.getcwd()]:
        assert not any(secret.encode() in content for content in hub.files.values())
    if not private:
        assert "is public" in push(llama, "--private", out="other", code=2).stderr


def test_each_split_keeps_its_own_description(hub, llama):
    push(llama, "--split", "test", "--seed", 11)
    push(llama, "--seed", 22, rows="c", out="train")
    push(llama, "--split", "test", "--seed", 33, "--overwrite", rows="d")
    assert load(hub.files) == {"train": ["c"], "test": ["d"]}
    text = card_of(hub.files).text
    assert [f"--seed {seed}" in text for seed in (11, 22, 33)] == [False, True, True]


@pytest.mark.parametrize(
    ("card", "names"),
    [
        (None, ["data/train-00000-of-00001.parquet", "data/hard-00000-of-00001.parquet"]),
        ("No metadata", ["train.parquet", "dev/a.parquet"]),
        ("---\nconfigs:\n- config_name: default\n  data_dir: d\n---\n", ["d/train.parquet"]),
        (
            "---\r\nconfigs:\r\n- {config_name: default, data_files: x/*}\r\n---\r\n",
            ["x/a.parquet"],
        ),
    ],
)
def test_splits_that_the_card_does_not_name_stay(hub, llama, card, names):
    job = ["generate", write_rows([{"text": "x"}]), "like.parquet", "--max-new-tokens", 2]
    chorus(*job, "--model", llama)
    files = dict.fromkeys(names, Path("like.parquet").read_bytes())
    hub.publish(files := files | ({"README.md": card.encode()} if card else {}))
    push(llama, "--split", "test")
    assert load(hub.files) == load(files) | {"test": ["a", "b"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": b"text\na"}, "cannot load that beside Parquet"),
        (
            {"README.md": b"---\nconfigs: [{config_name: default, data_files: '**'}]\n---"},
            "overlaps",
        ),
        ({"data/test-notes/a.md": b""}, "would replace data/test-notes/a.md"),
        ({"README.md": b"---\n[\n---\n"}, "README.md"),
    ],
)
def test_an_upload_that_would_spoil_a_repository_is_refused_first(hub, llama, files, message):
    hub.publish(files)
    assert message in push(llama, "--split", "test", code=2).stderr
    assert hub.files == files and not list(Path().glob("out*"))


def test_the_old_file_of_infos_follows(hub, llama):
    info = {"splits": {"test": {"name": "test", "num_examples": 9}}}
    info["splits"]["train"] = {"name": "train", "num_examples": 1}
    push(llama, rows="x", out="train")
    hub.publish(hub.files | {"dataset_infos.json": json.dumps({"user--out": info}).encode()})
    push(llama, "--split", "test")
    assert load(hub.files) == {"train": ["x"], "test": ["a", "b"]}


def test_a_split_that_another_job_uploads_meanwhile_stays(hub, llama):
    push(llama, rows="x", out="train")
    others = hub.files
    hub.publish({".gitattributes": b""})

    def pace(path, body):
        if path == "/api/repos/create" and "README.md" not in hub.files:
            hub.publish(others)
        return [body]

    hub.pace = pace
    push(llama, "--split", "test")
    assert load(hub.files) == {"train": ["x"], "test": ["a", "b"]}


def test_a_card_that_cannot_be_read_is_not_replaced(hub, llama):
    hub.publish(files := {"README.md": b"Mine"})
    hub.fail("README.md", status=403, times=2)
    assert "refuses access" in push(llama, code=1).stderr and hub.files == files


def test_a_folder_of_the_first_release_uploads_under_its_splits_name(hub):
    shutil.copytree(FIRST_RELEASE, ".", dirs_exist_ok=True)
    old = {
        name: Path("out", name).read_bytes()
        for name in ["README.md", "data/train-00000-of-00001.parquet"]
    }
    assert b"/user/" in old["README.md"]
    job = [
        "generate",
        "source",
        "out/",
        "--split",
        "test",
        "--max-new-tokens",
        2,
        "--dtype",
        "fp32",
    ]
    job += ["--model", ROOT / "tests/fixtures/checkpoint_v1/hf", "--push-to-hub", REPO]
    hub.publish(old)
    assert "nothing is left to generate" in chorus(*job, env=real_hf()).stderr
    assert load(hub.files) == {"train": ["a", "b"], "test": ["a", "b"]}
    text = card_of(hub.files).text.removeprefix(card_of(old).text)
    assert "--model tiny\n" in text and "/user/" not in text


def fake_hf(script):
    """It notes its arguments and token."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin/hf").write_text(f'#!/bin/sh\nprintf "%s\\n" "$HF_TOKEN" "$@" >>called\n{script}\n')
    Path("bin/hf").chmod(0o755)
    return {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}


def test_an_upload_is_checked_first_and_can_be_tried_again(hub, llama):
    job = ["generate", write_rows(["a"]), "out", "--model", llama, "--push-to-hub", "user/out"]
    assert "hf command on PATH" in chorus(*job, code=2, env={"PATH": "/nowhere"}).stderr
    assert "needs a token" in chorus(*job, code=2, env=fake_hf("")).stderr
    assert "dataset folder" in chorus(*job[:2], "o.jsonl", *job[3:], code=2).stderr
    assert not list(Path().glob("o*"))

    job += ["--hf-token", TOKEN, "--private"]
    done = chorus(*job, code=1, env=fake_hf("echo refused; exit 7"))
    assert "hf exited with 7" in done.stderr
    assert TOKEN not in done.stderr and done.stdout == "" and Path("out/README.md").exists()
    assert "failed" in chorus("status", "out", code=1).stdout
    token, *words = Path("called").read_text().splitlines()
    assert token == TOKEN and TOKEN not in words and "--private" in words
    # A parent that ignores SIGCHLD passes that on.
    ignoring = ["-c", 'trap "" CHLD; exec "$@"', "bash", CHORUS, *job]
    chorus(*ignoring, code=1, env=fake_hf("exit 7") | NO_GPU, program="bash")

    with running(*job, env=fake_hf("touch started; exec sleep 100")) as slow:
        wait_until(slow, Path("started").exists)
        slow.send_signal(signal.SIGTERM)
        assert slow.wait(timeout=30) == 75
    chorus("status", "out", code=75)
    for _ in range(2):
        chorus(*job, env=fake_hf(""), ranks=2)
    assert Path("called").read_text().split().count("upload") == 4
    chorus("status", "out")


def test_ranks_wait_for_an_upload_and_the_time_limit_ends_it(hub, llama):
    job = ["generate", write_rows(["a"]), "out", "--model", llama, "--push-to-hub", REPO]
    job += ["--hf-token", TOKEN, "--threads", 1]
    hold = Hold(steps=10**9)
    env = fake_hf("touch started; exec sleep 1000") | hold.env
    with running(*job, "--time-limit", 1, env=env, ranks=2) as slow:
        wait_until(slow, Path("started").exists)
        hold.disarm()
        assert slow.wait(timeout=60) == 75 and "stopped by --time-limit" in slow.stderr.read()
    chorus(*job, "--distributed-timeout-minutes", 0.1, env=fake_hf("sleep 8"), ranks=2)
