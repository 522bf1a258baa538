"""--return-routed-experts gives the choices of transformers' routers, however a job is run."""

import base64
import io
import json
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.cases import cache_gb
from support.cli import chorus, generate, read_rows, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.families import MOE_MODELS
from support.jobs import export, has_partial_rows, held, stop_after_steps, wait_until
from support.matrix import with_quick
from support.models import load_reference

FLAG = "--return-routed-experts"
FLAGS = [FLAG, "--return-token-ids", "--dtype", "fp32", "--ignore-eos"]
SAMPLED = [*FLAGS, "--max-new-tokens", 6, "--temperature", 1, "--n", 2]
ROWS = token_rows([1, 2, 16, 33, 7, 5], prefix=40)


def assert_matches_routers(folder, metas, in_order=False):
    """Some of transformers' routers list a token's experts in no particular order."""
    model, chosen = load_reference(folder), []

    def note(_, arguments, named):
        [experts] = [t for t in (*arguments, *named.values()) if t.dtype == torch.int64]
        chosen.append(experts.reshape(-1, experts.shape[-1]))

    for name, module in model.named_modules():
        if name.endswith(".experts"):
            module.register_forward_pre_hook(note, with_kwargs=True)
    assert metas
    for meta in metas:
        chosen.clear()
        ids = meta["prompt_token_ids"] + meta["generated_token_ids"]
        with torch.no_grad():
            model(torch.tensor([ids[:-1]]), use_cache=False)
        got, want = torch.tensor(meta["routed_experts"]), torch.stack(chosen, dim=1)
        if not in_order:
            got, want = got.sort().values, want.sort().values
        assert got.tolist() == want.tolist()


def metas_of(rows):
    return [row["response_meta"] for row in rows]


@pytest.mark.parametrize(
    "name", with_quick([*MOE_MODELS, "granite_hybrid", "qwen3_5_moe"], "qwen3_moe", "qwen3_5_moe")
)
def test_they_match_transformers_with_chunks_and_cached_prefixes(tiny, name):
    job = generate(tiny / name, ROWS, *SAMPLED, "--max-batch-tokens", 19, "--max-batch-size", 4)
    assert job.record["cached_prompt_tokens"] >= 3 * 32
    assert_matches_routers(tiny / name, metas_of(job.rows), in_order=name == "qwen3_moe")


def test_the_flag_changes_nothing_else(tiny):
    flags = [*SAMPLED[1:], "--return-log-probs", "--skip-prompt-log-probs"]
    rows = generate(tiny / "mixtral", ROWS, FLAG, *flags).rows
    for meta in metas_of(rows):
        del meta["routed_experts"]
    assert rows == generate(tiny / "mixtral", ROWS, *flags).rows


def test_a_prompt_alone_has_them_for_all_tokens_but_its_last(tiny):
    model, flags = tiny / "mixtral", [*FLAGS, "--max-new-tokens", 0, "--return-log-probs"]
    for more in [[], ["--skip-prompt-log-probs"]]:
        one_token, *others = metas_of(generate(model, ROWS, *flags, *more).rows)
        assert one_token["routed_experts"] == []
        assert_matches_routers(model, others)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (2, []),
        (3, ["--tp", 3, "--sequence-parallel"]),
        (5, ["--pp", 5]),  # the first stage has no experts
        (8, ["--tp", 2, "--pp", 2, "--ep", 2]),
    ],
)
def test_every_layout_gives_the_same(tiny, ranks, layout):
    model, flags = tiny / "deepseek_v3", [*SAMPLED, "--max-batch-size", 3]
    job = generate(model, ROWS, *flags, "--max-batch-tokens", 23, *layout, ranks=ranks)
    assert job.data == generate(model, ROWS, *flags).data
    assert_matches_routers(model, metas_of(job.rows[-2:]))


def test_preempted_rows_keep_them(tiny):
    model, rows = tiny / "mixtral", token_rows([20, 25, 30, 35])
    flags = [*FLAGS, "--max-new-tokens", 40, "--kv-cache-buffer-size-gb"]
    roomy = generate(model, rows, *flags, 0.1)
    job = generate(model, rows, *flags, cache_gb(roomy, 160))
    assert job.record["preemptions"] > 0
    assert_matches_routers(model, metas_of(job.rows))


def test_rejected_drafts_leave_no_trace(tiny):
    model, rows = tiny / "mixtral", [{"prompt_token_ids": [5, 6, 7, 8]}]
    # A repetition penalty below 1 makes a random model come back to its tokens, though not always.
    flags = [*FLAGS, "--max-new-tokens", 100, "--repetition-penalty", 0.2]
    job = generate(model, rows, *flags, "--temperature", 0.8, "--top-k", 3)
    assert 0 < job.record["accepted_tokens"] < job.record["drafted_tokens"]
    assert_matches_routers(model, metas_of(job.rows))


