"""The settings of Megatron-LM 0.21 and Bridge 0.8, as they write them and as chorus does."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from support import megatron
from support.cli import DETAILS, chat, chorus, read_rows, token_rows, write_rows
from support.machine import ROOT
from support.megatron_fields import HARMLESS, REFUSED, USED
from support.models import assert_matches_transformers, copy_model, edit_json, load_reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = ROOT / "tests" / "samples" / "megatron"
LLAMA, QWEN3 = "llama_tp2_pp2", "qwen3_moe_tp2_ep2"
DEEPSEEK, QWEN35 = "deepseek_v3_pp2_ep2", "qwen3_5_moe_tp2"
HYBRID = SAMPLES / "qwen3_5_moe_bridge08" / "megatron"
RUN_CONFIG = "iter_0000000/run_config.yaml"
# What Bridge 0.8 wrote for each sample's twin.
WRITTEN = {
    LLAMA: SAMPLES / "run_configs" / "llama_bridge08.yaml",
    QWEN3: SAMPLES / "run_configs" / "qwen3_moe_bridge08.yaml",
    DEEPSEEK: SAMPLES / "run_configs" / "deepseek_v3_bridge08.yaml",
    QWEN35: HYBRID / RUN_CONFIG,
}
MEGATRON_LM = SAMPLES / "run_configs" / "llama_lm021.yaml"
ROWS = [chat("Hello there!"), *token_rows([1, 40])]
PATH = "--megatron-model-path"
TOKENIZER = ["--tokenizer", SAMPLES / LLAMA / "hf"]


def run(*flags, **options):
    arguments = [write_rows(ROWS), "out.jsonl", "--overwrite", *DETAILS, "--max-new-tokens", 6]
    return chorus("generate", *arguments, "--dtype", "fp32", "--threads", 1, *flags, **options)


def output(*flags, **options):
    run(*flags, **options)
    return Path("out.jsonl").read_bytes()


def twin(name):
    return ["--model", SAMPLES / name / "hf"]


def read_yaml(path):
    return yaml.load(Path(path).read_text(), yaml.CSafeLoader)


def flat(run_config):
    return run_config["model"] | run_config["model"].get("transformer", {})


def saved(name, source=None, **changes):
    """The sample's weights under a newer run_config.yaml, with those settings changed."""
    if not Path("saved").exists():
        copy_model(HYBRID if name == QWEN35 else SAMPLES / name / "megatron", "saved")
    settings = read_yaml(source or WRITTEN[name])
    model = settings["model"]
    for key, value in changes.items():
        (model if key in model else model["transformer"])[key] = value
    Path("saved", RUN_CONFIG).write_text(yaml.dump(settings, Dumper=yaml.CSafeDumper))
    return [PATH, "saved", *TOKENIZER]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        *WRITTEN.items(),
        (DEEPSEEK, SAMPLES / "run_configs" / "deepseek_v3_provider_bridge08.yaml"),
        (LLAMA, MEGATRON_LM),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_todays_run_configs(name, source):
    flags = saved(name, source)
    expected = output(*flags)
    assert_matches_transformers(SAMPLES / name / "hf", "out.jsonl")
    assert output(*flags, *twin(name)) == expected


def test_the_hybrid_qwen_on_several_ranks():
    assert output(PATH, HYBRID, "--tp", 2, "--ep", 2, ranks=2) == output(*twin(QWEN35))


def test_padding_is_never_sampled():
    assert flat(read_yaml(MEGATRON_LM))["vocab_size"] == 768
    saved(LLAMA, MEGATRON_LM)
    # The tokenizer is the one that the file records, a folder "hf".
    shutil.rmtree("saved/iter_0000000/tokenizer")
    copy_model(SAMPLES / LLAMA / "hf", "hf")
    run(PATH, "saved", "--temperature", 100, "--top-k", 0, "--max-new-tokens", 50, "--ignore-eos")
    assert (
        max(max(row["response_meta"]["generated_token_ids"]) for row in read_rows("out.jsonl"))
        < 521
    )
    chorus("convert", PATH, "saved", "--output", "back")
    assert json.loads(Path("back/config.json").read_text())["vocab_size"] == 521


