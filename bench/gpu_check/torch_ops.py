"""What a PyTorch user would write for each of chorus's ops, to be timed beside it.

Each function takes the operands' source and the op's shape from `chorus doctor --bench --json`, and
returns one call. Nothing in a call waits for the device, so it can go into a graph.
"""

from collections.abc import Callable
from types import SimpleNamespace as Shape
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

Call = Callable[[], object]
CHUNK = 64  # tokens of a recurrence that go through matrix products together


class Source(Protocol):
    device: str

    def __call__(self, *size: int, fp32: bool = False) -> Tensor: ...

    def indices(self, count: int, end: int) -> Tensor: ...


def embed(new: Source, s: Shape) -> Call:
    table, ids = new(s.table_rows, s.columns), new.indices(s.tokens, s.table_rows)
    return lambda: functional.embedding(ids, table)


def activate(sums: Tensor, gated: bool) -> Tensor:
    if not gated:
        return functional.silu(sums)
    gate, up = sums.chunk(2, dim=-1)
    return functional.silu(gate) * up


def linear(new: Source, s: Shape) -> Call:
    rows = s.outputs * (2 if s.gated else 1)
    x, weight, bias = new(s.tokens, s.inputs), new(rows, s.inputs), new(rows) if s.bias else None
    if s.gated or s.activation:
        return lambda: activate(functional.linear(x, weight, bias), s.gated)
    return lambda: functional.linear(x, weight, bias)


def head_linear(new: Source, s: Shape) -> Call:
    x, weight = new(s.tokens, s.heads, s.inputs), new(s.heads, s.outputs, s.inputs)
    return lambda: torch.bmm(x.transpose(0, 1), weight.mT)


def copy_heads(new: Source, s: Shape) -> Call:
    source, target = new(s.tokens, s.heads, s.size), new(s.tokens, s.heads, 2 * s.size)
    return lambda: target[..., : s.size].copy_(source)


def add_norm(new: Source, s: Shape) -> Call:
    residual, delta, weight = new(s.tokens, s.columns), new(s.tokens, s.columns), new(s.columns)

    def call() -> Tensor:
        x = residual.add_(delta) if s.add else residual
        return functional.rms_norm(x, [s.columns], weight) if s.norm else x

    return call


