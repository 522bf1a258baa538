"""Writes Megatron checkpoints with PyTorch, from a Hugging Face model's folder."""

import argparse
import io
import itertools
import json
import re
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata, planner

PADDED_VOCAB = 640
LAYER = re.compile(r"decoder\.layers\.(\d+)\.(.*)")
EXPERTS = "mlp.experts.experts."
# The runs of a recurrent layer's fused tensors, in the order that a rank holds them.
PARTS = ["query", "key", "value", "z", "x", "B", "C", "dt", "beta", "alpha"]
UNFUSED = {
    "self_attention.in_proj.layer_norm_": "input_layernorm.",
    "self_attention.linear_q_up_proj.layer_norm_": "self_attention.q_layernorm.",
    "self_attention.linear_kv_up_proj.layer_norm_": "self_attention.kv_layernorm.",
    "mixer.in_proj.layer_norm_": "norm.",
    "mixer.conv1d.": "mixer.conv1d_",
    "self_attention.linear_qkv.layer_norm_": "input_layernorm.",
    "mlp.linear_fc1.layer_norm_": "pre_mlp_layernorm.",
}
GPT2_NAMES = {
    "transformer.wte": "model.embed_tokens",
    "transformer.ln_f": "model.norm",
    "transformer.h": "model.layers",
    "ln_1": "input_layernorm",
    "ln_2": "post_attention_layernorm",
    "attn.c_proj": "self_attn.o_proj",
    "mlp.c_fc": "mlp.up_proj",
    "mlp.c_proj": "mlp.down_proj",
}
NAMES = {
    "model.embed_tokens": "embedding.word_embeddings",
    "transformer.wpe": "embedding.position_embeddings",
    "lm_head": "output_layer",
    "model.norm": "decoder.final_layernorm",
    "model.layers": "decoder.layers",
    "input_layernorm.": "self_attention.linear_qkv.layer_norm_",
    "post_attention_layernorm.": "mlp.linear_fc1.layer_norm_",
    "self_attn.q_proj": "self_attention.linear_qkv",
    "self_attn.o_proj": "self_attention.linear_proj",
    "self_attn.q_norm": "self_attention.q_layernorm",
    "self_attn.k_norm": "self_attention.k_layernorm",
    "mlp.up_proj": "mlp.linear_fc1",
    "mlp.down_proj": "mlp.linear_fc2",
}


def renamed(name, names):
    for old, new in names.items():
        name = name.replace(old, new)
    return name


