"""A Megatron checkpoint gives the same bytes as its Hugging Face twin."""

import contextlib
import json
import os
import pickle
import random
import resource
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from support import megatron
from support.cli import DETAILS, chat, chorus, read_rows, token_rows, write_rows
from support.fake_hub import REPO, FakeHub
from support.machine import ROOT
from support.models import copy_model, edit_json, edit_weights, random_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = ROOT / "tests" / "samples" / "megatron"
BRIDGE, CORE, LEGACY = "llama_tp2_pp2", "llama_core013_tp2_pp2", "llama_legacy_tp2_pp2"
TOKENIZER = ["--tokenizer", SAMPLES / BRIDGE / "hf"]
ROWS = [{"prompt": "The capital of France is"}, chat("Hello there!"), *token_rows([1, 40])]
PATH = "--megatron-model-path"


def run(*flags, **options):
    arguments = [write_rows(ROWS), "out.jsonl", "--overwrite", *DETAILS, "--max-new-tokens", 8]
    return chorus("generate", *arguments, *flags, **options)


def output(*flags, **options):
    run(*flags, **options)
    return Path("out.jsonl").read_bytes()


def refusal(*flags, code=1):
    return run(*flags, code=code).stderr


def copy_sample(name):
    """Away from its twin. Returns the iteration's folder."""
    return next(copy_model(SAMPLES / name / "megatron", "saved").glob("iter_*"))


@pytest.mark.parametrize("name", [BRIDGE, CORE, LEGACY])
def test_what_megatron_wrote(name):
    twin = ["--model", SAMPLES / name / "hf"]
    expected = output(*twin)
    copy_sample(name)
    assert output(PATH, "saved", *twin) == expected
    assert output(PATH, "saved", *twin, "--tp", 2, "--pp", 2, ranks=4) == expected
    if name == CORE:
        assert "does not record its model's settings" in refusal(PATH, "saved", *TOKENIZER)
    else:
        assert output(PATH, "saved", *TOKENIZER) == expected
        assert output(PATH, "saved", *TOKENIZER, "--tp", 4, ranks=4) == expected


def test_config_and_tokenizer_are_found_without_flags():
    expected = output("--model", SAMPLES / BRIDGE / "hf")
    assert output(PATH, copy_sample(BRIDGE)) == expected  # the iteration has a tokenizer
    shutil.rmtree("saved")

    recorded = SAMPLES / LEGACY / "megatron"  # names the folder beside it
    assert output(PATH, recorded) == output("--model", SAMPLES / LEGACY / "hf")

    folder = copy_sample(CORE)
    shutil.copytree(SAMPLES / CORE / "hf", "saved", dirs_exist_ok=True)
    os.remove("saved/model.safetensors")
    expected = output("--model", SAMPLES / CORE / "hf")
    assert output(PATH, "saved") == output(PATH, f"{folder}/") == expected

    os.remove("saved/config.json")
    (folder / "run_config.yaml").write_text(f"model:\n  hf_model_id: {SAMPLES / CORE / 'hf'}\n")
    assert output(PATH, "saved") == expected


def test_only_small_files_come_from_the_hub():
    twin = SAMPLES / CORE / "hf"
    expected = output("--model", twin)
    folder = copy_sample(CORE)
    with contextlib.closing(FakeHub()) as hub:
        hub.publish({path.name: path.read_bytes() for path in twin.iterdir()})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "home", "HF_HUB_CACHE": "cache"}
        assert output(PATH, "saved", "--model", REPO, env=env) == expected
        (folder / "run_config.yaml").write_text(f"model:\n  hf_model_id: {REPO}\n")
        assert output(PATH, "saved", "--tp", 2, ranks=2, env=env) == expected
    assert hub.seen and not [seen for seen in hub.seen if "safetensors" in seen.path]


@pytest.mark.parametrize("name", [BRIDGE, LEGACY, "qwen3_moe_tp2_ep2"])
def test_tokenize(name):
    def tokenize(*flags):
        chorus("tokenize", write_rows(ROWS), "ids.jsonl", "--overwrite", *flags)
        return read_rows("ids.jsonl")

    flags = [] if name.startswith("llama") else TOKENIZER
    expected = tokenize("--model", SAMPLES / BRIDGE / "hf")
    assert tokenize(PATH, SAMPLES / name / "megatron", *flags) == expected


