"""Megatron checkpoints with experts, latent attention and recurrent layers."""

import random
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import megatron
from support.cli import DETAILS, chat, chorus, token_rows, write_rows
from support.machine import ROOT
from support.models import copy_model, random_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = ROOT / "tests" / "samples" / "megatron"
QWEN3, DEEPSEEK, QWEN35 = "qwen3_moe_tp2_ep2", "deepseek_v3_pp2_ep2", "qwen3_5_moe_tp2"
TOKENIZER = ["--tokenizer", SAMPLES / QWEN3 / "hf"]
ROWS = [chat("Hello there!"), *token_rows([1, 40])]
PATH = "--megatron-model-path"

# The samples' settings, as Megatron-LM would state them.
COMMON = dict(hidden_size=64, num_attention_heads=4, ffn_hidden_size=96, moe_ffn_hidden_size=16)
COMMON |= dict(normalization="RMSNorm", norm_epsilon=1e-6, swiglu=True, add_bias_linear=False)
COMMON |= dict(max_position_embeddings=2048, position_embedding_type="rope", qk_layernorm=True)
COMMON |= dict(num_experts=8, untie_embeddings_and_output_weights=True, vocab_size=521)
GROUPED = COMMON | dict(group_query_attention=True, num_query_groups=2, kv_channels=32)
ARGUMENTS = {
    QWEN3: GROUPED | dict(num_layers=3, moe_router_topk=3, rotary_base=50000),
    DEEPSEEK: COMMON
    | dict(num_layers=2, multi_latent_attention=True, q_lora_rank=24, kv_lora_rank=32)
    | dict(qk_head_dim=16, qk_pos_emb_head_dim=16, v_head_dim=16, rotary_scaling_factor=8.0)
    | dict(original_max_position_embeddings=256, mscale=1.0, mscale_all_dim=1.0)
    | dict(moe_layer_freq=[0, 1], moe_shared_expert_intermediate_size=16, moe_router_topk=4)
    | dict(moe_router_score_function="sigmoid", moe_router_enable_expert_bias=True)
    | dict(moe_router_num_groups=4, moe_router_group_topk=2, moe_router_topk_scaling_factor=2.5),
    QWEN35: GROUPED
    | dict(num_layers=2, experimental_attention_variant="gated_delta_net", linear_attention_freq=2)
    | dict(linear_conv_kernel_dim=4, linear_key_head_dim=16, linear_value_head_dim=16)
    | dict(linear_num_key_heads=2, linear_num_value_heads=4, attention_output_gate=True)
    | dict(num_experts=4, moe_shared_expert_intermediate_size=32, moe_shared_expert_gate=True)
    | dict(position_embedding_type="mrope", mrope_section=[2, 1, 1], rotary_percent=0.25)
    | dict(layernorm_zero_centered_gamma=True, untie_embeddings_and_output_weights=False),
}


def run(*flags, **options):
    arguments = [write_rows(ROWS), "out.jsonl", "--overwrite", *DETAILS, "--max-new-tokens", 6]
    return chorus("generate", *arguments, *flags, **options)


def output(*flags, **options):
    run(*flags, **options)
    return Path("out.jsonl").read_bytes()


@pytest.mark.parametrize("name", ARGUMENTS)
def test_what_megatron_wrote(name):
    twin = ["--model", SAMPLES / name / "hf"]
    expected = output(*twin)
    copy_model(SAMPLES / name / "megatron", "saved")
    assert output(PATH, "saved", *twin) == expected
    assert "run_config.yaml" not in run(PATH, "saved", *TOKENIZER).stderr  # no notice
    assert Path("out.jsonl").read_bytes() == expected


@pytest.mark.parametrize(
    ("name", "sizes", "ranks"),
    [(QWEN3, "--ep 2 --etp 2", 4), (DEEPSEEK, "--pp 2 --ep 2", 4), (QWEN35, "--tp 2 --ep 2", 2)],
)
def test_on_several_ranks(name, sizes, ranks):
    expected = output("--model", SAMPLES / name / "hf")
    assert output(PATH, SAMPLES / name / "megatron", *sizes.split(), ranks=ranks) == expected