def test_megatron_lm_keeps_yarn_in_its_arguments():
    arguments = dict(position_embedding_type="yarn", rotary_scaling_factor=4.0, mscale=2.0)
    arguments |= dict(yarn_original_max_position_embeddings=32, mscale_all_dim=0.0)
    tensors = megatron.read_tensors(SAMPLES / LLAMA / "megatron")
    megatron.save_torch_dist("saved/iter_0000000", tensors, arguments, random.Random(0))
    run(*saved(LLAMA, MEGATRON_LM, position_embedding_type="yarn"))
    rope = dict(rope_type="yarn", rope_theta=5e4, factor=4.0, original_max_position_embeddings=32)
    rope["attention_factor"] = 1 + 0.1 * 2.0 * torch.tensor(4.0).log().item()  # _yarn_get_mscale
    edit_json(copy_model(SAMPLES / LLAMA / "hf") / "config.json", rope_parameters=rope)
    assert_matches_transformers("model", "out.jsonl")


@pytest.mark.parametrize(
    ("name", "pattern"), [(LLAMA, "*-*-|*-*-"), (QWEN3, "*E*E*E/*E"), (DEEPSEEK, "+-+E")]
)
def test_any_family_as_a_hybrid_stack(name, pattern):
    tensors = {}
    for key, tensor in megatron.read_tensors(SAMPLES / name / "megatron").items():
        if match := megatron.LAYER.match(key):
            layer = 2 * int(match[1]) + match[2].startswith(("mlp.", "pre_mlp_"))
            key = f"decoder.layers.{layer}.{match[2]}"
        tensors[key.replace("final_layernorm", "final_norm")] = tensor
    megatron.save_torch_dist("saved/iter_0000000", tensors, dict(seed=1), random.Random(0))
    twins = "BridgeHybridMLAModelConfig" if name == DEEPSEEK else "BridgeHybridModelConfig"
    changes = dict(_target_="megatron.bridge.models.hybrid.model_config." + twins)
    changes |= dict(hybrid_layer_pattern=pattern, is_hybrid_model=True, moe_layer_freq=1)
    changes |= dict(num_layers=len(re.sub(r"\||/.*", "", pattern)))
    assert output(*saved(name, **changes)) == output(*twin(name))


def every_field():
    """Those of TransformerConfig, its subclass for latent attention, and the models' configs."""
    files = [*WRITTEN.values(), MEGATRON_LM]
    return {key: value for file in files for key, value in flat(read_yaml(file)).items()}


def test_every_field_has_been_judged():
    fields = every_field().keys() - {"transformer"}
    assert len(fields) > 400
    assert sorted(fields - REFUSED.keys() - USED - HARMLESS) == []
    assert sorted((REFUSED.keys() | USED | HARMLESS) - fields) == []
    assert len(REFUSED) + len(USED) + len(HARMLESS) == len(fields)


def test_fields_that_change_the_maths_are_refused_by_name():
    for key, value in REFUSED.items():
        flags = saved(QWEN3, **{key: value})
        for more in ([], twin(QWEN3)):
            assert f"run_config.yaml: {key} is " in run(*flags, *more, code=1).stderr


def test_harmless_fields_are_not_refused():
    fields = every_field()
    changes = {key: not fields[key] if isinstance(fields[key], bool) else 3 for key in HARMLESS}
    assert output(*saved(QWEN3, **changes)) == output(*twin(QWEN3))


def test_custom_code_and_adapters_are_refused_by_name():
    spec = {"_target_": "megatron.core.transformer.spec_utils.ModuleSpec"}
    theirs = {"_call_": False, "_target_": "lab.layers.Attention"}
    olmoe = {"_call_": False, "_target_": "megatron.bridge.models.olmoe.olmoe_layer_spec"}
    falcon = "megatron.bridge.models.falcon_h1.falconh1_provider.FalconH1ModelProvider"
    for changes, name in [
        (dict(transformer_layer_spec=olmoe), "olmoe_layer_spec"),
        (dict(transformer_layer_spec=spec | dict(submodules=spec | dict(module=theirs))), "Attent"),
        (dict(_target_=falcon), "FalconH1ModelProvider"),
    ]:
        assert name in run(*saved(LLAMA, **changes), code=1).stderr
    flags = saved(LLAMA)
    path = Path("saved", RUN_CONFIG)
    path.write_text(path.read_text().replace("peft: null", "peft: {_target_: LoRA}"))
    assert "the save is an adapter" in run(*flags, code=1).stderr


