"""Jobs whose model or tokenizer is on a fake Hub."""

import io
import json
import os
import time
from pathlib import Path

import pytest
import sentencepiece
from support.cli import CHORUS, NO_GPU, chorus, generate, token_rows, write_rows
from support.fake_hub import REPO, FakeHub
from support.tokenizer_samples import seeded_strings

TIMEOUT_SECONDS = 6
TIMEOUT = ["--distributed-timeout-minutes", TIMEOUT_SECONDS / 60]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub()
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    yield hub
    hub.close()


def files_of(model, *names):
    return {p.name: p.read_bytes() for p in model.iterdir() if not names or p.name in names}


def test_a_repository_with_only_sentencepiece(hub, llama):
    pieces = io.BytesIO()
    texts = ["".join(c for c in text if c < "\x7f") for text in seeded_strings(0, 300)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=pieces, vocab_size=150, minloglevel=2
    )
    tokenizer = {"tokenizer.model": pieces.getvalue()}
    ids = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue()).encode("the fox")
    flags = ["--no-add-special-tokens", "--return-token-ids", "--max-new-tokens", 1]

    hub.publish(tokenizer)
    done = chorus("tokenize", write_rows(["the fox"]), "--tokenizer", REPO, flags[0])
    assert json.loads(done.stdout)["prompt_token_ids"] == ids
    hub.publish(files_of(llama, "config.json", "model.safetensors") | tokenizer)
    job = generate(REPO, ["the fox"], *flags, env={"CHORUS_HUB_CHECK_TIMEOUT": "60"})
    assert job.meta("prompt_token_ids") == [ids]


def test_a_missing_tokenizer_is_found_before_the_weights_come(hub, llama):
    files = files_of(llama, "config.json", "model.safetensors")
    job = ["generate", write_rows(["a"]), "--model", REPO]
    hub.publish(files | {"tokenizer.model": b"IQ== 0\n"})  # tiktoken's, which has that name too
    assert "tokenizer.model" in chorus(*job, code=1).stderr
    hub.publish(files)
    assert f"{REPO} has no tokenizer" in chorus(*job, code=1).stderr
    assert "owner/typo" in chorus(*job, "--tokenizer", "owner/typo", code=1).stderr
    assert hub.cdn_ranges() == []
    chorus(*job, "--tokenizer", llama)


def test_convert_needs_no_tokenizer(hub, llama):
    hub.publish(files_of(llama, "config.json", "model.safetensors"))
    chorus("convert", "--model", REPO, "--output", "out")


@pytest.mark.parametrize("slow_rank", [0, 1])
def test_ranks_wait_while_a_download_advances(hub, llama, slow_rank):
    """Each rank has a cache of its own, as on nodes that share none."""
    hub.publish(files_of(llama))

    def pace(path, body):
        if not path.startswith("/cdn/") or len(hub.cdn_ranges()) != slow_rank + 1:
            yield body
            return
        ticks = 10 * (TIMEOUT_SECONDS + 2)
        for i in range(ticks):
            yield body[i * len(body) // ticks : (i + 1) * len(body) // ticks]
            time.sleep(0.1)

    hub.pace = pace
    own_cache = ["-c", 'HF_HUB_CACHE=cache$PMIX_RANK exec "$@"', "sh", CHORUS]
    job = ["generate", write_rows(token_rows([3])), "out.jsonl", "--model", REPO, "--threads", 1]
    chorus(*own_cache, *job, *TIMEOUT, ranks=2, program="sh", env=NO_GPU)
    assert len(hub.cdn_ranges()) == 2 and Path("out.jsonl").exists()


def test_ranks_give_up_on_a_download_that_stands_still(hub, llama):
    hub.publish(files_of(llama))
    hub.fail("^/cdn/", cut_after=1000, stall=True)
    job = ["generate", write_rows(["a"]), "out.jsonl", "--model", REPO, *TIMEOUT]
    done = chorus(*job, ranks=2, code=1, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1000"})
    assert "--distributed-timeout-minutes" in done.stderr
