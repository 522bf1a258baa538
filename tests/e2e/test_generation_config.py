"""generation_config.json, its flags and vLLM's names give the tokens that transformers does."""

import json

import check_output
import torch
from support.cli import chat, chorus, generate, run_job, write_rows
from support.emulator import CUDA, emulated
from support.models import assert_matches_transformers, copy_model, edit_json, load_reference
from support.small_tokenizers import make_it_say

CHATS = [chat("Hi"), chat("Name a river, a river, a river."), chat("def")]
EXACT = ["--dtype", "fp32", "--return-token-ids"]
# A penalty below 1 makes a random model repeat itself.
REPEATS = {"repetition_penalty": 0.3}


def replies_of_transformers(model, job, **settings):
    reference, tokenizer = load_reference(model), check_output.load_tokenizer(model)
    return [
        reference.generate(torch.tensor([ids]), tokenizer=tokenizer, **settings)[
            0, len(ids) :
        ].tolist()
        for ids in job.meta("prompt_token_ids")
    ]


def test_every_setting_is_followed_for_chats(llama):
    plain = generate(llama, CHATS, *EXACT, "--max-new-tokens", 24)
    first = plain.meta("generated_token_ids")
    early = [ids[1] for ids in first]
    word = next(
        plain.responses[0][i : i + 2]
        for i in range(5, 30)
        if plain.responses[0][i : i + 2].isascii()
    )
    for i, settings in enumerate(
        [
            {"repetition_penalty": 1.7},
            REPEATS | {"no_repeat_ngram_size": 2},
            {"eos_token_id": [2, *early], "min_new_tokens": 9},
            {"eos_token_id": [2, *early], "min_length": 30},
            {"suppress_tokens": early, "bad_words_ids": [[first[0][0]]]},
            {"begin_suppress_tokens": [ids[0] for ids in first], "num_beams": 1},
            {"stop_strings": [word]},
            {"max_new_tokens": ..., "max_length": 45},
        ]
    ):
        model = copy_model(llama, f"model{i}")
        edit_json(model / "generation_config.json", **{"max_new_tokens": 24} | settings)
        job = generate(model, [*CHATS, "Hi"], *EXACT)
        *replies, unchanged = job.meta("generated_token_ids")
        assert replies == replies_of_transformers(model, job)[:-1] != first, settings
        if "eos_token_id" not in settings:
            assert [unchanged] == generate(llama, ["Hi"], *EXACT).meta("generated_token_ids")


def test_a_setting_that_is_added_makes_another_job(llama):
    model = copy_model(llama)
    job = ["generate", write_rows(CHATS), "out.jsonl", "--model", model, "--max-new-tokens", 2]
    chorus(*job)
    edit_json(model / "generation_config.json", **REPEATS)
    assert "--repetition-penalty was not set and is now 0.3" in chorus(*job, code=2).stderr


def test_an_older_model_has_them_in_its_config(llama):
    model = copy_model(llama)
    (model / "generation_config.json").unlink()
    edit_json(model / "config.json", **REPEATS, no_repeat_ngram_size=2, max_new_tokens=12)
    job = generate(model, CHATS, *EXACT)
    assert job.meta("generated_token_ids") == replies_of_transformers(model, job)


def test_a_prompt_beyond_max_length_is_skipped(llama):
    model = copy_model(llama)
    edit_json(model / "generation_config.json", max_length=30)
    job = generate(model, [chat("Hi"), chat("Hi " * 30)])
    assert job.meta("finish_reason")[1] == "skipped" and "max_length is 30" in job.meta("error")[1]


def test_scoring_follows_none_of_them(llama):
    model = copy_model(llama)
    edit_json(model / "generation_config.json", suppress_tokens=[5], min_length=50, num_beams=2)
    for name in ("score", "lookahead"):
        assert run_job(name, model, CHATS).data == run_job(name, llama, CHATS).data


def test_only_vllms_minimum_holds_stop_words_back(tiny):
    model = make_it_say(copy_model(tiny / "mistral"), list("QabcQ"))
    rows = [
        {"prompt": "Q", "sampling": {"stop": "b", key: 5}}
        for key in ("min_tokens", "min_new_tokens")
    ]
    assert generate(model, rows).responses == ["abcQa", "a"]