SHAPE = dict(vocab_size=521, hidden_size=32, num_hidden_layers=4, num_attention_heads=4)
SHAPE |= dict(max_position_embeddings=128, bos_token_id=0, eos_token_id=2, pad_token_id=None)
GATED = SHAPE | dict(num_key_value_heads=2, intermediate_size=48, head_dim=8, rms_norm_eps=1e-4)
GPT_ARGUMENTS = dict(
    num_layers=4,
    hidden_size=32,
    num_attention_heads=4,
    kv_channels=8,
    max_position_embeddings=128,
    padded_vocab_size=megatron.PADDED_VOCAB,
    ffn_hidden_size=128,
    group_query_attention=False,
    num_query_groups=1,
    bias_gelu_fusion=True,
    untie_embeddings_and_output_weights=False,
    params_dtype=torch.bfloat16,
)
ARGUMENTS = GPT_ARGUMENTS | dict(
    ffn_hidden_size=48,
    group_query_attention=True,
    num_query_groups=2,
    normalization="RMSNorm",
    norm_epsilon=1e-4,
    swiglu=True,
    position_embedding_type="rope",
    add_bias_linear=False,
    untie_embeddings_and_output_weights=True,
)
LLAMA3 = dict(rope_type="llama3", rope_theta=5e5, factor=32.0, low_freq_factor=1.0)
LLAMA3 |= dict(high_freq_factor=4.0, original_max_position_embeddings=8192)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=32, beta_fast=4.0)
# Each family's settings, as Hugging Face and as Megatron-LM state them.
FAMILIES = {
    "gpt2": (SHAPE, GPT_ARGUMENTS),
    "llama": (
        GATED | dict(attention_bias=True, mlp_bias=True, rope_parameters=LLAMA3),
        ARGUMENTS
        | dict(add_bias_linear=True, rotary_base=500000)
        | dict(use_rope_scaling=True, rope_scaling_factor=32.0),
    ),
    "mistral": (
        GATED | dict(sliding_window=7, rope_parameters=dict(rope_type="linear", factor=2.0)),
        ARGUMENTS | dict(window_size=(6, 0), rotary_seq_len_interpolation_factor=2),
    ),
    "qwen2": (
        GATED
        | dict(use_sliding_window=True, sliding_window=5)
        | dict(layer_types=["sliding_attention", "full_attention"] * 2),
        ARGUMENTS | dict(add_qkv_bias=True, window_size=(4, 0), window_attn_skip_freq=2),
    ),
    "qwen3": (
        GATED | dict(head_dim=12, tie_word_embeddings=True, rope_parameters=YARN),
        ARGUMENTS
        | dict(position_embedding_type="yarn", yarn_rotary_scaling_factor=4.0)
        | dict(yarn_original_max_position_embeddings=32, yarn_beta_fast=4.0)
        | dict(kv_channels=12, qk_layernorm=True, untie_embeddings_and_output_weights=False),
    ),
}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    for family, (settings, _) in FAMILIES.items():
        random_model(folder / family, SAMPLES / BRIDGE / "hf", family, **settings)
    return folder


def trained(twins, family):
    """Megatron's tensors and arguments."""
    tensors = megatron.whole_tensors(twins / family, groups=4 if family == "gpt2" else 2)
    return tensors, FAMILIES[family][1]


@pytest.mark.parametrize("family", FAMILIES)
def test_what_pytorch_wrote(twins, family):
    tensors, arguments = trained(twins, family)
    rng = random.Random(family)
    numbered = tensors if family == "gpt2" else megatron.singleton(tensors)
    megatron.save_torch_dist("stacked", megatron.stacked(tensors), arguments, rng)
    megatron.save_torch_dist(
        "numbered", numbered, arguments, rng, common_file=True, many_files=True
    )
    megatron.save_legacy("single", tensors, arguments)
    megatron.save_legacy("uneven", tensors, arguments, tp=4, stages=[(0, 1), (1, 4)])
    layers = [(i, i + 1) for i in range(4)]
    megatron.save_legacy("virtual", tensors, arguments, tp=2, stages=layers, virtual=2)

    expected = output("--model", twins / family)
    for folder in ["stacked", "numbered", "single", "uneven", "virtual"]:
        assert output(PATH, folder, *TOKENIZER) == expected, folder
    assert output(PATH, "stacked", *TOKENIZER, "--tp", 2, ranks=2) == expected
    assert output(PATH, "uneven", *TOKENIZER, "--tp", 2, "--no-deterministic", ranks=2) == output(
        "--model", twins / family, "--tp", 2, "--no-deterministic", ranks=2
    )


