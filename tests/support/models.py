"""Makes model folders for tests, and checks results against transformers."""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import check_output
import safetensors.torch
import tiny_models
import torch
import transformers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_MODELS = [SMOLLM, "openai-community/gpt2", "ibm-granite/granite-4.0-350m"]


def random_model(folder, tokenizer_from, model_type, **settings):
    """A tiny model with other settings than those of tiny_models.py."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    tiny_models.randomize(model)
    model.bfloat16().save_pretrained(folder)
    check_output.load_tokenizer(tokenizer_from).save_pretrained(folder)
    return Path(folder)


def copy_model(source, name="model"):
    return Path(shutil.copytree(source, name))


def edit_json(path, **changes):
    """Sets keys of a JSON file; a value of ... removes one."""
    settings = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({k: v for k, v in settings.items() if v is not ...}))


def edit_weights(folder, edit):
    """Calls `edit` on the dict of tensors, and saves it."""
    path = Path(folder) / "model.safetensors"
    tensors = {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}
    edit(tensors)
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})


def load_reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def assert_matches_transformers(model, results, *flags):
    """Runs check_output.py, in this process so that torch is imported once."""
    with mock.patch.object(sys, "argv", ["check_output.py", str(model), str(results), *flags]):
        assert check_output.main() == 0
