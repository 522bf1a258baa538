"""Rows end where they should, with the text that tokenizers decodes."""

import pytest
from check_output import load_tokenizer
from support.cli import generate, token_rows
from support.models import copy_model, edit_json

ROW = {"prompt": "Once upon", "sampling": {"temperature": 1, "seed": 1}}
FLAGS = ["--return-token-ids", "--max-new-tokens", 40]


@pytest.fixture
def free_run(llama):
    """The tokens of ROW when nothing stops it."""
    return generate(llama, [ROW], *FLAGS, "--ignore-eos").meta("generated_token_ids")[0]


def decode(model, ids, skip=True):
    return load_tokenizer(model).backend_tokenizer.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize("source", ["config", "generation_config", "tokenizer_config"])
def test_an_end_id_from_any_file_ends_the_row(llama, free_run, source):
    model, end = copy_model(llama), free_run[5]
    edit_json(model / "config.json", eos_token_id=free_run[20])
    edit_json(model / "generation_config.json", eos_token_id=[free_run[30], free_run[25]])
    setting = {
        "config": {"eos_token_id": end},
        "generation_config": {"eos_token_id": [free_run[30], end]},
        "tokenizer_config": {"eos_token": load_tokenizer(llama).convert_ids_to_tokens(end)},
    }[source]
    edit_json(model / f"{source}.json", **setting)
    job = generate(model, [ROW], *FLAGS)
    assert job.meta("generated_token_ids") == [free_run[:6]]
    assert job.meta("finish_reason") == ["eos"]
    assert job.responses == [decode(llama, free_run[:5])]
    for flag in (["--ignore-eos"], ["--termination-id", -1]):
        assert generate(model, [ROW], *FLAGS, *flag).meta("generated_token_ids") == [free_run]


def test_an_end_token_at_the_length_limit_is_still_eos(llama, free_run):
    job = generate(llama, [ROW], "--max-new-tokens", 4, "--termination-id", 1, free_run[3])
    assert (job.meta("finish_reason"), job.meta("generated_tokens")) == (["eos"], [4])


def test_stop_words_cut_the_text_wherever_they_lie(llama, free_run):
    text = decode(llama, free_run)
    words = [text[at : at + size] for at in range(len(text) - 6) for size in (1, 3, 6)]
    words = [word for word in words if "\ufffd" not in word]
    rows = [ROW | {"sampling": ROW["sampling"] | {"stop_words": ["☃☃", w]}} for w in words]
    job = generate(llama, rows, *FLAGS, "--ignore-eos")
    assert job.meta("stop") == words
    assert set(job.meta("finish_reason")) == {"stop"}
    assert job.responses == [text[: text.index(word)] for word in words]
    for word, ids in zip(words, job.meta("generated_token_ids"), strict=True):
        assert word in decode(llama, ids) and word not in decode(llama, ids[:-1])
    kept = generate(llama, rows, *FLAGS, "--ignore-eos", "--keep-stop-words").responses
    assert kept == [text[: text.index(word)] + word for word in words]


def test_a_stop_word_never_matches_the_prompt(llama):
    job = generate(llama, [ROW], "--stop-words", "Once upon", "--ignore-eos")
    assert job.meta("finish_reason") == ["length"]


def test_a_limit_inside_a_character_gives_valid_text(llama):
    flags = ["--return-token-ids", "--ignore-eos", "--temperature", 50, "--max-new-tokens", 6]
    job = generate(llama, token_rows([3] * 300), *flags)
    assert job.responses == [decode(llama, ids) for ids in job.meta("generated_token_ids")]
    assert any(response.endswith("\ufffd") for response in job.responses)


def test_special_tokens_and_trimming(llama):
    flags = ["--return-token-ids", "--ignore-eos", "--temperature", 50]
    job = generate(llama, token_rows([3] * 100), *flags, "--keep-special-tokens", "--trim")
    texts = [decode(llama, ids, skip=False) for ids in job.meta("generated_token_ids")]
    assert job.responses == [text.strip() for text in texts] != texts
    assert any("<|im_start|>" in response for response in job.responses)


def test_a_row_that_times_out_keeps_what_it_has(llama, free_run):
    hurried = ROW | {"sampling": ROW["sampling"] | {"request_timeout": 1e-9}}
    job = generate(llama, [hurried, ROW], *FLAGS, "--ignore-eos", "--return-timings")
    assert job.meta("finish_reason") == ["time", "length"]
    assert job.meta("generated_token_ids") == [free_run[:1], free_run]
    assert all(isinstance(seconds, float) and seconds > 0 for seconds in job.meta("seconds"))


def test_a_row_may_generate_nothing(llama):
    rows = token_rows([1, 9])
    scored = generate(llama, rows, "--max-new-tokens", 0, "--return-log-probs")
    longer = generate(llama, rows, "--max-new-tokens", 3, "--return-log-probs")
    assert scored.meta("generated_tokens") == [0, 0]
    assert scored.meta("prompt_logprobs") == longer.meta("prompt_logprobs")
    assert scored.meta("prompt_logprobs")[0] == [None]


def test_a_rows_own_end_token_outranks_ignore_eos(llama, free_run):
    row = ROW | {"sampling": ROW["sampling"] | {"termination_id": free_run[3]}}
    assert generate(llama, [row], "--ignore-eos").meta("generated_tokens") == [4]