@pytest.mark.parametrize("name", ARGUMENTS)
def test_other_ways_to_save_the_samples(name):
    tensors, arguments = megatron.read_tensors(SAMPLES / name / "megatron"), ARGUMENTS[name]
    if name == DEEPSEEK:  # TP needs padding
        for key in ("embedding.word_embeddings.weight", "output_layer.weight"):
            tensors[key] = torch.cat([tensors[key], 100 * tensors[key][:1]])
    rng = random.Random(name)
    cut = megatron.stacked(tensors) if name == QWEN3 else tensors
    spare = {"language_model.mtp.layers.0.eh_proj.weight", "vision_model.decoder.layers.0.weight"}
    multimodal = {"language_model." + key: tensor for key, tensor in cut.items()}
    multimodal |= {key: torch.ones(2) for key in spare}
    megatron.save_torch_dist("multimodal", multimodal, arguments, rng)
    if name == DEEPSEEK:
        megatron.save_torch_dist("singleton", megatron.singleton(tensors), arguments, rng)
    else:
        megatron.save_legacy("replicated", tensors, arguments, tp=2)
    megatron.save_legacy("grouped", tensors, arguments, tp=2, ep=4, stages=[(0, 1), (1, 3)])
    megatron.save_legacy("sequential", tensors, arguments, tp=2, ep=2, etp=2)

    folders = sorted(Path().iterdir())
    expected = output("--model", SAMPLES / name / "hf")
    for folder in folders:
        assert output(PATH, folder, *TOKENIZER) == expected, folder

    shutil.rmtree("sequential/mp_rank_01_001")
    assert "mp_rank_01_001/model_optim_rng.pt is missing" in (
        run(PATH, "sequential", *TOKENIZER, code=1).stderr
    )


def test_plain_norms_under_a_zero_centred_config():
    tensors = megatron.read_tensors(SAMPLES / QWEN35 / "megatron")
    tensors |= {key: value.float() + 1 for key, value in tensors.items() if "norm" in key}
    plain = ARGUMENTS[QWEN35] | dict(layernorm_zero_centered_gamma=False)
    megatron.save_legacy("saved", tensors, plain)
    flags = ["--model", SAMPLES / QWEN35 / "hf", "--dtype", "fp32"]
    assert output(PATH, "saved", *flags) == output(*flags)


SHAPE = dict(vocab_size=521, hidden_size=64, num_attention_heads=4, num_key_value_heads=2)
SHAPE |= dict(intermediate_size=16, num_local_experts=4, num_hidden_layers=2, rms_norm_eps=1e-5)
SHAPE |= dict(max_position_embeddings=2048, bos_token_id=0, eos_token_id=2, pad_token_id=None)
PLAIN = GROUPED | dict(kv_channels=16, qk_layernorm=False, num_experts=4, norm_epsilon=1e-5)


def test_a_config_for_mixtral():
    model = random_model("model", SAMPLES / QWEN3 / "hf", "mixtral", **SHAPE, sliding_window=9)
    chorus("convert", "--model", model, "--output", "converted")
    arguments = PLAIN | dict(num_layers=2, rotary_base=1000000, window_size=(8, 0))
    megatron.save_legacy("saved", megatron.read_tensors("converted"), arguments, ep=2)
    assert output(PATH, "saved", *TOKENIZER) == output("--model", model)


def hybrid_stack(hf):
    """Megatron's tensors for a Granite of a Mamba layer and an attention layer."""
    tensors = {
        "embedding.word_embeddings.weight": hf["model.embed_tokens.weight"],
        "output_layer.weight": hf["lm_head.weight"],
        "decoder.final_norm.weight": hf["model.norm.weight"],
    }

    def add(layer, names):
        for theirs, ours in names.items():
            tensors[f"decoder.layers.{layer}.{theirs}"] = hf[f"model.layers.{layer // 2}.{ours}"]

    add(0, {"mixer.in_proj.layer_norm_weight": "input_layernorm.weight"})
    whole = ["A_log", "D", "dt_bias", "norm.weight", "out_proj.weight"]
    add(0, {f"mixer.{name}": f"mamba.{name}" for name in whole})
    conv = dict(x=128, B=32, C=32)
    projection = dict(z=128, **conv, dt=4)
    for name, parts in {
        "in_proj.weight": projection,
        "conv1d.weight": conv,
        "conv1d.bias": conv,
    }.items():
        runs = hf[f"model.layers.0.mamba.{name}"].split(list(parts.values()))
        for part, run_of_rows in zip(parts, runs, strict=True):
            tensors[f"decoder.layers.0.mixer.{name}.{part}"] = run_of_rows
    add(2, {"self_attention.linear_qkv.layer_norm_weight": "input_layernorm.weight"})
    add(2, {"self_attention.linear_proj.weight": "self_attn.o_proj.weight"})
    qkv = [hf[f"model.layers.1.self_attn.{letter}_proj.weight"] for letter in "qkv"]
    grouped = torch.cat([part.unflatten(0, (2, -1)) for part in qkv], 1)
    tensors["decoder.layers.2.self_attention.linear_qkv.weight"] = grouped.flatten(0, 1)
    moe = {
        "pre_mlp_layernorm.weight": "post_attention_layernorm.weight",
        "mlp.router.weight": "block_sparse_moe.router.layer.weight",
        "mlp.experts.experts.linear_fc1.weight": "block_sparse_moe.input_linear.weight",
        "mlp.experts.experts.linear_fc2.weight": "block_sparse_moe.output_linear.weight",
        "mlp.shared_experts.linear_fc1.weight": "shared_mlp.input_linear.weight",
        "mlp.shared_experts.linear_fc2.weight": "shared_mlp.output_linear.weight",
    }
    add(1, moe)
    add(3, moe)
    return tensors