def test_a_setting_that_cannot_be_followed_is_refused_by_name(llama):
    model = copy_model(llama)
    job = ["generate", write_rows([chat("Hi")]), "--model", model, "--max-new-tokens", 1]
    for key, value in [("num_beams", 4), ("bad_words_ids", [[5, 6]]), ("temperature", "hot")]:
        (model / "generation_config.json").write_text(json.dumps({key: value}))
        assert f"generation_config.json: {key}" in chorus(*job, code=2).stderr
    chorus(*job, "--no-generation-config")
    generate(model, ["A plain prompt follows none of them"])


def banning_rows(llama):
    rows = [{"prompt": "one two, one two"}, {"prompt": "def"}, {"prompt": "x" * 40}]
    free = generate(llama, rows, *EXACT, "--repetition-penalty", 0.3).meta("generated_token_ids")
    settings = [
        {"no_repeat_ngram_size": 3},
        {"suppress_tokens": free[1][:4], "no_repeat_ngram_size": 1},
        {"min_new_tokens": 7, "termination_id": free[2][0], "no_repeat_ngram_size": 5},
    ]
    return [row | {"sampling": REPEATS | s} for row, s in zip(rows, settings, strict=True)]


def assert_bans_match(llama, job):
    for i, row in enumerate(job.rows):
        settings = dict(row["sampling"], max_new_tokens=20)
        settings["eos_token_id"] = settings.pop("termination_id", 2)
        expected = replies_of_transformers(llama, job, **settings)[i]
        assert row["response_meta"]["generated_token_ids"] == expected


def test_bans_on_any_layout_with_drafts_and_preemption(llama):
    rows, flags = banning_rows(llama), [*EXACT, "--max-new-tokens", 20]
    job = generate(llama, rows, *flags)
    assert_bans_match(llama, job)
    assert job.record["drafted_tokens"] > 0
    tight = ["--kv-cache-buffer-size-gb", 70 * 5120 / 2**30, "--block-size-tokens", 4]
    preempted = generate(llama, rows, *flags, *tight, "--max-batch-tokens", 7)
    assert preempted.data == job.data and preempted.record["preemptions"] > 0
    assert generate(llama, rows, *flags, "--max-batch-size", 1, "--no-speculate").data == job.data
    assert generate(llama, rows, *flags, "--tp", 2, "--pp", 2, ranks=4).data == job.data


def test_bans_on_the_emulated_gpu(llama):
    flags = [*EXACT, "--max-new-tokens", 20, *CUDA]
    assert_bans_match(llama, generate(llama, banning_rows(llama), *flags, **emulated()))


def test_the_flags_are_the_same_settings(llama):
    flags = [
        "--min-new-tokens",
        5,
        "--no-repeat-ngram-size",
        2,
        "--suppress-tokens",
        *range(3, 500),
    ]
    job = generate(llama, ["Hi"], *EXACT, *flags)
    settings = {"min_new_tokens": 5, "no_repeat_ngram_size": 2, "max_new_tokens": 30}
    expected = replies_of_transformers(llama, job, suppress_tokens=list(range(3, 500)), **settings)
    assert job.meta("generated_token_ids") == expected


def test_vllms_names(llama):
    (ids,) = generate(llama, ["Hi"], *EXACT).meta("generated_token_ids")
    text = check_output.load_tokenizer(llama).decode(ids)
    word = next(text[i : i + 2] for i in range(4, len(text)) if text[i : i + 2].isascii())
    settings = [
        {"top_k": -1, "temperature": 1, "seed": 1},
        {"top_k": 0, "temperature": 1, "seed": 1},
        {"stop": word, "include_stop_str_in_output": True},
        {"stop_token_ids": [ids[3]], "ignore_eos": True},
        {"logprobs": 2},
    ]
    job = generate(llama, [{"prompt": "Hi", "sampling": s} for s in settings], *EXACT)
    assert job.responses[0] == job.responses[1]
    assert job.responses[2] == text[: text.index(word) + 2]
    assert job.meta("generated_token_ids")[3] == ids[: ids.index(ids[3]) + 1]
    assert {len(top) for top in job.meta("top_logprobs")[4]} == {2}
    write_rows(job.rows[4:], "last.jsonl")
    assert_matches_transformers(llama, "last.jsonl", "--greedy")
