"""Weights and settings in the other forms that models are saved in, and what comes beside them."""

import contextlib
import json
import os
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from support.cli import DETAILS, chorus, generate, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.fake_hub import REPO, FakeHub
from support.models import (
    assert_matches_transformers,
    copy_model,
    edit_json,
    edit_weights,
    load_reference,
)

ROWS = token_rows([4, 60])
FLAGS = [*DETAILS, "--dtype", "fp32", "--max-new-tokens", 5]


def output(model, *flags, **options):
    return generate(model, ROWS, *FLAGS, *flags, **options).data


def refusal(model, *flags):
    return chorus("generate", "--model", model, *flags, code=1).stderr


def take_weights(model):
    tensors = safetensors.torch.load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    return tensors


def as_views(tensors):
    """The same values at an offset in their storages, with their last two axes in either order."""
    for i, (name, tensor) in enumerate(tensors.items()):
        if tensor.dim() > 1 and i % 2:
            tensors[name] = torch.stack([tensor.mT * 2, tensor.mT]).contiguous()[1].mT
        else:
            tensors[name] = torch.stack([tensor + 1, tensor], -1)[..., 1]
    return tensors


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("family", ["gpt2", "llama", "granite_hybrid"])
def test_pytorch_model_bin(tiny, family, zipped):
    model = copy_model(tiny / family)
    # A state dict has tied weights under both names, and old ones have buffers of other types.
    state = load_reference(model).bfloat16().state_dict()
    if family == "gpt2":
        state["transformer.h.0.attn.bias"] = torch.ones(1, 1, 8, 8, dtype=torch.bool)
        state["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    if family == "granite_hybrid":
        state = as_views(take_weights(copy_model(model, "other")))
    take_weights(model)
    torch.save(state, model / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    expected = output(model)
    assert_matches_transformers(model, "out.jsonl")
    if zipped:
        assert output(model, "--tp", 2, ranks=2) == expected


def test_shards_of_pytorch_model_bin_on_every_axis_and_converted(tiny):
    model = copy_model(tiny / "qwen3_moe")
    tensors = as_views(take_weights(model))
    files = {name: f"pytorch_model-{i % 3 + 1:05}-of-00003.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        # The archive's top folder keeps the name that the file was saved under.
        torch.save({k: v for k, v in tensors.items() if files[k] == file}, "modèle.bin")
        os.rename("modèle.bin", model / file)
    index = dict(metadata={}, weight_map=files)
    (model / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    expected = output(model)
    assert_matches_transformers(model, "out.jsonl")
    assert output(model, "--pp", 2, "--tp", 2, "--ep", 2, ranks=4) == expected
    chorus("convert", "--model", model, "--to", "hf", "--output", "back")
    back = safetensors.torch.load_file("back/model.safetensors")
    assert back.keys() == tensors.keys() and all(back[k].equal(tensors[k]) for k in tensors)
    (model / "pytorch_model-00002-of-00003.bin").unlink()
    assert "pytorch_model-00002-of-00003.bin" in refusal(model)


def test_fp8_in_pytorch_model_bin(llama):
    model, name = copy_model(llama), "model.layers.1.mlp.up_proj.weight"
    tensors = take_weights(model)
    codes = (tensors[name].float() * 64).to(torch.float8_e4m3fn)
    torch.save(tensors | {name: codes.float() / 64}, model / "pytorch_model.bin")
    plain = copy_model(model, "plain")
    tensors |= {name: codes, name + "_scale": torch.tensor([1 / 64])}
    tensors[name + "_zero_point"] = torch.zeros(1)
    torch.save(tensors, model / "pytorch_model.bin")
    edit_json(model / "config.json", quantization_config=dict(quant_method="fbgemm_fp8"))
    output(model)
    assert_matches_transformers(plain, "out.jsonl")


def test_a_bin_is_data_and_goes_after_safetensors(llama):
    class Callback:
        def __reduce__(self):
            return os.mkdir, ("called",)

    model = copy_model(llama)
    path = model / "pytorch_model.bin"
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert output(model) == output(llama)
    tensors = take_weights(model)
    assert "git lfs pull" in refusal(model)
    torch.save(tensors | {"callback": Callback()}, path)
    assert "tensor callback" in refusal(model) and not Path("called").exists()
    torch.save({"state_dict": tensors}, path)
    assert f"{path} is not a dict of tensors" in refusal(model)
    for zipped in (False, True):
        torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
        os.truncate(path, path.stat().st_size - 3000)
        assert f"{path}: it is truncated" in refusal(model)
    torch.save(tensors, "whole.bin")
    with zipfile.ZipFile("whole.bin") as whole, zipfile.ZipFile(path, "w") as packed:
        for name in whole.namelist():
            packed.writestr(name, whole.read(name), zipfile.ZIP_DEFLATED, 1)
    assert "is compressed" in refusal(model)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "_orig_mod."),
        ("", "module."),
        ("", "module._orig_mod."),
        ("layers.1.", "layers.1._checkpoint_wrapped_module._orig_mod."),
    ],
)
def test_the_names_of_wrapped_models(tiny, old, new):
    model = copy_model(tiny / "mixtral")
    tensors = {k.replace(old, new, 1): v for k, v in take_weights(model).items()}
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    output(model)
    assert_matches_transformers(tiny / "mixtral", "out.jsonl")


def test_rope_keys_that_transformers_ignores(tiny):
    model = copy_model(tiny / "qwen3")
    # As DeepSeek-R1-0528-Qwen3-8B has it.
    yarn = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=32)
    yarn |= dict(attn_factor=0.8782488562869419, extrapolation_factor=1.0)
    edit_json(model / "config.json", rope_parameters=..., rope_theta=1e6, rope_scaling=yarn)
    output(model)
    assert_matches_transformers(model, "out.jsonl")
    typo = ["--config-overrides", '{"rope_scaling": {"facter": 2}}']
    assert "facter has no effect" in generate(model, ROWS, *FLAGS, *typo).stderr