def test_many_files_and_none_of_the_optimizers(twins):
    megatron.save_torch_dist("saved", *trained(twins, "llama"), random.Random(0), many_files=True)
    places = pickle.loads(Path("saved/.metadata").read_bytes()).storage_data
    for index, place in places.items():
        if "optimizer" in index.fqn:
            Path("saved", place.relative_path).unlink()
    assert len(places) > len(os.listdir("saved")) > 120

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        assert output(PATH, "saved", *TOKENIZER) == output("--model", twins / "llama")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_zero_centred_norms(twins):
    tensors, arguments = trained(twins, "qwen3")
    scales = {k: (v.float() - 1).bfloat16() for k, v in tensors.items() if "norm" in k}
    megatron.save_legacy("saved", tensors | scales, arguments | dict(apply_layernorm_1p=True))

    def add_one(hf):
        hf |= {k: (v.float() - 1).bfloat16().float() + 1 for k, v in hf.items() if "norm" in k}

    edit_weights(copy_model(twins / "qwen3"), add_one)
    expected = output("--model", "model", "--dtype", "fp32")
    assert output(PATH, "saved", "--model", twins / "qwen3", "--dtype", "fp32") == expected


def test_zip64(twins, monkeypatch):
    megatron.save_legacy("saved", *trained(twins, "llama"))
    path = "saved/mp_rank_00/model_optim_rng.pt"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert output(PATH, "saved", *TOKENIZER) == output("--model", twins / "llama")


def test_iterations(twins):
    flags = [PATH, "saved", *TOKENIZER]
    expected = {}
    for name, family in [("iter_0000005", "llama"), ("iter_0000020", "gpt2"), ("release", "qwen2")]:
        megatron.save_legacy(f"saved/{name}", *trained(twins, family))
        expected[name] = output("--model", twins / family)

    def assert_picks(name, *more, **options):
        assert output(*flags, *more, **options) == expected[name]
        assert json.loads(Path("out.jsonl.run.json").read_text())["model"] == f"saved/{name}"

    assert_picks("iter_0000020")
    assert_picks("iter_0000005", "--iteration", 5, "--tp", 2, ranks=2)
    tracker = Path("saved/latest_checkpointed_iteration.txt")
    for text, name in [("5\n", "iter_0000005"), ("release", "release")]:
        tracker.write_text(text)
        assert_picks(name)

    assert "no iter_0000007; --iteration can be 5, 20" in refusal(*flags, "--iteration", 7)
    assert "is another save" in refusal(PATH, "saved/iter_0000005", "--iteration", 20)
    tracker.write_text("soon")
    assert "neither a number" in refusal(*flags)
    assert "not given" in refusal("--model", twins / "llama", "--iteration", 5, code=2)
    assert "no such folder" in refusal(PATH, "nowhere", code=2)
    assert "as --model" in refusal(PATH, twins / "llama")