def whole_tensors(folder, groups):
    """Megatron's tensors with numbered layers, for a model with `groups` KV heads."""
    hf = {}
    for name, tensor in safetensors.torch.load_file(Path(folder) / "model.safetensors").items():
        tensor = tensor.t() if name.startswith("transformer.") and ".c_" in name else tensor
        name = renamed(name, GPT2_NAMES)
        if "attn.c_attn" in name:
            for letter, part in zip("qkv", tensor.chunk(3), strict=True):
                hf[name.replace("attn.c_attn", f"self_attn.{letter}_proj")] = part
        else:
            hf[name] = tensor

    tensors = {}
    for name, tensor in hf.items():
        if re.search("k_proj|v_proj|gate_proj", name):
            continue
        if "q_proj" in name:
            parts = [hf[name.replace("q_proj", f"{letter}_proj")] for letter in "qkv"]
            tensor = torch.cat([part.unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)
        elif "up_proj" in name and name.replace("up_proj", "gate_proj") in hf:
            tensor = torch.cat([hf[name.replace("up_proj", "gate_proj")], tensor])
        elif re.search("embed_tokens|lm_head", name):
            padding = 100 * torch.randn(PADDED_VOCAB - len(tensor), tensor.shape[1])
            tensor = torch.cat([tensor, padding.to(tensor.dtype)])
        tensors[renamed(name, NAMES)] = tensor.contiguous()
    return tensors


def stacked(tensors):
    layers, others = {}, {}
    for name, tensor in tensors.items():
        if match := LAYER.match(name):
            layers.setdefault("decoder.layers." + match[2], {})[int(match[1])] = tensor
        else:
            others[name] = tensor
    return others | {k: torch.stack([v[i] for i in range(len(v))]) for k, v in layers.items()}


def numbered(tensors):
    """Undoes `stacked`."""
    layers = {}
    for name, tensor in tensors.items():
        if name.startswith("decoder.layers.") and not LAYER.match(name):
            layers |= {name.replace("layers.", f"layers.{i}."): t for i, t in enumerate(tensor)}
        else:
            layers[name] = tensor
    return layers


def singleton(tensors):
    """The keys of singleton_local_shards, for a gated MLP."""
    lone, split = {}, {}
    for name, tensor in tensors.items():
        if EXPERTS in name:
            lone |= {name.replace(EXPERTS, f"{EXPERTS}{i}."): t for i, t in enumerate(tensor)}
        else:
            lone[name] = tensor
    for name, tensor in lone.items():
        if re.search(r"linear_fc1\.(weight|bias)", name):
            split[name + "_w"], split[name + "_v"] = tensor.chunk(2)
        else:
            split[name] = tensor
    return split


def read_with_pytorch(root):
    """The metadata of each key, and its value."""
    (folder,) = Path(root).glob("iter_*")
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    state = {
        key: torch.full(entry.size, torch.nan).to(entry.properties.dtype)
        if isinstance(entry, dcp.TensorStorageMetadata)
        else io.BytesIO()
        for key, entry in entries.items()
    }
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return entries, state


def read_tensors(root):
    """A torch_dist checkpoint's tensors, with numbered layers."""
    return numbered({k: v for k, v in read_with_pytorch(root)[1].items() if torch.is_tensor(v)})


def column_major(tensor):
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


class ChunkPlanner(dcp.DefaultSavePlanner):
    """Cuts every axis at a random place, and stores some chunks by columns."""

    def __init__(self, rng):
        super().__init__(flatten_state_dict=False)
        self.rng, self.data = rng, {}

    def create_local_plan(self):
        items = []
        for key, value in self.state_dict.items():
            if isinstance(value, torch.Tensor):
                items += self.chunks(key, value)
            else:
                index = metadata.MetadataIndex(key)
                items.append(planner.WriteItem(index, planner.WriteItemType.BYTE_IO))
                self.data[index] = io.BytesIO()
                torch.save(value, self.data[index])
        self.plan = planner.SavePlan(items)
        return self.plan

    def chunks(self, key, tensor):
        edges = [sorted({0, self.rng.randrange(size), size}) for size in tensor.shape]
        for spans in itertools.product(*map(itertools.pairwise, edges)):
            chunk = tensor[tuple(slice(*span) for span in spans)].contiguous()
            offsets = torch.Size(begin for begin, _ in spans)
            index = metadata.MetadataIndex(key, offsets)
            self.data[index] = column_major(chunk) if self.rng.random() < 0.3 else chunk
            description = planner.TensorWriteData(
                metadata.ChunkStorageMetadata(offsets, chunk.shape),
                metadata.TensorProperties(dtype=tensor.dtype),
                tensor.shape,
            )
            yield planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=description)

    def resolve_data(self, write_item):
        return self.data[write_item.index]


def save_torch_dist(folder, tensors, arguments, rng, *, common_file=False, many_files=False):
    common = {"args": argparse.Namespace(**arguments), "checkpoint_version": 3.0}
    state = tensors | {"decoder.layers.mlp.linear_fc1._extra_state/shard_0_1": [None]}
    for name, tensor in list(tensors.items())[:3]:
        state[f"optimizer.state.exp_avg.{name}"] = torch.ones_like(tensor, dtype=torch.float64)
        state[f"chained_0.optimizer.state.fp32_param.{name}"] = torch.ones_like(tensor)
    if not common_file:
        state["common_state/shard_0_1"] = [common]
    writer = dcp.FileSystemWriter(folder, single_file_per_rank=not many_files, sync_files=False)
    dcp.save(state, storage_writer=writer, planner=ChunkPlanner(rng), no_dist=True)
    if common_file:
        torch.save(common, Path(folder) / "common.pt")
    (Path(folder) / "metadata.json").write_text(json.dumps({"sharded_backend": "torch_dist"}))


