"""Megatron-LM's plain GPT settings, against the nearest family of transformers."""

import json
from pathlib import Path

import pytest
import torch
from support import megatron
from support.cli import DETAILS, chorus, token_rows, write_rows
from support.machine import ROOT
from support.matrix import with_quick
from support.models import assert_matches_transformers, load_reference, random_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENIZER = ROOT / "tests" / "samples" / "megatron" / "llama_tp2_pp2" / "hf"
SAVED = ["--megatron-model-path", "saved", "--tokenizer", TOKENIZER]

SHAPE = dict(vocab_size=521, hidden_size=32, num_hidden_layers=4, num_attention_heads=4)
SHAPE |= dict(max_position_embeddings=128, bos_token_id=0, eos_token_id=2, pad_token_id=None)
SHAPE |= dict(tie_word_embeddings=False)
GROUPED = SHAPE | dict(num_key_value_heads=2, intermediate_size=48)
ARGUMENTS = dict(num_layers=4, hidden_size=32, num_attention_heads=4, ffn_hidden_size=48)
ARGUMENTS |= dict(max_position_embeddings=128, padded_vocab_size=megatron.PADDED_VOCAB)
ARGUMENTS |= dict(group_query_attention=True, num_query_groups=2, position_embedding_type="rope")
ARGUMENTS |= dict(normalization="LayerNorm", untie_embeddings_and_output_weights=True)
ARGUMENTS |= dict(add_bias_linear=True, bias_gelu_fusion=False, swiglu=False)
BIASES = dict(attention_bias=True, mlp_bias=True)
HALF = dict(rope_parameters=dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5))
# Each name starts with a `model_type`. Then come its settings, and Megatron-LM's.
CASES = {
    "starcoder2-exact_gelu": (GROUPED | dict(hidden_act="gelu"), {}),
    "starcoder2-fused_gelu": (
        GROUPED | dict(sliding_window=7, hidden_act="gelu_new"),
        dict(bias_gelu_fusion=True, window_size=(6, 0)),
    ),
    "starcoder2-squared_relu": (
        GROUPED | dict(hidden_act="relu2", use_bias=False, norm_epsilon=1e-3),
        dict(squared_relu=True, add_bias_linear=False, norm_epsilon=1e-3),
    ),
    "nemotron": (
        GROUPED | HALF | dict(head_dim=12),
        dict(squared_relu=True, add_bias_linear=False, apply_layernorm_1p=True)
        | dict(rotary_percent=0.5, kv_channels=12),
    ),
    "nemotron-biases": (
        GROUPED | HALF | BIASES | dict(hidden_act="gelu"),
        dict(apply_layernorm_1p=True, rotary_percent=0.5),
    ),
    "stablelm": (
        GROUPED | HALF | dict(use_qkv_bias=True),
        dict(swiglu=True, add_bias_linear=False, add_qkv_bias=True, rotary_percent=0.5),
    ),
    "arcee": (GROUPED, dict(normalization="RMSNorm", squared_relu=True, add_bias_linear=False)),
    "arcee-exact_gelu": (GROUPED | BIASES | dict(hidden_act="gelu"), dict(normalization="RMSNorm")),
    "gpt2-exact_gelu": (
        SHAPE | dict(activation_function="gelu", n_inner=48),
        dict(position_embedding_type="learned_absolute", num_query_groups=4),
    ),
    "smollm3": (
        GROUPED | dict(no_rope_layer_interval=2),
        dict(normalization="RMSNorm", norm_epsilon=1e-6, swiglu=True, add_bias_linear=False)
        | dict(no_rope_freq=2, rotary_base=2000000),
    ),
}


def train(name, **changes):
    settings, arguments = CASES[name]
    model = random_model("model", TOKENIZER, name.partition("-")[0], **settings)
    arguments = ARGUMENTS | arguments | changes
    tensors = megatron.whole_tensors(model, arguments["num_query_groups"])
    megatron.save_legacy("saved", tensors, arguments, tp=2)
    return model


def run(*flags, **options):
    arguments = [write_rows(token_rows([1, 40])), "out.jsonl", "--overwrite", *DETAILS]
    flags = [*flags, "--max-new-tokens", 6, "--dtype", "fp32"]
    return chorus("generate", *arguments, *flags, **options)


@pytest.mark.parametrize(
    "name", with_quick(list(CASES), "starcoder2-exact_gelu", "nemotron", "stablelm", "arcee")
)
def test_it_runs_and_converts_both_ways(name):
    model = train(name)
    run(*SAVED)
    assert_matches_transformers(model, "out.jsonl")
    expected = Path("out.jsonl").read_bytes()

    chorus("convert", *SAVED, "--output", "back")
    assert json.loads(Path("back/config.json").read_text())["model_type"] == name.partition("-")[0]
    ids = torch.arange(40)[None]
    assert torch.equal(load_reference("back")(ids).logits, load_reference(model)(ids).logits)

    chorus("convert", "--model", "back", "--output", "again")
    Path("again/config.json").unlink()
    run("--megatron-model-path", "again")
    assert Path("out.jsonl").read_bytes() == expected


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("stablelm", dict(add_bias_linear=True), "add_bias_linear is"),
        ("nemotron", dict(qk_layernorm=True), "qk_layernorm is"),
        ("arcee", dict(rotary_percent=0.5), "rotary_percent is"),
        ("stablelm", dict(swiglu=False, quick_geglu=True), "quick_geglu is"),
    ],
)
def test_a_mix_that_no_family_has_is_refused(name, changes, named):
    train(name, **changes)
    assert named in run(*SAVED, code=1).stderr