def test_padded_graphs_with_two_plans_in_flight_on_emulated_gpus(tiny):
    model, rows = tiny / "qwen3_moe", token_rows([2, 3, 1], prefix=4)
    flags = [*CUDA, *FLAGS, "--deterministic", "--max-new-tokens", 5]
    job = generate(model, rows, *flags, **emulated())
    assert_matches_routers(model, metas_of(job.rows))
    layout = ["--tp", 2, "--pp", 2, "--ep", 2]
    assert generate(model, rows, *flags, *layout, ranks=4, **emulated(devices=4)).data == job.data


def test_a_stopped_job_exports_them_and_resumes_to_the_same_bytes(tiny):
    model, rows = tiny / "mixtral", token_rows([20, 3, 9], prefix=16)
    flags = [*FLAGS, "--max-new-tokens", 60, "--no-speculate", "--threads", 1]
    arguments = ["generate", write_rows(rows), "out.jsonl", "--model", model, *flags]
    stop_after_steps(5, arguments)
    stop_after_steps(7, arguments)
    so_far = metas_of(export())
    assert {meta["finish_reason"] for meta in so_far} == {"interrupted"}
    assert_matches_routers(model, so_far)
    assert f"{FLAG} was true" in chorus(*[a for a in arguments if a != FLAG], code=2).stderr

    with held(20, *arguments) as (job, _):
        wait_until(job, has_partial_rows)
        job.send_signal(signal.SIGKILL)
        job.wait()
    chorus(*arguments)
    resumed = read_rows("out.jsonl")
    assert_matches_routers(model, metas_of(resumed))
    assert resumed == generate(model, rows, *flags).rows


def test_parquet_has_lists_of_integers_also_beside_an_error_row(tiny):
    rows = write_rows([{"prompt_token_ids": []}, *ROWS[:2]])
    flags = ["--model", tiny / "mixtral", *FLAGS, "--max-new-tokens", 2, "--max-errors", 1]
    chorus("generate", rows, "out.parquet", *flags)
    column = pq.read_table("out.parquet")["response_meta"]
    assert column.type.field("routed_experts").type == pa.list_(pa.list_(pa.list_(pa.int64())))
    failed, *others = column.to_pylist()
    assert failed["routed_experts"] == []
    assert_matches_routers(tiny / "mixtral", others)


def test_a_request_gets_them_if_it_asks_also_for_a_prefix_that_another_cached(tiny):
    model, prompt = tiny / "mixtral", token_rows([40])[0]["prompt_token_ids"]
    body = {"prompt": prompt, "max_tokens": 3, "return_token_ids": True}
    rows = [
        {"custom_id": str(i), "method": "POST", "url": "/v1/completions", "body": body | more}
        for i, more in enumerate([{}, {"return_routed_experts": True}])
    ]
    job = generate(model, rows, FLAG, "--dtype", "fp32", "--max-batch-size", 1)
    assert job.record["cached_prompt_tokens"] == 32
    silent, asking = (row["response"]["body"]["choices"][0] for row in job.rows)
    assert "routed_experts" not in silent
    routes = np.load(io.BytesIO(base64.b64decode(asking["routed_experts"]))).tolist()
    ids = {"prompt_token_ids": prompt, "generated_token_ids": asking["token_ids"]}
    assert_matches_routers(model, [ids | {"routed_experts": routes}])
    assert FLAG in json.dumps(generate(model, rows, code=3).rows[1])


def test_a_plan_counts_their_memory(tiny):
    def buffer_bytes(*flags):
        flags = ["--model", tiny / "mixtral", "--max-batch-tokens", 4096, "--json", *flags]
        plan = json.loads(chorus("plan", "--gpu", "h100", "--gpus", 1, *flags).stdout)
        return plan["layouts"][0]["stages"][0]["buffer_bytes"]

    # An expert and its weight for each of a step's tokens, 5 layers and 2 choices.
    assert buffer_bytes(FLAG) - buffer_bytes() == 8 * 4096 * 5 * 2


@pytest.mark.parametrize("command", ["generate", "plan"])
def test_a_model_without_experts_refuses_the_flag(llama, command):
    refusal = chorus(command, "--model", llama, "--device", "cpu", FLAG, code=2).stderr
    assert f"{FLAG} needs a model with experts" in refusal