def test_a_value_head_is_refused_by_name():
    tensors = megatron.read_tensors(SAMPLES / LLAMA / "megatron")
    wrapped = {"module." + key: tensor for key, tensor in tensors.items()}
    megatron.save_torch_dist("wrapped", wrapped, dict(seed=1), random.Random(0))
    assert output(PATH, "wrapped", *twin(LLAMA)) == output(*twin(LLAMA))
    tensors["value_head.weight"] = torch.ones(1, 64)
    megatron.save_torch_dist("critic", tensors, dict(seed=1), random.Random(0))
    assert "tensor value_head.weight" in run(PATH, "critic", *twin(LLAMA), code=1).stderr


@pytest.mark.parametrize(
    ("name", "setting", "value", "key", "configs"),
    [
        (LLAMA, "rotary_base", 1e6, "rope_theta", 5e4),
        (LLAMA, "layernorm_epsilon", 1e-3, "rms_norm_eps", 1e-6),
        (LLAMA, "activation_func", "relu", "hidden_act", "silu"),
        (LLAMA, "seq_len_interpolation_factor", 2, "rope_parameters", {"rope_type": "default"}),
        (QWEN3, "window_size", [7, 0], "sliding_window", None),
        (QWEN3, "moe_router_topk", 2, "num_experts_per_tok", 3),
        (QWEN3, "moe_router_pre_softmax", True, "norm_topk_prob", True),
        (DEEPSEEK, "moe_router_topk_scaling_factor", 1.5, "routed_scaling_factor", 2.5),
        (DEEPSEEK, "moe_router_group_topk", 3, "topk_group", 2),
    ],
)
def test_a_config_that_departs_from_the_save_needs_an_override(name, setting, value, key, configs):
    flags = [*saved(name, **{setting: value}), *twin(name)]
    assert f"give --config-overrides the {key}" in run(*flags, code=1).stderr
    overrides = ["--config-overrides", json.dumps({key: configs})]
    assert output(*flags, *overrides) == output(*twin(name))


def test_the_latents_get_the_epsilon_that_megatron_gave_them(monkeypatch):
    flags = saved(DEEPSEEK, layernorm_epsilon=0.1)
    run(*flags)
    model = copy_model(SAMPLES / DEEPSEEK / "hf")
    norm = type(load_reference(model).model.norm)
    start = norm.__init__
    monkeypatch.setattr(norm, "__init__", lambda self, size, eps=0: start(self, size, 0.1))
    assert_matches_transformers(model, "out.jsonl")
    assert "an epsilon of 0.1" in chorus("convert", *flags, "--output", "back").stderr


@pytest.mark.parametrize("name", WRITTEN)
def test_convert_writes_the_settings_that_bridge_does(name):
    chorus("convert", *twin(name), "--output", "saved")
    ours, theirs = read_yaml(Path("saved", RUN_CONFIG)), read_yaml(WRITTEN[name])
    # Bridge's import pads nothing, trains with its own dropout, and ends a pattern with "/".
    free = {"should_pad_vocab", "make_vocab_size_divisible_by", "attention_dropout", "transformer"}
    free |= {"hetereogenous_dist_checkpoint"}
    if name == QWEN35:
        theirs["model"]["hybrid_layer_pattern"] = theirs["model"]["hybrid_layer_pattern"][:-1]
        free |= {"ffn_hidden_size"}  # of a dense MLP, which no layer has
    if name == QWEN3:
        free |= {"ffn_hidden_size", "moe_router_dtype"}
    if name == DEEPSEEK:
        del theirs["model"]["transformer_layer_spec"]["_args_"]
    for level in (lambda file: file["model"], lambda file: file["model"]["transformer"]):
        written = {key: value for key, value in level(ours).items() if key not in free}
        assert written == {key: level(theirs)[key] for key in written}
    assert ours["tokenizer"].items() <= read_yaml(WRITTEN[LLAMA])["tokenizer"].items()


@pytest.mark.parametrize(
    "family", ["gpt2", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe", "qwen3_5"]
)
def test_the_written_settings_alone_describe_the_model(tiny, family):
    chorus("convert", "--model", tiny / family, "--output", "saved")
    Path("saved/config.json").unlink()
    run(PATH, "saved")
    assert_matches_transformers(tiny / family, "out.jsonl")


@pytest.mark.parametrize(
    ("family", "what"), [("granite_dense", "embedding_multiplier"), ("llama", "type llama3")]
)
def test_bridge_gets_no_settings_that_would_build_another_model(tiny, family, what):
    assert what in chorus("convert", "--model", tiny / family, "--output", "saved").stderr
    assert not Path("saved", RUN_CONFIG).exists()
