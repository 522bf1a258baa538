"""LongRoPE: each row gets the factors that transformers gives it alone."""

import check_output
import pytest
import tiny_models
import torch
from support.cli import DETAILS, generate, run_job, token_rows
from support.emulator import CUDA, emulated
from support.matrix import FULL_MATRIX
from support.models import load_reference, random_model

LIMIT = 48
NEW_TOKENS = 24
# All have one start. They stay short, just do, pass the limit at their last step and earlier, or
# are long from the first step.
[START] = token_rows([70])
ROWS = [{"prompt_token_ids": START["prompt_token_ids"][:n]} for n in (20, 25, 26, 40, 48, 49, 70)]
FLAGS = [*DETAILS, "--skip-prompt-log-probs", "--max-new-tokens", NEW_TOKENS, "--ignore-eos"]
FLAGS += ["--dtype", "fp32"]


@pytest.fixture
def model(llama):
    rope = dict(rope_type="longrope", rope_theta=1e4, factor=4.0)
    rope |= dict(short_factor=[1 + i / 32 for i in range(32)])
    rope |= dict(long_factor=[2.0 + i for i in range(32)])
    settings = dict(tiny_models.DENSE, num_hidden_layers=2, rope_parameters=rope)
    return random_model("model", llama, "phi3", **settings, original_max_position_embeddings=LIMIT)


def assert_generated_as_in_transformers(model, job):
    reference = load_reference(model)
    results = zip(ROWS, job.meta("generated_token_ids"), job.meta("logprobs"), strict=True)
    for row, ids, logprobs in results:
        prompt = torch.tensor([row["prompt_token_ids"]])
        expected = reference.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert ids == expected.sequences[0, prompt.shape[1] :].tolist()
        table = torch.cat(expected.logits).log_softmax(-1)
        assert logprobs == pytest.approx(table[range(NEW_TOKENS), ids].tolist(), abs=1e-3)


def test_a_row_is_generated_as_in_transformers_on_every_layout(model):
    job = generate(model, ROWS, *FLAGS)
    assert_generated_as_in_transformers(model, job)
    assert job.record["cached_prompt_tokens"] > 0
    alone = ["--max-batch-size", 1, "--no-prefix-cache", "--no-speculate"]
    cramped = ["--max-batch-tokens", 7, "--kv-cache-buffer-size-gb", 128 * 2048 / 2**30]
    for flags, ranks in [(alone, None), (cramped, None), (["--pp", 2], 2)]:
        assert generate(model, ROWS, *FLAGS, *flags, ranks=ranks).data == job.data, flags

    own = ["--continuation-column", "response_meta", *DETAILS, "--dtype", "fp32"]
    scored = run_job("score", model, job.rows, *own)
    assert [one["logprobs"] for one in scored.responses] == job.meta("logprobs")


def test_a_scored_text_takes_the_factors_of_its_whole_length(model):
    # A start token goes before each, so the second has exactly LIMIT.
    rows = [{"prompt_token_ids": START["prompt_token_ids"][:n]} for n in (20, LIMIT - 1, LIMIT, 70)]
    tokenizer = check_output.load_tokenizer(model)
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    job = run_job("score", model, rows, *DETAILS, "--dtype", "fp32", "--max-batch-tokens", 13)
    reference = load_reference(model)
    for row, result in zip(rows, job.responses, strict=True):
        ids = torch.tensor([start, *row["prompt_token_ids"]])
        with torch.no_grad():
            table = reference(ids[None]).logits[0, :-1].log_softmax(-1)
        expected = table[range(len(ids) - 1), ids[1:]].tolist()
        assert result["logprobs"] == pytest.approx(expected, abs=1e-3)


@FULL_MATRIX
def test_on_a_gpu(model):
    assert_generated_as_in_transformers(model, generate(model, ROWS, *FLAGS, *CUDA, **emulated()))
