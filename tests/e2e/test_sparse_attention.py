"""Attention to the entries that an indexer chooses, to compressed ones, and several streams."""

import json
from pathlib import Path

import pytest
import tiny_models
from support.cases import cache_gb
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated
from support.families import SPARSE_MODELS
from support.large_configs import config_only
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, copy_model, edit_weights, random_model

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 10]
SMALL = dict(tiny_models.COMMON, hidden_size=96, moe_intermediate_size=40, q_lora_rank=24)
SMALL |= dict(n_routed_experts=6, num_experts_per_tok=2, index_n_heads=20, index_head_dim=24)
ODD_SIZES = {
    "glm_moe_dsa": dict(
        SMALL,
        intermediate_size=100,
        num_key_value_heads=4,
        kv_lora_rank=40,
        qk_nope_head_dim=24,
        qk_rope_head_dim=8,
        v_head_dim=20,
        attention_bias=True,
        index_topk=11,
        index_topk_pattern="FSSFS",
        rope_parameters=dict(tiny_models.YARN, mscale=1.0, mscale_all_dim=0.7),
    ),
    "deepseek_v4": dict(
        SMALL,
        head_dim=40,
        qk_rope_head_dim=10,
        o_groups=2,
        o_lora_rank=12,
        sliding_window=7,
        compress_ratios=[0, 4, 128, 4, 0],
        compress_rate_csa=3,
        compress_rate_hca=10,
        index_topk=5,
        hc_mult=3,
        hc_sinkhorn_iters=2,
        swiglu_limit=0.8,
        num_hash_layers=1,
        rope_parameters=tiny_models.YARN,
    ),
}


@pytest.mark.parametrize("name", ODD_SIZES)
def test_odd_sizes_and_shared_choices(llama, name):
    model = random_model("model", llama, name, **ODD_SIZES[name])
    rows, flags = token_rows([3, 70]), [*DETAILS, *FLAGS, "--dtype", "fp32"]
    base = generate(model, rows, *flags).data
    assert_matches_transformers(model, "out.jsonl", "--greedy")
    # Chosen keys and streams pass between stages, and each group of heads is on two ranks.
    for ranks, layout in [(3, ["--pp", 3]), (4, ["--tp", 4, "--sequence-parallel"])]:
        assert generate(model, rows, *flags, *layout, ranks=ranks).data == base, layout
    generate(model, token_rows([3, 25]), *flags, *CUDA, **emulated())
    assert_matches_transformers(model, "out.jsonl", "--greedy")


@pytest.mark.parametrize("name", with_quick(SPARSE_MODELS, "deepseek_v4"))
def test_preemption_prefixes_and_drafts_change_no_byte(tiny, name):
    # A penalty below 1 makes a random model repeat itself, so that there are drafts.
    rows = token_rows([4, 9, 25, 30, 14, 3], prefix=50)
    flags = [*FLAGS, "--max-new-tokens", 70, "--ignore-eos", "--repetition-penalty", 0.2]
    flags += ["--skip-prompt-log-probs"]  # a prompt that is scored takes no prefix
    plain = ["--no-prefix-cache", "--no-speculate", "--kv-cache-buffer-size-gb", 0.1]
    base = generate(tiny / name, rows, *flags, *plain)
    cramped = ["--kv-cache-buffer-size-gb", cache_gb(base, 256), "--max-batch-tokens", 17]
    job = generate(tiny / name, rows, *flags, *cramped)
    assert job.data == base.data
    assert job.record["preemptions"] > 0 and job.record["cached_prompt_tokens"] > 0
    assert 0 < job.record["accepted_tokens"] < job.record["drafted_tokens"]


@pytest.mark.parametrize("name", ["deepseek_v32", "deepseek_v4"])
@FULL_MATRIX
def test_an_emulated_gpu_replays_decode_steps(tiny, name):
    rows, flags = token_rows([30]), [*CUDA, *FLAGS, "--deterministic", "--ignore-eos"]
    replayed = generate(tiny / name, rows, *flags, **emulated(trace="trace")).data
    assert any(line.startswith("graph") for line in Path("trace").read_text().splitlines())
    flags += ["--no-cuda-graphs", "--block-size-tokens", 5]
    assert generate(tiny / name, rows, *flags, **emulated()).data == replayed


@pytest.mark.parametrize("name", ["deepseek_v32", "deepseek_v4"])
@FULL_MATRIX
def test_an_8_bit_cache(tiny, name):
    rows, flags = token_rows([3, 60]), [*DETAILS, *FLAGS, "--kv-cache-buffer-size-gb", 0.1]
    wide = generate(tiny / name, rows, *flags)
    flags += ["--kv-cache-dtype", "int8"]
    job = generate(tiny / name, rows, *flags)
    assert_matches_transformers(tiny / name, "out.jsonl", "--dtype", "bf16")
    assert job.record["layout"]["cache_tokens"] > wide.record["layout"]["cache_tokens"]
    assert (
        generate(tiny / name, rows, *flags, "--max-batch-tokens", 7).data == job.data != wide.data
    )


def test_a_table_that_names_no_expert_is_refused(tiny):
    model, table = copy_model(tiny / "deepseek_v4"), "model.layers.1.ffn.gate.tid2eid"
    edit_weights(model, lambda tensors: tensors[table][500].fill_(8))
    message = chorus("generate", "--model", model, code=1).stderr
    assert f"{table} has the value 8, and config.json calls for 0 to 7" in message


def test_ranks_must_cut_groups_of_heads_evenly(tiny):
    flags = ["--tp", 3, "--config-overrides", '{"o_lora_rank": 63}']
    done = chorus("generate", "--model", tiny / "deepseek_v4", *flags, ranks=3, code=2)
    assert "2 pieces, which does not divide o_lora_rank (63)" in done.stderr


@pytest.mark.parametrize("name", ["glm-5-fp8", "deepseek-v4-flash"])
def test_a_long_context_costs_little_in_the_published_formats(name):
    def layout_at(context):
        flags = ["--gpu", "h200", "--gpus", 8, "--tp", 8, "--ep", 8, "--max-batch-size", 4]
        # With no prompt to speak of, steps only decode, and this is their mean context.
        flags += ["--prompt-tokens", 1, "--max-new-tokens", 2 * context]
        done = chorus("plan", "--model", model, "--json", *flags)
        return json.loads(done.stdout)["layouts"][0]

    model = config_only(name)
    short, long = (layout_at(n)["roofline"]["seconds_per_token"] for n in (4096, 32768))
    assert short < long < 2 * short
