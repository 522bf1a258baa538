"""The families that Bridge 0.8 has code of its own for, against saves that it wrote."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
import yaml
from support import megatron
from support.cli import DETAILS, chorus, token_rows, write_rows
from support.families import OTHER_MODELS
from support.machine import ROOT
from support.matrix import FULL_MATRIX, with_quick
from support.models import copy_model, edit_json, load_reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = ROOT / "tests" / "samples" / "megatron"
FAMILIES = sorted(path.name for path in (SAMPLES / "families").iterdir())
TOKENIZER = ["--tokenizer", SAMPLES / "llama_tp2_pp2" / "hf"]
PATH = "--megatron-model-path"
RUN_CONFIG = "iter_0000000/run_config.yaml"


def twin(name):
    return SAMPLES / "families" / name / "hf"


def saved(name):
    return SAMPLES / "families" / name / "megatron"


def run(*flags, **options):
    rows = write_rows(token_rows([1, 40]))
    arguments = [rows, "out.jsonl", "--overwrite", *DETAILS, "--max-new-tokens", 6, *TOKENIZER]
    return chorus("generate", *arguments, "--dtype", "fp32", "--threads", 1, *flags, **options)


def output(*flags, **options):
    run(*flags, **options)
    return Path("out.jsonl").read_bytes()


def read_settings(root):
    return yaml.load((Path(root) / RUN_CONFIG).read_text(), yaml.CSafeLoader)["model"]


def changed(name, **changes):
    """A copy of Bridge's save with those settings."""
    shutil.rmtree("changed", ignore_errors=True)
    model = read_settings(copy_model(saved(name), "changed"))
    for key, value in changes.items():
        (model if key in model else model["transformer"])[key] = value
    Path("changed", RUN_CONFIG).write_text(yaml.dump({"model": model}, Dumper=yaml.CSafeDumper))
    return [PATH, "changed"]


@pytest.mark.parametrize("name", FAMILIES)
def test_what_bridge_wrote_runs_with_a_config_or_without(name):
    expected = output("--model", twin(name))
    assert output(PATH, saved(name), "--model", twin(name)) == expected
    assert output(PATH, saved(name)) == expected


@FULL_MATRIX
@pytest.mark.parametrize("name", FAMILIES)
def test_on_several_ranks(name):
    sparse = any("experts" in key for key in megatron.read_with_pytorch(saved(name))[0])
    sizes = ["--tp", 2, "--pp", 2, *(["--ep", 2] if sparse else [])]
    assert output(PATH, saved(name), *sizes, ranks=4) == output("--model", twin(name))


@pytest.mark.parametrize("name", with_quick(FAMILIES, "gpt_oss"))
def test_transformers_loads_what_bridge_wrote(name):
    chorus("convert", PATH, saved(name), *TOKENIZER, "--output", "back")
    if name == "ministral3":
        loader = transformers.AutoModelForImageTextToText
        reference = loader.from_pretrained(twin(name), dtype=torch.float32)
    else:
        reference = load_reference(twin(name))
    ids = torch.arange(40)[None]
    # Qwen3-Next comes back as Qwen3.5, whose projections are cut in another way.
    close = dict(rtol=0, atol=1e-5 if name == "qwen3_next" else 0)
    torch.testing.assert_close(load_reference("back")(ids).logits, reference(ids).logits, **close)


def read_rows_only(name, key, tensor):
    """Without what Megatron never reads: padding, and Gemma 4's keys where it shares them."""
    if "embedding" in key or "output_layer" in key:
        return tensor[:521]
    if name == "gemma4" and key.startswith(("decoder.layers.2.", "decoder.layers.3.")):
        if "linear_qkv" in key:
            return tensor.unflatten(0, (2, 2, -1))[:, 0]
        if "k_layernorm" in key:
            return tensor[:0]
    return tensor


@pytest.mark.parametrize("name", with_quick(FAMILIES, "gemma4_moe", "deepseek_v4"))
def test_we_write_the_tensors_that_bridge_wrote(name):
    chorus("convert", "--model", twin(name), *TOKENIZER, "--output", "ours", "--tp", 2, "--pp", 2)
    ours = megatron.read_with_pytorch("ours")[1]
    theirs = {
        key.removeprefix("language_model."): value
        for key, value in megatron.read_with_pytorch(saved(name))[1].items()
        if not key.startswith(("vision_tower.", "multi_modal_projector."))
    }
    assert theirs.keys() <= ours.keys()
    for key in filter(lambda key: torch.is_tensor(ours[key]), ours):
        pair = [read_rows_only(name, key, side[key]).float() for side in (ours, theirs)]
        assert torch.equal(*pair), key


# What Bridge's import has another value for, with the same maths.
FREE = {"should_pad_vocab", "make_vocab_size_divisible_by", "hetereogenous_dist_checkpoint"}
FREE |= {"moe_router_dtype", "transformer"}
ALSO_FREE = {
    "deepseek_v4": {"moe_router_pre_softmax", "seq_length", "is_hybrid_model"},
    "glm_moe_dsa": {"rope_type"},  # YaRN with a factor of 1
    "gemma3": {"interleaved_attn_pattern", "softmax_scale"},  # listed; rounded to fp32
    "gemma4": {"qk_layernorm", "softmax_scale"},  # its code sets both
    "gemma4_moe": {"interleaved_attn_pattern", "ffn_hidden_size"},
    "glm4_moe": {"moe_router_pre_softmax"},
    "gpt_oss": {"window_attn_skip_freq", "yarn_mscale", "yarn_mscale_all_dim"},
    "minimax_m2": {"moe_router_pre_softmax"},
    "nemotron_h": {"moe_router_pre_softmax", "moe_layer_freq"},
    "qwen3_next": {"experimental_attention_variant", "linear_attention_freq", "moe_layer_freq"}
    | {"ffn_hidden_size"},
}