def test_a_pickle_runs_nothing(twins):
    class Callback:
        def __reduce__(self):
            return os.mkdir, ("called",)

    tensors, arguments = trained(twins, "llama")
    megatron.save_legacy("saved", tensors, arguments | dict(callback=Callback()))
    assert output(PATH, "saved", *TOKENIZER) == output("--model", twins / "llama")
    assert not Path("called").exists()
    torch.load("saved/mp_rank_00/model_optim_rng.pt", weights_only=False)
    assert Path("called").exists()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (BRIDGE, "__2_0.distcp"),
        (BRIDGE, ".metadata"),
        (CORE, "__3_1.distcp"),
        (LEGACY, "mp_rank_00_000/model_optim_rng.pt"),
        (LEGACY, "mp_rank_01_001/model_optim_rng.pt"),
    ],
)
def test_a_broken_file_is_named(name, file):
    path = copy_sample(name) / file
    flags = [PATH, "saved", "--model", SAMPLES / name / "hf"]
    os.truncate(path, path.stat().st_size // 2)
    message = refusal(*flags)
    assert str(path) in message and "truncated" in message
    path.unlink()
    assert f"{path} is missing" in refusal(*flags)


def test_a_damaged_index():
    path = copy_sample(BRIDGE) / ".metadata"
    original = path.read_bytes()
    key = "decoder.layers.mlp.linear_fc2.weight"

    def refusal_after(edit):
        index = pickle.loads(original)
        edit(index, index.state_dict_metadata[key])
        path.write_bytes(pickle.dumps(index))
        return refusal(PATH, "saved")

    def move_files(index, _):
        for place in index.storage_data.values():
            place.relative_path = "../" + place.relative_path

    assert "leave a gap" in refusal_after(lambda _, tensor: tensor.chunks.pop())
    assert "is in no file" in refusal_after(lambda index, _: index.storage_data.clear())
    assert "is not a file of this folder" in refusal_after(move_files)
    assert "int8" in refusal_after(lambda _, t: setattr(t.properties, "dtype", torch.int8))
    assert "not what .metadata says" in refusal_after(
        lambda _, tensor: setattr(tensor.properties, "dtype", torch.float16)
    )


def test_another_model_is_refused(twins):
    megatron.save_legacy("saved", *trained(twins, "qwen2"))
    assert "rotary_base is" in refusal(PATH, "saved", "--model", twins / "llama")
    as_the_config_says = ["--config-overrides", '{"rope_theta": 1e4, "sliding_window": 7}']
    assert "has no use for tensor decoder.layers.0.self_attention.linear_qkv.bias" in refusal(
        PATH, "saved", "--model", twins / "mistral", *as_the_config_says
    )
    assert "linear_proj.bias, which the config calls for, is missing" in refusal(
        PATH, "saved", "--model", twins / "llama", *as_the_config_says
    )
    assert "has shape [96, 32], and the config calls for [80, 32]" in refusal(
        PATH, "saved", *TOKENIZER, "--config-overrides", '{"intermediate_size": 40}'
    )


def test_a_tokenizer_that_is_too_small_is_refused():
    small = ["--tokenizer", ROOT / "tests/fixtures/checkpoint_v1/hf/tokenizer.json"]
    assert "has 768 rows" in refusal(PATH, SAMPLES / LEGACY / "megatron", *small)


def test_a_checkpoint_given_as_a_model_gets_a_hint():
    assert PATH in refusal("--model", SAMPLES / BRIDGE / "megatron", code=2)


def test_config_overrides():
    edit_json(copy_model(SAMPLES / BRIDGE / "hf") / "config.json", rms_norm_eps=0.5)
    overrides = ["--config-overrides", '{"rms_norm_eps": 0.5}']
    assert output(PATH, SAMPLES / BRIDGE / "megatron", *overrides) == output("--model", "model")


def test_other_maths_is_refused_by_name():
    path = copy_sample(BRIDGE) / "run_config.yaml"
    original = path.read_text()
    twin = ["--model", SAMPLES / BRIDGE / "hf"]
    for old, new, flags, message in [
        ("rotary_interleaved: false", "rotary_interleaved: true", twin, "rotary_interleaved is"),
        ("rotary_percent: 1.0", "rotary_percent: 0.5", twin, "rotary_percent is 0.5"),
        ("softmax_type: vanilla", "softmax_type: learnable", twin, "softmax_type is"),
        ("softmax_scale: null", "softmax_scale: 0.1", [], "softmax_scale is 0.1"),
        ("functional.silu", "functional.mish", [], 'hidden_act is "mish"'),
        ("GPTModelProvider", "GemmaModelProvider", [], "GemmaModelProvider"),
        ("normalization: RMSNorm", "normalization: LayerNorm", [], "layer_norm_bias, which the"),
        ("\nmodel:", "\nmodel: [", [], "run_config.yaml: yaml-cpp: error at line"),
    ]:
        path.write_text(original.replace(old, new))
        assert message in refusal(PATH, "saved", *flags)
