#include "runtime/check/latent_problem.h"

#include <algorithm>
#include <cmath>

namespace chorus::check {

LatentProblem::LatentProblem(int head_count, std::vector<Chunking> chunkings, Formats formats,
                             ExpandedHead sizes)
    : heads(head_count),
      plain_dim(sizes.plain_dim),
      key_dim(plain_dim + kRopeDim),
      value_dim(sizes.value_dim),
      dtype(formats.weights),
      sequences(std::move(chunkings)) {
  std::mt19937 random(12);
  const float deviation = 1 / std::sqrt(float{kLatentDim});
  key_up = RandomValues(heads * kLatentDim * plain_dim, dtype, random, deviation);
  value_up = RandomValues(heads * value_dim * kLatentDim, dtype, random, deviation);
  for (const Chunking& sequence : sequences) {
    queries.push_back(RandomValues(sequence.length * heads * key_dim, dtype, random));
    latents.push_back(RandomValues(sequence.length * kSlotDim, dtype, random));
  }
  rope_table = RopeTableFor(std::ranges::max(sequences, {}, &Chunking::length).length, kRopeDim);
}

std::string LatentProblem::Describe() const {
  std::string text = absl::StrCat("latent attention with its projections (", heads, " heads");
  if (cache_code != CodeType::kNone) absl::StrAppend(&text, ", ", NameOf(cache_code), " cache");
  text += ", lengths";
  for (const Chunking& sequence : sequences) absl::StrAppend(&text, " ", sequence.length);
  return text + ")";
}

WorkLimits LatentProblem::Limits() const {
  return {.tokens = TokensOfLargestStep(sequences),
          .linear_inputs = kSlotDim,
          .heads = heads,
          .kv_heads = 1,
          .head_dim = kSlotDim,
          .expanded_key_dim = key_dim,
          .expanded_value_dim = value_dim};
}

absl::StatusOr<Values> LatentProblem::RunStep(Workbench& bench, const StepPlan& plan,
                                              const SeatState& seats, AttentionOp op) const {
  Values own_queries;
  Values qkv;
  Values rotations;
  for (const PlannedToken& token : plan.tokens) {
    AppendRow(queries[token.seat], token.position, heads * key_dim, own_queries);
    qkv.resize(qkv.size() + heads * kSlotDim, NAN);
    AppendRow(latents[token.seat], token.position, kSlotDim, qkv);
    AppendRow(rope_table, token.position, kRopeDim, rotations);
  }
  const int64_t tokens = std::ssize(plan.tokens);
  LatentExpansion& expansion = op.expansion;
  for (Tensor* tensor :
       {&op.qkv, &op.rope_table, &op.output, &expansion.queries, &expansion.output})
    tensor->rows = tokens;
  bench.Write(own_queries, expansion.queries);
  bench.Write(qkv, op.qkv);
  bench.Write(rotations, op.rope_table);

  Backend& backend = bench.backend();
  const Batch batch = backend.BeginStep(plan, seats);
  const int64_t absorbing = tokens - batch.expanded_tokens;
  if (absorbing > 0) {
    const Tensor from = expansion.queries.FirstRows(absorbing);
    const Tensor to = op.qkv.FirstRows(absorbing);
    backend.HeadLinear({from, key_dim, expansion.key_up, to, kSlotDim});
    backend.CopyHeads({heads, kRopeDim, from.Columns({plain_dim, from.columns}), key_dim,
                       to.Columns({kLatentDim, to.columns}), kSlotDim});
  }
  backend.Attention(batch, op);
  if (absorbing > 0) {
    backend.HeadLinear({op.output.FirstRows(absorbing), kLatentDim, expansion.value_up,
                        expansion.output.FirstRows(absorbing), value_dim});
  }
  return bench.Read(expansion.output);
}

absl::StatusOr<Values> LatentProblem::Run(Workbench& bench) const {
  std::vector<int> lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(), &Chunking::length);
  Seating seating(lengths, /*block_size=*/16);
  ASSIGN_OR_RETURN(const SeatState seats, seating.NewState(bench));
  ASSIGN_OR_RETURN(const Matrix keys,
                   bench.PutMatrix(key_up, {kLatentDim, plain_dim, dtype, false, heads}));
  ASSIGN_OR_RETURN(const Matrix values,
                   bench.PutMatrix(value_up, {value_dim, kLatentDim, dtype, false, heads}));

  AttentionOp op{
      .heads = heads,
      .heads_per_kv = heads,
      .rope_offset = kLatentDim,
      .rope_interleaved = true,
      .scale = kScale,
      .cache = {nullptr, dtype, 1, kSlotDim, kLatentDim, CacheKind::kLatents, cache_code},
      .expansion = {&keys, &values}};
  const int64_t tokens = Limits().tokens;
  const auto new_rows = [&](int64_t columns) {
    return bench.NewTensor(tokens, columns, bench.backend().activation_dtype(), layout);
  };
  ASSIGN_OR_RETURN(op.qkv, new_rows((heads + 1) * kSlotDim));
  ASSIGN_OR_RETURN(op.output, new_rows(heads * kLatentDim));
  ASSIGN_OR_RETURN(op.expansion.queries, new_rows(heads * key_dim));
  ASSIGN_OR_RETURN(op.expansion.output, new_rows(heads * value_dim));
  ASSIGN_OR_RETURN(op.rope_table, bench.NewTensor(tokens, kRopeDim, DType::kF32, layout));
  ASSIGN_OR_RETURN(
      const std::span<std::byte> cache,
      bench.NewArray<std::byte>(bench.backend().KvCacheBytes(op.cache, seating.slots())));
  op.cache.data = cache.data();
  return RunSteps(sequences, seating, heads * value_dim,
                  [&](const StepPlan& plan) { return RunStep(bench, plan, seats, op); });
}

}  // namespace chorus::check
