"""Tokens are drawn from the distribution that transformers' processors give."""

import collections

import pytest
import scipy.stats
import torch
import transformers
from support.cli import DETAILS, chat, chorus, generate
from support.models import copy_model, edit_json, load_reference

PROMPT = [40, 41, 42, 40, 300, 7]
ROW = {"prompt_token_ids": PROMPT}
PROCESSORS = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}
SETTINGS = [
    {"temperature": 1.0},
    {"temperature": 0.5, "top_k": 20},
    {"top_p": 0.6},
    {"min_p": 0.15},
    {"repetition_penalty": 1.5, "temperature": 0.7, "top_k": 100, "top_p": 0.8, "min_p": 0.05},
]


@torch.no_grad()
def reference_logprobs(model, ids, settings):
    ids = torch.tensor([ids])
    scores = model(ids).logits[:, -1]
    for name, processor in PROCESSORS.items():
        if name in settings:
            scores = processor(settings[name])(ids, scores)
    return scores[0].double().log_softmax(-1)


def as_flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", value)]


def assert_frequencies_fit(tokens, probabilities):
    counts = torch.bincount(torch.tensor(tokens), minlength=len(probabilities)).double()
    assert counts[probabilities == 0].sum() == 0
    expected = probabilities * len(tokens)
    common, rare = expected >= 5, (expected > 0) & (expected < 5)
    observed, wanted = counts[common].tolist(), expected[common].tolist()
    if rare.any():
        observed.append(counts[rare].sum().item())
        wanted.append(expected[rare].sum().item())
    assert scipy.stats.chisquare(observed, wanted).pvalue > 1e-3


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_frequencies_pass_a_chi_squared_test(llama, settings):
    flags = ["--dtype", "fp32", "--max-new-tokens", 1, "--return-token-ids", "--n", 100]
    job = generate(llama, [ROW] * 200, *flags, *as_flags(settings))
    probabilities = reference_logprobs(load_reference(llama), PROMPT, settings).exp()
    assert_frequencies_fit([ids[0] for ids in job.meta("generated_token_ids")], probabilities)


def test_successive_tokens_are_drawn_independently(llama):
    model, settings = load_reference(llama), {"top_k": 4}
    flags = ["--dtype", "fp32", "--max-new-tokens", 2, "--return-token-ids", "--ignore-eos"]
    rows = [ROW | {"sampling": {"seed": seed}} for seed in range(5000)]
    pairs = generate(llama, rows, *flags, *as_flags(settings)).meta("generated_token_ids")
    first = reference_logprobs(model, PROMPT, settings).exp()
    joint = torch.zeros(521, 521, dtype=torch.double)
    for token in first.nonzero()[:, 0].tolist():
        joint[token] = first[token] * reference_logprobs(model, [*PROMPT, token], settings).exp()
    assert_frequencies_fit([a * 521 + b for a, b in pairs], joint.flatten())


@pytest.mark.parametrize("mode", ["raw", "temperature", "processed"])
def test_logprobs_modes(llama, mode):
    settings = SETTINGS[-1]
    flags = [*DETAILS, "--dtype", "fp32", "--max-new-tokens", 12, "--logprobs-mode", mode]
    meta = generate(llama, [ROW], *flags, *as_flags(settings)).rows[0]["response_meta"]
    applied = {"raw": {}, "temperature": {"temperature": 0.7}, "processed": settings}[mode]
    model, ids = load_reference(llama), PROMPT + meta["generated_token_ids"]
    for at, logprob in enumerate(meta["prompt_logprobs"][1:] + meta["logprobs"], 1):
        table = reference_logprobs(model, ids[:at], applied if at >= len(PROMPT) else {})
        assert logprob == pytest.approx(table[ids[at]].item(), abs=1e-4)


def test_presence_and_frequency_penalties_count_only_the_output(llama):
    flags = ["--presence-penalty", -0.4, "--frequency-penalty", 0.3, "--max-new-tokens", 60]
    job = generate(llama, [ROW], *flags, "--dtype", "fp32", "--return-token-ids", "--ignore-eos")
    model, generated = load_reference(llama), job.meta("generated_token_ids")[0]
    assert max(collections.Counter(generated).values()) > 1
    for at, token in enumerate(generated):
        scores = reference_logprobs(model, PROMPT + generated[:at], {})
        for used, count in collections.Counter(generated[:at]).items():
            scores[used] -= -0.4 + 0.3 * count
        assert scores[token] >= scores.max() - 1e-4


def test_n_with_a_seed_gives_different_samples_that_repeat(llama):
    flags = ["--n", 4, "--temperature", 1, "--seed", 2**64 - 1]
    job = generate(llama, [ROW, ROW], *flags)
    assert job.meta("index") == [0] * 4 + [1] * 4
    assert job.meta("sample") == [0, 1, 2, 3] * 2
    assert len(set(job.responses)) == 8
    assert generate(llama, [ROW, ROW], *flags).data == job.data
    assert not set(generate(llama, [ROW], *flags[:-1], 2**32 - 1).responses) & set(job.responses)


def test_a_row_with_its_own_seed_is_the_same_anywhere(llama):
    seeded = ROW | {"sampling": {"seed": 11, "temperature": 1}}
    first = generate(llama, [seeded, ROW, seeded]).responses
    assert first[0] == first[2] == generate(llama, [ROW, seeded], "--seed", 5).responses[1]


def test_several_greedy_samples_are_refused(llama):
    assert "greedy" in chorus("generate", "--model", llama, "--n", 2, code=2).stderr
    job = generate(llama, [ROW, ROW | {"sampling": {"n": 2}}], code=3)
    assert job.meta("finish_reason") == ["length", "error", "error"]


def test_only_chats_take_the_models_settings(llama):
    model, rows = copy_model(llama), [chat("Hi"), ROW]
    edit_json(model / "generation_config.json", do_sample=True, temperature=0.6, top_k=30)

    def responses(folder, *flags):
        return generate(folder, rows, "--max-new-tokens", 20, *flags).responses

    assert responses(model)[0] == responses(llama, "--temperature", 0.6, "--top-k", 30)[0]
    assert responses(model)[1] == responses(llama)[1]
    hotter = responses(model, "--temperature", 2)
    assert hotter[0] == responses(llama, "--temperature", 2, "--top-k", 30)[0]
    assert hotter[1] == responses(llama, "--temperature", 2, "--top-k", 0, "--top-p", 0)[1]
    assert (
        responses(model, "--temperature", 0) == responses(model, "--top-k", 1) == responses(llama)
    )
    opening = generate(model, rows, "--max-new-tokens", 1, "--top-p", 0.5).stderr
    assert "temperature 0.6 (from the model), top-k 30 (from the model), top-p 0.5," in opening
