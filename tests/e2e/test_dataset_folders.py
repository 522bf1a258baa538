"""A dataset folder's names and card, and what --overwrite may delete."""

import json
import os
import re
import shutil
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

import datasets
import huggingface_hub
import markdown_it
import pytest
from support.cli import chorus, command, read_rows, write_rows
from support.machine import ROOT, cannot_run

FIRST_RELEASE = ROOT / "tests/fixtures/dataset_v1"
ESCAPES = "\x1b]0;pwn\x07\x1b[2J\x9b"
SHARD = "data/train-00000-of-00001.parquet"


def run(llama, out, *flags, source="in.jsonl", command="generate", **options):
    write_rows([{"text": "a b"}, {"text": "c d"}])
    flags += ("--max-new-tokens", 2) * (command == "generate")
    return chorus(command, source, out, "--model", llama, *flags, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def load(folder, subset=None):
    splits = datasets.load_dataset(
        str(Path(folder).resolve()), subset, cache_dir=tempfile.mkdtemp(dir=".")
    )
    return {name: list(split["text"]) for name, split in splits.items()}


@pytest.mark.parametrize("command", ["generate", "score", "tokenize"])
def test_the_split_and_the_subset_keep_their_names(llama, command):
    Path("source/1.0").mkdir(parents=True)
    write_rows([{"text": "a b"}], "source/1.0/test.jsonl")
    flags = ["--subset", "1.0", "--split", "test"] + ["--html", "page.html"] * (command == "score")
    done = run(llama, "out/", *flags, source="source", command=command)
    assert "error:" not in done.stderr and load("out", "1.0") == {"test": ["a b"]}
    assert Path("out/1.0/test-00000-of-00001.parquet").exists()
    if command != "tokenize":
        assert (
            "nothing is left" in run(llama, "out/", *flags, source="source", command=command).stderr
        )
        chorus("status", "out", "--export", "copy/")
        assert load("copy", "1.0") == {"test": ["a b"]}
    run(llama, "out/", "--overwrite", command=command)
    assert sorted(os.listdir("out")) == ["README.md", "data"] and list(load("out")) == ["train"]


def test_names_that_datasets_refuses_are_found_first(llama):
    for flags in [("--split", "a-b"), ("--subset", "../up"), ("--subset", "a/b")]:
        assert "cannot have the" in run(llama, "out/", *flags, source=".", code=2).stderr


def test_the_card_has_base_names(llama):
    secret = Path("it's secret").resolve()
    model = shutil.copytree(llama, secret / "model")
    (secret / "t.jinja").write_text("{{ text }}")
    (secret / "c.jinja").write_text("{{ messages[0].content }}")
    (secret / "job.yaml").write_text(json.dumps({"chat_template": str(secret / "c.jinja")}))
    flags = ["--hf_model_path", f"{model}/", f"--tokenizer={model}/tokenizer.json"]
    flags += ["--prompt-template", "it's secret/t.jinja", "--config", secret / "job.yaml"]
    source = write_rows([{"text": "a"}], secret / "rows.jsonl")
    run(model, secret / "out", *flags, "--stop-words", "/tmp", source=source)
    card = (secret / "out/README.md").read_text()
    assert "secret" not in card and os.getcwd() not in card
    for words in ["generate rows.jsonl out ", "--tokenizer tokenizer.json", "=/tmp", "t.jinja"]:
        assert words in card


def test_a_users_text_stays_text_in_the_card(llama):
    hostile = f"{ESCAPES}`\n```\n<script>x</script> ![i](http://a) 'q' \\\n# Heading"
    Path("t.jinja").write_text("{{ text }}" + hostile)
    run(
        llama,
        "out/",
        "--system",
        hostile,
        "--output-column",
        hostile,
        "--prompt-template",
        "t.jinja",
    )
    card = huggingface_hub.DatasetCard.load("out/README.md")
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", card.content)
    markdown = markdown_it.MarkdownIt("commonmark")
    tags = set(re.findall(r"<(\w+)", markdown.render(card.text)))
    assert tags <= {"h1", "h2", "p", "ul", "li", "strong", "code", "pre"}
    assert markdown.render(card.text).count("<h1") == 1

    blocks = {t.info: t.content for t in markdown.parse(card.text) if t.type == "fence"}
    assert json.loads(blocks["json"])["system"] == hostile
    words = subprocess.check_output(["bash", "-c", "printf '%s\\0' " + blocks["sh"]])
    assert words.decode().split("\0").count(hostile) == 2


@pytest.mark.parametrize("card", [None, "bare", "ours"])
@pytest.mark.parametrize("stale_record", [False, True])
def test_a_users_dataset_of_the_same_shape_is_spared(llama, card, stale_record):
    run(llama, "out/")
    datasets.Dataset.from_dict({"text": ["mine"]}).to_parquet(f"out/{SHARD}")
    if card is None:
        os.remove("out/README.md")
    elif card == "bare":
        shutil.copy(FIRST_RELEASE / "tokens/README.md", "out")
    if not stale_record:
        os.remove("out.run.json")
    before = contents("out")
    assert "chorus didn't write" in run(llama, "out/", "--overwrite", code=2).stderr
    assert contents("out") == before


@pytest.mark.parametrize(
    "added", ["LICENSE", "data/test-00000-of-00001.parquet", "x/y/z", ".git/HEAD", ".cache/mine"]
)
def test_files_that_a_user_added_are_spared(llama, added):
    run(llama, "out/")
    Path("out", added).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(f"out/{SHARD}", f"out/{added}")
    before = contents("out")
    assert "chorus didn't write" in run(llama, "out/", "--overwrite", code=2).stderr
    assert contents("out") == before


def test_a_users_folder_with_the_drafts_name_is_spared(llama):
    Path("out.draft").mkdir()
    Path("out.draft/notes.txt").write_text("mine")
    assert "out.draft" in run(llama, "out/", code=2).stderr
    assert "out.draft" in run(llama, "out/", "--overwrite", code=1).stderr
    Path("out.draft/notes.txt").rename("notes.txt")
    run(llama, "out/")


def test_our_folder_is_known_after_a_move_or_an_edit_and_keeps_its_mode(llama):
    os.mkdir("out", 0o700)
    run(llama, "out/")
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o700
    os.rename("out", "moved")
    os.chmod("moved", 0o2750)
    run(llama, "moved/", "--overwrite")
    Path("moved/README.md").write_text("edited")
    run(llama, "moved/", "--overwrite")
    assert stat.S_IMODE(os.stat("moved").st_mode) == 0o2750


@pytest.mark.parametrize("output", ["out/", "out.jsonl", "saved"])
def test_nobody_gains_access_when_the_group_cannot_be_kept(llama, output):
    if os.geteuid() != 0:
        cannot_run("only root can give a file to a group that it is not in")
    write_rows(["Hi"])
    job = ["tokenize", "in.jsonl", output]
    if output == "saved":
        job = ["convert", "--to", "megatron", "--output", output]
    job += ["--model", llama, "--overwrite"]
    chorus(*job)
    as_a_user = ["setpriv", "--bounding-set=-chown", "--inh-caps=-chown", *command(*job)]
    for before, after in [(0o750, 0o700), (0o705, 0o700), (0o775, 0o755)]:
        os.chown(output, -1, 54321)
        os.chmod(output, before)
        subprocess.run(as_a_user, check=True)
        assert stat.S_IMODE(os.stat(output).st_mode) == after


@pytest.mark.parametrize("output", ["out/", "out.jsonl", "out.parquet", "saved"])
def test_an_acl_stays(llama, output):
    job = ["generate", write_rows(["Hi"]), output, "--max-new-tokens", 1]
    if output == "saved":
        job = ["convert", "--to", "megatron", "--output", output]
    job += ["--model", llama, "--overwrite"]
    chorus(*job)
    # As Linux stores it: the owner, user 1234, the group (nothing), the mask and the others.
    anyone = 2**32 - 1
    entries = [(1, 7, anyone), (2, 5, 1234), (4, 0, anyone), (16, 5, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(output, "system.posix_acl_access", acl)
    except OSError as error:
        pytest.skip(f"this file system has no ACLs: {error}")
    chorus(*job)
    assert os.getxattr(output, "system.posix_acl_access") == acl


def test_the_modes_inside_a_folder_stay_and_may_be_read_only(llama):
    job = ["generate", write_rows(["Hi"]), "out/", "--model", llama, "--overwrite"]
    chorus(*job)
    shard = "out/data/train-00000-of-00001.parquet"
    modes = {"out": 0o555, "out/data": 0o500, shard: 0o400, "out/README.md": 0o440}
    for path, mode in modes.items():
        os.chmod(path, mode)
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    subprocess.run([*as_a_user * (os.geteuid() == 0), *command(*job)], check=True)
    assert {path: stat.S_IMODE(os.stat(path).st_mode) for path in modes} == modes
    assert sorted(map(str, Path().glob("out*"))) == ["out", "out.run.json"]


def test_a_users_file_with_the_old_folders_name_is_spared(llama):
    job = ["generate", write_rows(["Hi"]), "--model", llama]
    for name in ("out.draft.old", "out.parquet.draft.old"):
        Path(name).write_text("mine")
    assert "out.draft.old is in the way" in chorus(*job[:2], "out/", *job[2:], code=2).stderr
    chorus(*job[:2], "out.parquet", *job[2:])
    assert [path.read_text() for path in Path().glob("*.old")] == ["mine"] * 2


@pytest.mark.parametrize(("name", "record"), [("out", True), ("out", False), ("tokens", False)])
def test_folders_of_the_first_release_are_ours(llama, name, record):
    shutil.copytree(FIRST_RELEASE, ".", dirs_exist_ok=True)
    if record:
        chorus("status", "out", "--export", "rows.jsonl")
        assert [row["text"] for row in read_rows("rows.jsonl")] == load("out")["train"]
    else:
        os.remove("out.run.json")
    run(llama, name, "--overwrite")
    assert load(name) == {"train": ["a b", "c d"]}