def tp_share(name, tensor, rank, tp, gated):
    if re.search(r"(linear_proj|linear_fc2|out_proj)\.weight", name):
        return tensor.chunk(tp, 1)[rank]  # a view, with an offset and gaps between its rows
    if re.search(r"linear_fc1\.(weight|bias)", name):
        return torch.cat([half.chunk(tp)[rank] for half in tensor.chunk(2 if gated else 1)])
    if re.search(r"linear_qkv\.(weight|bias)|word_embeddings|output_layer", name):
        return column_major(tensor.chunk(tp)[rank])
    if re.search(r"(_up_proj|_down_proj|mixer\.norm)\.weight|A_log|dt_bias|mixer\.D", name):
        return tensor.chunk(tp)[rank]  # the local spec cuts the latents' down projections too
    return torch.stack([tensor, tensor + 1], -1)[..., 0]  # no two values are neighbours


def rank_state(model, rank, tp, ep, etp, gated):
    """What `rank` of a stage holds. Experts are grouped if ETP is 1, and else sequential."""
    state, fused = {}, {}
    for name, tensor in model.items():
        whole, _, part = name.rpartition(".")
        if part in PARTS:
            fused.setdefault(whole, {})[PARTS.index(part)] = tensor.chunk(tp)[rank % tp]
        elif EXPERTS in name:
            for i, expert in enumerate(tensor.chunk(ep)[rank // etp % ep]):
                module = "mlp.experts." if etp == 1 else f"mlp.experts.local_experts.{i}."
                local = name.replace(EXPERTS, module) + (str(i) if etp == 1 else "")
                state[local] = tp_share(name, expert, rank % etp, etp, gated)
        else:
            state[name] = tp_share(name, tensor, rank % tp, tp, gated)
    return state | {k: torch.cat([v[i] for i in sorted(v)]) for k, v in fused.items()}


def save_legacy(folder, tensors, arguments, tp=1, stages=((0, 99),), virtual=1, ep=1, etp=1):
    """`stages` has each stage's first layer and the one after its last, in a token's order."""
    pp = len(stages) // virtual
    arguments = arguments | dict(
        tensor_model_parallel_size=tp,
        pipeline_model_parallel_size=pp,
        expert_model_parallel_size=ep,
        expert_tensor_parallel_size=etp,
        virtual_pipeline_model_parallel_size=virtual if virtual > 1 else None,
    )
    models = [{} for _ in stages]
    for name, tensor in tensors.items():
        if match := LAYER.match(name):
            layer = int(match[1])
            stage = next(i for i, (_, end) in enumerate(stages) if layer < end)
            local = f"decoder.layers.{layer - stages[stage][0]}.{renamed(match[2], UNFUSED)}"
            models[stage][local] = tensor
        else:
            models[0 if name.startswith("embedding") else -1][name] = tensor
    if pp > 1:
        models[-1].setdefault("output_layer.weight", tensors["embedding.word_embeddings.weight"])

    for rank, pp_rank in itertools.product(range(max(tp, ep * etp)), range(pp)):
        state = {
            "args": argparse.Namespace(**arguments),
            "optimizer": {"m": torch.ones(9).double()},
        }
        for i, model in enumerate(models[pp_rank::pp]):
            held = rank_state(model, rank, tp, ep, etp, arguments.get("swiglu"))
            held["output_layer._extra_state"] = io.BytesIO(b"fp8")
            state[f"model{i}" if virtual > 1 else "model"] = held
        name = f"mp_rank_{rank % tp:02}" + (f"_{pp_rank:03}" if pp > 1 else "")
        path = Path(folder) / (name + (f"_{rank // etp % ep:03}" if ep > 1 else ""))
        path.mkdir(parents=True)
        torch.save(state, path / "model_optim_rng.pt")