def test_gpt2_under_the_other_families_names(tiny):
    model = copy_model(tiny / "gpt2")
    edit_json(model / "config.json", num_attention_heads=2)
    assert output(model) != output(tiny / "gpt2")
    output(model)
    assert_matches_transformers(model, "out.jsonl")


def dynamic_model(llama):
    model = copy_model(llama)
    rope = dict(rope_type="dynamic", rope_theta=100.0, factor=4.0)
    edit_json(model / "config.json", rope_parameters=rope, max_position_embeddings=40)
    return model


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_dynamic_rope_follows_each_rows_own_length(llama, device):
    options = emulated() if device == "cuda" else {}
    model = dynamic_model(llama)
    # They share a start. One stays within the usual length, one outgrows it, and two start past it.
    ids = token_rows([90])[0]["prompt_token_ids"]
    rows = [{"prompt_token_ids": ids[:length]} for length in (90, 20, 37, 70)]
    flags = [*DETAILS, "--dtype", "fp32", "--max-new-tokens", 8, "--ignore-eos"]
    flags += ["--skip-prompt-log-probs", "--max-batch-tokens", 64, "--max-batch-size", 4]
    job = generate(model, rows, *flags, *(CUDA if options else []), **options)
    results = job.meta("generated_token_ids"), job.meta("logprobs")
    for row, tokens, logprobs in zip(rows, *results, strict=True):
        # A fresh model, as transformers keeps the frequencies of the longest row that it has seen.
        done = load_reference(model).generate(
            torch.tensor([row["prompt_token_ids"]]),
            transformers.GenerationConfig(
                max_new_tokens=8, eos_token_id=-1, output_logits=True, return_dict_in_generate=True
            ),
        )
        assert tokens == done.sequences[0, -8:].tolist()
        expected = torch.cat(done.logits).log_softmax(-1)[range(8), tokens]
        assert logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    if not options:
        assert generate(model, rows, *flags, "--tp", 2, "--pp", 2, ranks=4).data == job.data
        assert generate(model, rows, *flags, "--max-batch-size", 1).data == job.data