def test_granite_is_a_hybrid_stack():
    mamba = dict(mamba_n_heads=4, mamba_n_groups=2, mamba_d_state=16, shared_intermediate_size=32)
    mamba |= dict(layer_types=["mamba", "attention"], attention_multiplier=0.25)
    model = random_model("model", SAMPLES / QWEN3 / "hf", "granitemoehybrid", **SHAPE, **mamba)
    expected = hybrid_stack(safetensors.torch.load_file(model / "model.safetensors"))
    chorus("convert", "--model", model, "--output", "converted", "--tp", 2, "--pp", 4, "--ep", 2)
    tensors = megatron.read_tensors("converted")
    assert tensors.keys() == expected.keys()
    for key, value in expected.items():
        assert torch.equal(tensors[key][:521], value), key

    arguments = PLAIN | dict(num_layers=4, position_embedding_type="none")
    arguments |= dict(hybrid_layer_pattern="ME*|E/ME", moe_shared_expert_intermediate_size=32)
    arguments |= dict(mamba_head_dim=32, mamba_num_groups=2, mamba_state_dim=16)
    arguments |= dict(spec=["megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"])
    megatron.save_legacy("saved", tensors, arguments, tp=2, ep=2, stages=[(0, 3), (3, 4)])
    assert output(PATH, "saved", *TOKENIZER) == output("--model", model)


@pytest.mark.parametrize(
    ("name", "setting", "old", "new"),
    [
        (QWEN3, "moe_router_load_balancing_type", "aux_loss", "sinkhorn"),
        (QWEN3, "moe_apply_probs_on_input", "false", "true"),
        (QWEN3, "moe_router_score_function", "softmax", "sigmoid"),
        (QWEN3, "moe_router_topk_scaling_factor", "null", "2.0"),
        (DEEPSEEK, "moe_router_group_topk", "2", "3"),
        (QWEN35, "moe_router_pre_softmax", "false", "true"),
        (QWEN35, "experimental_attention_variant", "gdn", "gdn2"),
    ],
)
def test_other_maths_is_refused_with_a_config_or_without(name, setting, old, new):
    path = copy_model(SAMPLES / name / "megatron", "saved") / "iter_0000000" / "run_config.yaml"
    path.write_text(path.read_text().replace(f" {setting}: {old}", f" {setting}: {new}"))
    for flags in (TOKENIZER, ["--model", SAMPLES / name / "hf"]):
        assert f"{setting} is" in run(PATH, "saved", *flags, code=1).stderr


def test_groups_are_scored_in_another_way_only_on_request():
    path = copy_model(SAMPLES / DEEPSEEK / "megatron", "saved") / "iter_0000000" / "run_config.yaml"
    text = path.read_text().replace("moe_router_topk: 4", "moe_router_topk: 3")
    path.write_text(text.replace("expert_capacity_factor: null", "expert_capacity_factor: 1.5"))
    assert "scores a group by its best 1" in run(PATH, "saved", *TOKENIZER, code=1).stderr
    done = run(PATH, "saved", *TOKENIZER, "--config-overrides", '{"topk_group": 2}')
    assert "drops no token" in done.stderr