@pytest.mark.parametrize("name", with_quick(list(ALSO_FREE), "gemma3", "gemma4", "deepseek_v4"))
def test_we_write_the_settings_that_bridge_wrote(name):
    chorus("convert", "--model", twin(name), *TOKENIZER, "--output", "ours")
    ours, theirs = read_settings("ours"), read_settings(saved(name))
    for level in (lambda model: model, lambda model: model.get("transformer", {})):
        written = {k: v for k, v in level(ours).items() if k not in FREE | ALSO_FREE[name]}
        assert written == {key: level(theirs)[key] for key in written}
    Path("ours/config.json").unlink()
    assert output(PATH, "ours") == output("--model", twin(name))


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("deepseek_v4", dict(csa_compress_rotary_base=1e4), "the config has 160000"),
        ("deepseek_v4", dict(csa_window_size=10), "the sliding_window"),
        ("deepseek_v4", dict(mhc_sinkhorn_iterations=3), "the hc_sinkhorn_iters"),
        ("glm_moe_dsa", dict(dsa_indexer_topk=9), "the index_topk"),
        ("glm_moe_dsa", dict(dsa_indexer_scoring_relu=False), "dsa_indexer_scoring_relu is"),
        ("gemma3", dict(rotary_base=[2e3, 1e5]), "rotary_base is"),
        ("gemma3", dict(rope_scaling_factor=8.0), "Megatron's rope amounts to"),
        ("gemma3", dict(interleaved_attn_pattern=[2, 1]), "the config has 1000"),
        ("gemma3", dict(interleaved_attn_pattern=[0, 0]), "one entry for each layer"),
        ("gemma3", dict(softmax_scale=0.5), "the query_pre_attn_scalar"),
        ("gemma4", dict(num_kv_shared_layers=0), "num_kv_shared_layers is 0"),
        ("gemma4", dict(final_logit_softcapping=30.0), "final_logit_softcapping is 30"),
        ("gemma4_moe", dict(attention_k_eq_v=False), "attention_k_eq_v is false"),
        ("gemma4_moe", dict(global_rotary_percent=0.5), "Megatron's rope amounts to"),
        ("gpt_oss", dict(activation_func_clamp_value=3.0), "the swiglu_limit"),
        ("gpt_oss", dict(activation_func="silu"), "activation_func is"),
        ("gpt_oss", dict(glu_linear_offset=0.0), "glu_linear_offset is"),
        ("ministral3", dict(hf_config=None), "llama_4_scaling_beta is 0"),
        ("nemotron_h", dict(activation_func="relu"), "the mlp_hidden_act"),
    ],
)
def test_a_config_that_departs_from_the_save_is_refused(name, changes, named):
    assert named in run(*changed(name, **changes), "--model", twin(name), code=1).stderr


def test_gemmas_norms_after_a_projection_keep_the_epsilon_that_bridge_gives_them():
    flags = changed("gemma3", layernorm_epsilon=0.1)
    run(*flags)
    edit_json(copy_model(twin("gemma3")) / "config.json", rms_norm_eps=0.1)
    reference = load_reference("model")
    for layer in reference.model.layers:
        layer.post_attention_layernorm.eps = layer.post_feedforward_layernorm.eps = 1e-5
    meta = json.loads(Path("out.jsonl").read_text().splitlines()[1])["response_meta"]
    ids = torch.tensor([token_rows([1, 40])[1]["prompt_token_ids"]])
    expected = reference(ids).logits[0, -1].log_softmax(-1)[meta["generated_token_ids"][0]]
    assert meta["logprobs"][0] == pytest.approx(expected.item(), abs=1e-4)
    assert "an epsilon of 1e-05" in chorus("convert", *flags, *TOKENIZER, "--output", "back").stderr


# Megatron has no setting for these.
BEYOND_BRIDGE = {"ministral3": "llama_4_scaling_beta", "phi3": "longrope"}
BEYOND_BRIDGE |= {"olmo2": "norms after", "olmo3": "norms after", "deepseek_v4": "compress_rates"}


@pytest.mark.parametrize("name", with_quick(OTHER_MODELS, "olmo3", "phi3"))
def test_there_and_back(tiny, name):
    done = chorus("convert", "--model", tiny / name, "--output", "there", "--tp", 2, "--pp", 2)
    assert Path("there", RUN_CONFIG).exists() != (name in BEYOND_BRIDGE)
    assert BEYOND_BRIDGE.get(name, "") in done.stderr
    assert output(PATH, "there") == output("--model", tiny / name)
    chorus("convert", PATH, "there", "--output", "back")
    ids = torch.arange(40)[None]
    assert torch.equal(load_reference("back")(ids).logits, load_reference(tiny / name)(ids).logits)
    if name == "deepseek_v4":
        return  # it comes back under its published names, which transformers does not save under
    ours, theirs = (
        safetensors.torch.load_file(Path(at, "model.safetensors")) for at in ("back", tiny / name)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
