"""A Llama model's shape: the work that a job needs at it, and a model with random weights."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workloads import Request

WEIGHT_BYTES = 2  # bf16


@dataclass(frozen=True)
class Shape:
    """The embeddings are tied."""

    vocabulary: int
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int

    def layer_matrices(self) -> dict[str, tuple[int, int]]:
        kv = self.hidden // self.heads * self.kv_heads
        return {
            "self_attn.q_proj": (self.hidden, self.hidden),
            "self_attn.k_proj": (kv, self.hidden),
            "self_attn.v_proj": (kv, self.hidden),
            "self_attn.o_proj": (self.hidden, self.hidden),
            "mlp.gate_proj": (self.mlp, self.hidden),
            "mlp.up_proj": (self.mlp, self.hidden),
            "mlp.down_proj": (self.hidden, self.mlp),
        }


SHAPES = {
    "smollm2-135m": Shape(49152, hidden=576, mlp=1536, layers=30, heads=9, kv_heads=3),
    "tiny": Shape(30000, hidden=64, mlp=128, layers=2, heads=1, kv_heads=1),
}


@dataclass(frozen=True)
class Work:
    flops: int
    weight_bytes: int


def work_needed(shape: Shape, requests: Sequence[Request]) -> Work:
    """What a perfect engine does: each shared prefix once, and logits only to choose a token."""
    prefixes: dict[tuple[int, int], int] = {}  # (shorter prefix, next token) -> prefix
    contexts = []  # for each token that passes the layers, how many keys it attends to
    for prompt, count in requests:
        prefix = -1
        for position, token in enumerate(prompt):
            if (prefix, token) not in prefixes:
                prefixes[prefix, token] = len(prefixes)
                contexts.append(position + 1)
            prefix = prefixes[prefix, token]
        contexts += range(len(prompt) + 1, len(prompt) + count)  # the last token is never fed

    body = shape.layers * sum(rows * columns for rows, columns in shape.layer_matrices().values())
    head = shape.vocabulary * shape.hidden
    attention = 2 * shape.layers * shape.hidden * sum(contexts)  # scores, then values
    counts = [count for _, count in requests]
    return Work(
        flops=2 * (body * len(contexts) + attention + head * sum(counts)),
        # Every step reads every weight, and the longest answer sets the number of steps.
        weight_bytes=max(counts) * (body + head) * WEIGHT_BYTES,
    )


def write_tokenizer(vocabulary: int, path: Path) -> None:
    """Byte-level BPE: the 256 bytes, and as many pairs of them as fill the vocabulary."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, second) for first in alphabet for second in alphabet]
    merges = merges[: vocabulary - len(alphabet)]
    pieces = alphabet + [first + second for first, second in merges]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(path), pretty=False)


def write_weights(shape: Shape, path: Path) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)

    def matrix(rows: int, columns: int) -> torch.Tensor:
        return (0.02 * torch.randn(rows, columns)).bfloat16()

    weights = {"model.embed_tokens.weight": matrix(shape.vocabulary, shape.hidden)}
    norms = ["model.norm"]
    for layer in (f"model.layers.{i}" for i in range(shape.layers)):
        weights |= {f"{layer}.{k}.weight": matrix(*v) for k, v in shape.layer_matrices().items()}
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    weights |= {f"{norm}.weight": torch.ones(shape.hidden).bfloat16() for norm in norms}
    save_file(weights, path, metadata={"format": "pt"})


def write_model(shape: Shape, folder: Path) -> None:
    """Does nothing if `folder` already holds this model."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "hidden_act": "silu",
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100000.0,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    text = json.dumps(config, indent=2)
    config_path = folder / "config.json"
    if config_path.exists() and config_path.read_text() == text:
        return
    folder.mkdir(parents=True, exist_ok=True)
    config_path.unlink(missing_ok=True)
    write_tokenizer(shape.vocabulary, folder / "tokenizer.json")
    write_weights(shape, folder / "model.safetensors")
    config_path.write_text(text)  # last, so that it marks a whole model