def test_dynamic_rope_scores_a_text_as_one_pass_does(llama):
    model = dynamic_model(llama)
    rows = token_rows([100, 161])
    job = generate(model, rows, *FLAGS)
    assert job.meta("finish_reason")[1] == "skipped"
    ids = torch.tensor(rows[0]["prompt_token_ids"])
    expected = load_reference(model)(ids[None]).logits[0].log_softmax(-1)[range(99), ids[1:]]
    assert job.meta("prompt_logprobs")[0][-99:] == pytest.approx(expected.tolist(), abs=1e-4)


def assert_always_refused(model, name):
    rows = write_rows([{"prompt": "Hi", "continuation": " there"}])
    for command in (["generate", rows], ["score", rows], ["convert", "--output", "saved"]):
        assert name in chorus(*command, "--model", model, code=1).stderr


def test_a_reward_model_is_refused(llama):
    model = copy_model(llama)
    reward = transformers.AutoModelForSequenceClassification.from_pretrained(llama, num_labels=1)
    reward.save_pretrained(model)
    assert_always_refused(model, "LlamaForSequenceClassification")
    edit_json(model / "config.json", architectures=["LlamaForCausalLM"])
    assert_always_refused(model, "score.weight")
    chorus("tokenize", "--model", model, "--prompt", "Hi")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("adapter_config.json", '{"peft_type": "LORA"}'),
        ("readout.safetensors", ""),
        ("value_head.safetensors", ""),
        ("judge_config.json", "{}"),
        ("decision_config.json", '{"codes": ["A", "B"]}'),
    ],
)
def test_an_adapter_or_a_head_beside_the_weights_is_refused(llama, file, content):
    model = copy_model(llama)
    (model / file).write_text(content)
    assert_always_refused(model, file)
    (model / "config.json").unlink()
    assert file in refusal(model)


def test_an_adapter_on_the_hub_is_refused_before_a_download(llama):
    files = {path.name: path.read_bytes() for path in llama.iterdir()}
    with contextlib.closing(FakeHub()) as hub:
        hub.publish(files | {"adapter_config.json": b"{}"})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "home", "HF_HUB_CACHE": "cache"}
        assert "adapter_config.json" in chorus("generate", "--model", REPO, env=env, code=1).stderr
    assert not [seen for seen in hub.seen if "safetensors" in seen.path]


@pytest.mark.parametrize(
    "name",
    [
        "lm_head.bias",
        "v_head.summary.weight",
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_proj.lora_A.weight",
        "model.layers.0.self_attn.sinks",
        "model.layers.9.input_layernorm.weight",
    ],
)
def test_an_unused_tensor_is_refused(llama, name):
    model = copy_model(llama)
    edit_weights(model, lambda tensors: tensors.update({name: torch.ones(4)}))
    _, report = transformers.AutoModelForCausalLM.from_pretrained(model, output_loading_info=True)
    assert name in report["unexpected_keys"]
    assert_always_refused(model, name)


def test_what_cannot_change_a_result_is_passed_over(llama):
    model = copy_model(llama)
    spare = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.rotary_emb.cos_cached"]
    spare += ["mtp.fc.weight", "model.visual.head.weight", "model.layers.0.self_attn.k_scale"]
    edit_weights(model, lambda tensors: tensors.update({name: torch.ones(4) for name in spare}))
    for file in ("medusa_lm_head.safetensors", "training_args.bin", "adapter_model.safetensors"):
        (model / file).write_text("")
    edit_json(model / "config.json", unsloth_version="1", pretraining_tp=2, num_labels=1)
    job = generate(model, ROWS, *FLAGS)
    assert "no use" not in job.stderr
    assert_matches_transformers(llama, "out.jsonl")


def test_fewer_layers_only_by_the_users_choice(llama):
    model = copy_model(llama)
    edit_json(model / "config.json", num_hidden_layers=3)
    assert "no use for tensor model.layers.3." in refusal(model)
    output(llama, "--config-overrides", '{"num_hidden_layers": 3}')
    assert_matches_transformers(model, "out.jsonl")
