"""Model folders without weights, at the shapes that `chorus doctor --bench` has built in."""

import json
from pathlib import Path

from gpu_check import ROOT

CONFIGS = {path.stem: path for path in sorted((ROOT / "session/op_bench/models").glob("*.json"))}

# Only a whole job has this shape.
JOB_CONFIGS = {"llama-3.1-8b": Path(__file__).with_name("llama-3.1-8b.json")}

# The emulator takes the same kinds of layers at these sizes.
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts": 4,
    "n_routed_experts": 16,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 1,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}


def write_config(name: str, folder: Path, tiny: bool) -> int:
    """Returns the size of the vocabulary."""
    config = json.loads((CONFIGS | JOB_CONFIGS)[name].read_text())
    if tiny:
        config |= {key: size for key, size in TINY.items() if key in config}
        if "linear_num_key_heads" in config:
            config["full_attention_interval"] = 2
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return int(config["vocab_size"])
