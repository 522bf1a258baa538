"""score takes token ids and messages, and gives a rollout the figures that it was sampled with."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from support.cli import DETAILS, chat, chorus, generate, read_rows, run_job, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.jobs import export, stop_after_steps
from support.models import copy_model, edit_json
from support.scoring import Reference

EXACT = [*DETAILS, "--dtype", "fp32"]
IMPOSSIBLE = -3.4028235e38
PROMPTS = [
    {"prompt": "It was late, and "},
    chat("Name a river."),
    {"prompt_token_ids": [5, 6, 7], "sampling": {"max_new_tokens": 1}},
    *token_rows([40]),
]
FILTERS = ["--temperature", 0.7, "--top-k", 60, "--top-p", 0.9, "--min-p", 0.02]
PENALTIES = ["--repetition-penalty", 0.5, "--presence-penalty", 0.4, "--frequency-penalty", -0.2]
PROCESSED = ["--logprobs-mode", "processed"]
OWN = ["--continuation-column", "response_meta"]


def score(model, rows, *flags, **options):
    return run_job("score", model, rows, *flags, **options)


def logprobs_of(job):
    return [one["logprobs"] for one in job.responses]


def reference_logprobs(reference, context, ids):
    return reference.table(context + ids[:-1])[len(context) - 1 :][range(len(ids)), ids].tolist()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama", ["--temperature", 1]),
        ("llama", [*FILTERS, "--logprobs-mode", "temperature"]),
        ("llama", PROCESSED),
        ("deepseek_v3", [*FILTERS, *PROCESSED]),
        ("qwen3_5", [*FILTERS, *PENALTIES, "--no-repeat-ngram-size", 2, *PROCESSED]),
    ],
)
def test_a_rollout_gets_the_figures_that_it_was_sampled_with(tiny, name, flags):
    sampled = generate(tiny / name, PROMPTS, *DETAILS, *flags, "--max-new-tokens", 40)
    scored = score(tiny / name, sampled.rows, *OWN, *DETAILS, *flags, "--max-batch-tokens", 13)
    assert logprobs_of(scored) == sampled.meta("logprobs")
    assert [one["token_ids"] for one in scored.responses] == sampled.meta("generated_token_ids")


def test_the_same_on_another_layout_and_in_every_form(llama):
    flags = [*DETAILS, *FILTERS, *PROCESSED]
    sampled = generate(llama, PROMPTS, *flags)
    ids, want = sampled.meta("generated_token_ids"), sampled.meta("logprobs")
    rows = [row | {"continuation_token_ids": one} for row, one in zip(PROMPTS, ids, strict=True)]
    assert logprobs_of(score(llama, rows, *flags, "--tp", 2, "--pp", 2, ranks=4)) == want
    rows = [row | {"ids": one} for row, one in zip(PROMPTS, ids, strict=True)]
    assert logprobs_of(score(llama, rows, *flags, "--continuation-column", "ids")) == want
    key = "response_meta.generated_token_ids"
    assert logprobs_of(score(llama, sampled.rows, *flags, "--continuation-column", key)) == want


@pytest.mark.parametrize("file", ["rollouts.parquet", "rollouts.csv"])
def test_a_table_of_rollouts_needs_none_of_its_prompt_flags(llama, file):
    rows, flags = write_rows([{"prompt": "Name a river."}]), ["--model", llama, *DETAILS]
    chorus("generate", rows, file, *flags, "--system", "Be brief.", "--max-new-tokens", 9)
    chorus("score", file, "out.jsonl", *flags, *OWN)
    [row] = read_rows("out.jsonl")
    meta = json.loads(row["response_meta"]) if file.endswith("csv") else row["response_meta"]
    assert row["score"]["logprobs"] == meta["logprobs"]


def test_chats_follow_the_generation_config_as_in_generate(llama):
    model = copy_model(llama)
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 9, "repetition_penalty": 1.3}
    edit_json(model / "generation_config.json", **settings)
    for flags in [PROCESSED, [*PROCESSED, "--temperature", 1, "--no-generation-config"]]:
        sampled = generate(model, PROMPTS, *DETAILS, *flags, "--max-new-tokens", 9)
        assert logprobs_of(score(model, sampled.rows, *OWN, *flags)) == sampled.meta("logprobs")


def test_a_chat_that_generate_cut_short_is_still_a_chat(llama):
    model = copy_model(llama)
    edit_json(model / "generation_config.json", do_sample=True, temperature=0.6, top_k=9)
    flags = ["--messages-until-role", "user", "--max-new-tokens", 9]
    sampled = generate(model, [chat("Hello", "Yes?")], *DETAILS, *PROCESSED, *flags)
    assert logprobs_of(score(model, sampled.rows, *OWN, *PROCESSED)) == sampled.meta("logprobs")


def test_the_same_past_the_usual_length_of_dynamic_rope(llama):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    overrides = json.dumps({"max_position_embeddings": 32, "rope_parameters": rope})
    flags = [*DETAILS, "--config-overrides", overrides]
    sampled = generate(llama, token_rows([20, 40]), *flags, "--ignore-eos")
    assert logprobs_of(score(llama, sampled.rows, *OWN, *flags)) == sampled.meta("logprobs")


def test_the_same_on_an_emulated_gpu(llama):
    flags = [*CUDA, "--deterministic", *DETAILS, *FILTERS, *PENALTIES, *PROCESSED]
    sampled = generate(llama, PROMPTS[:3], *flags, "--max-new-tokens", 5, **emulated())
    scored = score(llama, sampled.rows, *OWN, *flags, **emulated())
    assert logprobs_of(scored) == sampled.meta("logprobs")


def test_token_ids_match_transformers(llama):
    reference, ids = Reference(llama), [300, 41, 2, 1, 520, 77]
    rows = [row | {"continuation_token_ids": ids} for row in PROMPTS[:3]]
    job = score(llama, rows, *EXACT, "--per-token")
    reference.score(job, exact=True)
    reference.assert_within("fp32")
    tokenizer = reference.tokenizer
    assert [one["context_token_ids"] for one in job.responses] == [
        tokenizer(PROMPTS[0]["prompt"]).input_ids,
        tokenizer.apply_chat_template(PROMPTS[1]["messages"], add_generation_prompt=True).input_ids,
        [5, 6, 7],
    ]
    for one in job.responses:
        assert one["token_ids"] == ids
        assert one["logprobs"] == [-token["token_loss"] for token in one["tokens"]]
        assert "".join(token["token"] for token in one["tokens"]) == reference.text(ids)


def test_filters_match_those_of_transformers(llama):
    reference, context = Reference(llama), [5, 6, 7]
    logits = reference.table(context)[-1:]
    ids = logits[0].argsort(descending=True)[:100:3].tolist()
    for step in [
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(60),
        transformers.TopPLogitsWarper(0.9),
        transformers.MinPLogitsWarper(0.02),
    ]:
        logits = step(None, logits)
    want = logits[0].log_softmax(-1)[ids].clamp(min=IMPOSSIBLE).tolist()
    assert 0 < want.count(IMPOSSIBLE) < len(want)
    rows = [{"prompt_token_ids": context, "continuation_token_ids": [one]} for one in ids]
    got = logprobs_of(score(llama, rows, *EXACT, *FILTERS, *PROCESSED))
    assert [one for [one] in got] == pytest.approx(want, abs=1e-4)


# The tiny models' template, with the marks by which transformers finds the assistant's tokens.
MARKED = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
)
QUESTION = chat("Name a river.")["messages"]
TURNS = [
    {"role": "assistant", "content": "Let me look."},
    {"role": "tool", "content": "The Nile"},
    {"role": "assistant", "content": "The Nile."},
    {"role": "user", "content": "Another?"},
    {"role": "assistant", "content": "The Rhône."},
    {"role": "user", "content": "Thanks."},
]


def test_messages_score_the_tokens_of_transformers_assistant_mask(llama):
    reference = Reference(llama)
    marked = reference.tokenizer.apply_chat_template(
        QUESTION + TURNS, chat_template=MARKED, return_assistant_tokens_mask=True
    )
    ids, mask = torch.tensor(marked.input_ids), torch.tensor(marked.assistant_masks).bool()
    want = torch.tensor(reference_logprobs(reference, marked.input_ids[:1], marked.input_ids[1:]))
    rows = [
        {"messages": QUESTION, "continuation": TURNS},
        {"prompt": "Name a river.", "continuation": TURNS},
        {"messages": QUESTION, "continuation": QUESTION + TURNS},
    ]
    for one in score(llama, rows, *EXACT, "--per-token").responses:
        assert one["token_ids"] == ids[mask].tolist()
        assert one["logprobs"] == pytest.approx(want[mask[1:]].tolist(), abs=1e-4)
        assert one["logprob"] == pytest.approx(sum(one["logprobs"]))
        assert one["num_tokens"] == mask.sum()
        assert "".join(token["token"] for token in one["tokens"]) == reference.text(ids[mask])


def test_each_turn_follows_the_prompt_that_generate_would_give_it(llama):
    # Like Qwen3's, this template drops the thinking of earlier turns. Like Phi-3's, it ends a text.
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}"
        "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|im_end|>{{ '\n' }}"
        "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt else '<|im_end|>' }}"
    )
    Path("template.jinja").write_text(template)
    messages = chat("Hi", "<think>a</think>Hello", "Bye", "<think>b</think>Bye")["messages"]
    reference, want = Reference(llama), []
    for turn in [1, 3]:
        context = reference.tokenizer.apply_chat_template(
            messages[:turn], chat_template=template, add_generation_prompt=True
        ).input_ids
        reply = messages[turn]["content"] + "<|im_end|>"
        ids = reference.tokenizer(reply, add_special_tokens=False).input_ids
        want += reference_logprobs(reference, context, ids)
    rows = [{"messages": messages[:1], "reply": messages[1:]}]
    flags = ["--chat-template", "template.jinja", "--continuation-column", "reply"]
    assert logprobs_of(score(llama, rows, *EXACT, *flags)) == [pytest.approx(want, abs=1e-4)]


def test_bad_continuations_are_error_rows(llama):
    bad = {
        "outside the vocabulary": {"continuation_token_ids": [4, 521]},
        "continuation_token_ids holds 1.5": {"continuation_token_ids": [1.5]},
        'continuation_token_ids is "abc"': {"continuation_token_ids": "abc"},
        "the continuation is empty": {"continuation_token_ids": []},
        "continuation_token_ids is null": {"continuation_token_ids": None},
        "both a continuation and choices": {"continuation_token_ids": [4], "choices": ["a"]},
        "no assistant message": {"continuation": TURNS[-1:]},
        "the continuation: message 1": {"continuation": [{"content": "Hi"}]},
        "the prompt is no chat": {"prompt_token_ids": [5], "continuation": TURNS},
    }
    rows = [{"prompt": "Hi"} | row for row in [{"continuation_token_ids": [4]}, *bad.values()]]
    job = score(llama, rows, *DETAILS, "--temperature", 0.5, code=3)
    for cause, error in zip(bad, job.meta("error")[1:], strict=True):
        assert cause in error
    assert job.responses[1] == dict.fromkeys(job.responses[0])
    assert "--temperature has no effect on raw log-probabilities" in job.stderr


def test_a_rollout_that_failed_or_has_no_ids_is_not_scored(llama):
    good, failed = generate(llama, ["Hi", {"prompt": ""}], *DETAILS, code=3).rows
    [without_ids] = generate(llama, ["Hi"]).rows
    job = score(llama, [good, failed, without_ids], *OWN, code=3)
    assert job.meta("finish_reason") == ["length", "skipped", "error"]
    assert "generate with --return-token-ids" in job.meta("error")[2]


def test_a_stopped_job_resumes_only_with_the_same_distribution(llama):
    rows = [row | {"continuation_token_ids": [8, 9]} for row in token_rows([9] * 6)]
    flags = [*PROCESSED, "--max-batch-size", 1, "--threads", 1, "--temperature"]
    arguments = ["score", write_rows(rows), "out.jsonl", "--model", llama, *flags]
    stop_after_steps(2, [*arguments, 0.7])
    assert {"logprobs" in row["score"] for row in export()} == {True}
    assert "temperature" in chorus(*arguments, 0.8, code=2).stderr
    chorus(*arguments, 0.7)
    resumed = read_rows("out.jsonl")
    assert resumed == score(llama, rows, *flags, 0.7).rows