def gated_norm(new: Source, s: Shape) -> Call:
    group = s.group or s.columns
    size = (s.tokens, s.columns // group, group)
    values, gate, weight = new(*size), new(*size), new(group)

    def call() -> Tensor:
        x = functional.rms_norm(values, [group], weight) if s.group else values
        return x * functional.silu(gate) if s.gate else x

    return call


def rescale(new: Source, s: Shape) -> Call:
    values = new(s.tokens, s.columns, fp32=s.fp32)
    factors = new(s.tokens, s.columns) if s.factors > 1 else new(s.tokens, 1)

    def call() -> Tensor:
        scaled = values * factors if s.factors or s.grows else values
        return (scaled / 30).tanh() * 30 if s.soft_cap else scaled

    return call


def rope_table(new: Source, s: Shape) -> Call:
    positions, frequencies = new(s.tokens, 1, fp32=True), new(s.columns // 2, fp32=True)
    return lambda: torch.cat([(angles := positions * frequencies).cos(), angles.sin()], dim=-1)


def attention(new: Source, s: Shape) -> Call:
    """On contiguous keys, and without the norms, the rope and the write to the cache."""
    length = s.context + s.tokens
    length = min(length, s.window + s.tokens - 1) if s.window else length
    keys = new(s.rows, s.kv_heads, length, s.head_dim)
    values = keys[..., : s.value_dim] if s.latents else new(s.rows, s.kv_heads, length, s.value_dim)
    group = -(-s.heads // s.kv_heads)
    if s.tokens == 1:  # the heads of a group act as tokens, so that its keys are read once
        queries = new(s.rows, s.kv_heads, group, s.head_dim)
        return lambda: functional.scaled_dot_product_attention(queries, keys, values)
    # Not every fused kernel takes grouped heads, and a prompt's time is not that of its reading.
    keys, values = (tensor.repeat_interleave(group, dim=1) for tensor in (keys, values))
    queries = new(s.rows, s.kv_heads * group, s.tokens, s.head_dim)
    mask = causal_lower_right(s.tokens, length)
    return lambda: functional.scaled_dot_product_attention(queries, keys, values, mask)


def scan(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor | None, state: Tensor
) -> Tensor:
    """The chunked form of the gated delta rule, or with no beta of Mamba-2. Updates `state`.

    The inputs are [sequences, tokens, size], and `state` is [sequences, key size, value size].
    """
    outputs = []
    for first in range(0, q.shape[1], CHUNK):
        chunk = slice(first, first + CHUNK)
        queries, keys, changes = q[:, chunk], k[:, chunk], v[:, chunk]
        since_start = log_decay[:, chunk].cumsum(1)
        between = (since_start - since_start.mT).tril().exp().tril()
        if beta is not None:
            changes = beta[:, chunk] * (changes - since_start.exp() * (keys @ state))
            if keys.shape[1] > 1:  # each change also recalls the earlier ones of its chunk
                recalls = beta[:, chunk] * between * (keys @ keys.mT)
                changes = torch.linalg.solve_triangular(
                    recalls, changes, upper=False, unitriangular=True
                )
        outputs.append(
            since_start.exp() * (queries @ state) + (queries @ keys.mT * between) @ changes
        )
        whole = since_start[:, -1:]
        state.mul_(whole.exp()).baddbmm_((keys * (whole - since_start).exp()).mT, changes)
    return torch.cat(outputs, dim=1)


def recur(new: Source, s: Shape) -> Call:
    """PyTorch has no kernel for it, so this is a convolution and many small products."""
    channels, sequences = 2 * s.key_heads * s.key_dim + s.heads * s.value_dim, s.rows * s.heads
    x, taps = new(s.rows, channels, s.conv_width - 1 + s.tokens), new(channels, 1, s.conv_width)
    steps, betas = new(sequences, s.tokens, 1, fp32=True), new(sequences, s.tokens, 1, fp32=True)
    state = new(sequences, s.key_dim, s.value_dim, fp32=True)

    def by_head(part: Tensor, size: int) -> Tensor:
        heads = part.unflatten(1, (-1, size)).mT
        heads = heads.repeat_interleave(-(-s.heads // heads.shape[1]), dim=1)[:, : s.heads]
        return heads.flatten(0, 1)

    def call() -> Tensor:
        mixed = functional.silu(functional.conv1d(x, taps, groups=channels)).float()
        q, k, v = mixed.split([s.key_heads * s.key_dim] * 2 + [s.heads * s.value_dim], dim=1)
        q, k = (functional.normalize(by_head(part, s.key_dim), dim=-1) for part in (q, k))
        beta = betas.sigmoid() if s.delta_rule else None
        return scan(q, k, by_head(v, s.value_dim), -functional.softplus(steps), beta, state)

    return call


def choose_routes(new: Source, s: Shape) -> Call:
    logits = new(s.tokens, s.experts, fp32=True)
    return lambda: logits.softmax(-1).topk(s.top_k)


def sort_routes(new: Source, s: Shape) -> Call:
    experts, held = (
        new.indices(s.routes, s.all_experts),
        torch.arange(s.experts + 1, device=new.device),
    )
    return lambda: torch.searchsorted(experts.sort().values, held)


def expert_linear(new: Source, s: Shape) -> Call:
    x = new(s.routes // s.routes_per_input, s.inputs)
    weight = new(s.experts, s.outputs * (2 if s.gated else 1), s.inputs)
    experts, order = new.indices(s.routes, s.all_experts).sort()
    ends = torch.searchsorted(experts, torch.arange(1, s.experts + 1, device=new.device)).int()
    rows = order[: max(int(ends[-1]), 1)] // s.routes_per_input

    def call() -> Tensor:
        sums = torch._grouped_mm(x[rows] if s.gated else x[: len(rows)], weight.mT, offs=ends)
        return activate(sums, gated=True) if s.gated else sums

    return call


def combine_experts(new: Source, s: Shape) -> Call:
    top_k = max(s.routes // s.tokens, 1)
    results, weights = new(s.tokens, top_k, s.columns), new(s.tokens, 1, top_k)
    shared = new(s.tokens, 1, s.columns)
    return lambda: torch.baddbmm(shared, weights, results) if s.shared else weights @ results


def join_shares(new: Source, s: Shape) -> Call:
    shares = new(s.ranks, s.tokens, -(-s.columns // s.ranks), fp32=s.fp32)
    return lambda: torch.cat(shares.unbind(), dim=-1)


def gather_rows(new: Source, s: Shape) -> Call:
    rows, chosen = new(s.tokens, s.columns), new.indices(s.tokens, s.tokens)
    return lambda: rows.index_select(0, chosen)


def sample(new: Source, s: Shape) -> Call:
    logits = new(s.tokens, s.columns, fp32=True)
    return lambda: (logits.softmax(-1) / torch.empty_like(logits).exponential_()).argmax(-1)


OPS: dict[str, Callable[[Source, Shape], Call]] = {
    "Embed": embed,
    "Linear": linear,
    "HeadLinear": head_linear,
    "CopyHeads": copy_heads,
    "AddNorm": add_norm,
    "GatedNorm": gated_norm,
    "Rescale": rescale,
    "RopeTable": rope_table,
    "Attention": attention,
    "Recur": recur,
    "ChooseRoutes": choose_routes,
    "SortRoutes": sort_routes,
    "ExpertLinear": expert_linear,
    "CombineExperts": combine_experts,
    "JoinShares": join_shares,
    "GatherRows": gather_rows,
    "Sample": sample,
}
