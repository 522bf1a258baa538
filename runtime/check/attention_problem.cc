#include "runtime/check/attention_problem.h"

#include <algorithm>
#include <cmath>

#include "runtime/check/seating.h"

namespace chorus::check {

AttentionShape ExpandedShape(int heads, int unrotated_dim, int rope_dim, int value_dim) {
  const int head_dim = unrotated_dim + rope_dim;
  return {.heads = heads,
          .heads_per_kv = 1,
          .head_dim = head_dim,
          .rotated = true,
          .scale = 2 / std::sqrt(static_cast<float>(head_dim)),
          .value_dim = value_dim,
          .rope_offset = unrotated_dim,
          .rope_interleaved = true};
}

AttentionShape AbsorbedShape(int heads, int latent_dim, int rope_dim) {
  AttentionShape shape = ExpandedShape(heads, latent_dim, rope_dim, latent_dim);
  shape.heads_per_kv = heads;
  shape.kind = CacheKind::kLatents;
  return shape;
}

AttentionProblem::AttentionProblem(const AttentionShape& sizes, std::vector<Chunking> chunkings,
                                   Formats formats)
    : shape(sizes), cache_dtype(formats.weights), sequences(std::move(chunkings)) {
  std::mt19937 random(5);
  const int norm_weights = shape.normed && !shape.weightless ? shape.head_dim : 0;
  query_norm = RandomValues(norm_weights, formats.activations, random);
  key_norm = RandomValues(norm_weights, formats.activations, random);
  sinks = RandomValues(shape.sinks ? shape.heads : 0, DType::kF32, random, 2);
  for (float& sink : sinks) sink += 4;  // so that they still matter beside hundreds of keys
  for (const Chunking& sequence : sequences) {
    qkv.push_back(RandomValues(sequence.length * shape.qkv_columns(), cache_dtype, random));
    if (sequence.shared_spans == 0) continue;
    std::copy_n(qkv[qkv.size() - 2].begin(),
                sequence.shared_spans * kAttentionSpan * shape.qkv_columns(), qkv.back().begin());
  }
  if (!shape.rotated) return;
  rope_table =
      RopeTableFor(std::ranges::max(sequences, {}, &Chunking::length).length, shape.rope_dim);
}

std::string AttentionProblem::Describe() const {
  std::string text = absl::StrCat("Attention (", shape.heads, " x ", shape.head_dim,
                                  " in groups of ", shape.heads_per_kv);
  if (shape.head_offset > 0) absl::StrAppend(&text, " from head ", shape.head_offset);
  if (shape.window > 0) absl::StrAppend(&text, ", window ", shape.window);
  if (shape.kind == CacheKind::kLatents) absl::StrAppend(&text, ", latents");
  if (shape.value_dim < shape.head_dim) absl::StrAppend(&text, ", values of ", shape.value_dim);
  absl::StrAppend(&text, shape.normed ? ", QK-norm" : "", shape.rotated ? ", rope" : "");
  if (shape.rotated && shape.rope_dim < shape.head_dim) {
    absl::StrAppend(&text, " on ", shape.rope_dim);
  }
  absl::StrAppend(&text, shape.weightless ? ", no norm weights" : "", shape.sinks ? ", sinks" : "",
                  shape.queries_only ? ", only queries" : "");
  if (cache_code != CodeType::kNone) absl::StrAppend(&text, ", ", NameOf(cache_code), " cache");
  absl::StrAppend(&text, ", lengths");
  for (const Chunking& sequence : sequences) absl::StrAppend(&text, " ", sequence.length);
  return text + ")";
}

WorkLimits AttentionProblem::Limits() const {
  return {.tokens = TokensOfLargestStep(sequences),
          .heads = shape.heads,
          .kv_heads = shape.kv_heads(),
          .head_dim = shape.head_dim,
          .quantized_keys = cache_code != CodeType::kNone};
}

absl::StatusOr<AttentionOp> AttentionProblem::NewOp(Workbench& bench, int64_t slots) const {
  const int64_t tokens = Limits().tokens;
  const DType dtype = bench.backend().activation_dtype();
  const NormWeights norm{
      .epsilon = kEpsilon, .weight_shift = shape.weight_shift, .weightless = shape.weightless};
  AttentionOp op{.heads = shape.heads,
                 .heads_per_kv = shape.heads_per_kv,
                 .head_offset = shape.head_offset,
                 .query_norm = norm,
                 .key_norm = norm,
                 .rope_offset = shape.rope_offset,
                 .rope_interleaved = shape.rope_interleaved,
                 .scale = shape.scale,
                 .window = shape.window,
                 .cache = shape.Cache(cache_dtype)};
  op.cache.code = cache_code;
  ASSIGN_OR_RETURN(op.qkv, bench.NewTensor(tokens, shape.qkv_columns(), dtype, layout));
  ASSIGN_OR_RETURN(op.output,
                   bench.NewTensor(tokens, shape.heads * shape.value_dim, dtype, layout));
  ASSIGN_OR_RETURN(op.query_norm.weight, bench.Put(query_norm, 1, layout));
  ASSIGN_OR_RETURN(op.key_norm.weight, bench.Put(key_norm, 1, layout));
  ASSIGN_OR_RETURN(op.sinks, bench.PutFloats(sinks, 1, layout));
  if (shape.rotated) {
    ASSIGN_OR_RETURN(op.rope_table, bench.NewTensor(tokens, shape.rope_dim, DType::kF32, layout));
  }
  auto bytes = static_cast<int64_t>(bench.backend().KvCacheBytes(op.cache, slots));
  if (shares_memory) {
    const int64_t rounded = RoundUp(slots, 256);
    op.cache.table = 1;
    op.cache.slot_stride = static_cast<int>(
        RoundUp(bench.backend().KvCacheBytes(op.cache, rounded) / rounded, 16) + 48);
    bytes = rounded * op.cache.slot_stride;
  }
  ASSIGN_OR_RETURN(const std::span<std::byte> cache, bench.NewArray<std::byte>(bytes));
  op.cache.data = cache.data();
  return op;
}

absl::StatusOr<AttentionOp> AttentionProblem::NewSecondOp(Workbench& bench,
                                                          const AttentionOp& first) const {
  AttentionOp op = first;
  op.queries_only = true;
  ASSIGN_OR_RETURN(op.qkv, bench.NewTensor(first.qkv.rows, shape.heads * shape.head_dim,
                                           first.qkv.dtype, layout));
  ASSIGN_OR_RETURN(op.output, bench.NewTensor(first.output.rows, first.output.columns,
                                              first.output.dtype, layout));
  return op;
}

absl::StatusOr<Values> AttentionProblem::RunStep(Workbench& bench, const StepPlan& plan,
                                                 const SeatState& seats, AttentionOp op,
                                                 AttentionOp second) const {
  Values inputs;
  Values queries;
  Values rotations;
  for (const PlannedToken& token : plan.tokens) {
    AppendRow(qkv[token.seat], token.position, op.qkv.columns, inputs);
    const auto row = inputs.end() - op.qkv.columns;
    queries.insert(queries.end(), row, row + second.qkv.columns);
    AppendRow(rope_table, token.position, op.rope_table.columns, rotations);
  }
  for (Tensor* tensor :
       {&op.qkv, &op.rope_table, &op.output, &second.qkv, &second.rope_table, &second.output}) {
    if (*tensor) tensor->rows = std::ssize(plan.tokens);
  }
  bench.Write(inputs, op.qkv);
  if (shape.queries_only) bench.Write(queries, second.qkv);
  if (op.rope_table) bench.Write(rotations, op.rope_table);

  Backend& backend = bench.backend();
  const Batch batch = backend.BeginStep(plan, seats);
  const auto queue = [&] {
    backend.Attention(batch, op);
    if (shape.queries_only) backend.Attention(batch, second);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(plan.IsDecode() ? backend.Replay(queue) : queue());
  return bench.Read(shape.queries_only ? second.output : op.output);
}

StepPlan AttentionProblem::ForSecondTable(StepPlan plan, const Seating& seating) const {
  for (size_t i = 0; i < plan.tokens.size(); ++i) {
    PlannedToken& token = plan.tokens[i];
    token.cache_slot = static_cast<int32_t>(seating.slots()) - 1 - token.cache_slot;
    if (shape.window == 0 || (i > 0 && !EndsRun(plan.tokens, i - 1))) continue;
    for (int32_t index = 0; index < (token.position + 1 - shape.window) / block_size; ++index)
      plan.block_updates.push_back({token.seat, index, static_cast<int32_t>(seating.blocks())});
  }
  for (BlockUpdate& update : plan.block_updates)
    update.seat += static_cast<int32_t>(sequences.size());
  return plan;
}

absl::StatusOr<Values> AttentionProblem::Run(Workbench& bench) const {
  std::vector<int> lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(), &Chunking::length);
  Seating seating(lengths, block_size);
  ASSIGN_OR_RETURN(SeatState seats, seating.NewState(bench));
  if (shares_memory) {
    seats.tables = 2;
    ASSIGN_OR_RETURN(seats.block_tables, bench.NewArray<int32_t>(2 * seats.block_tables.size()));
  }
  ASSIGN_OR_RETURN(const AttentionOp op,
                   NewOp(bench, seating.slots() + (shares_memory ? block_size : 0)));
  AttentionOp second;
  if (shape.queries_only) {
    ASSIGN_OR_RETURN(second, NewSecondOp(bench, op));
  }
  return RunSteps(sequences, seating, op.output.columns, [&](const StepPlan& plan) {
    return RunStep(bench, shares_memory ? ForSecondTable(plan, seating) : plan, seats, op, second);
  });
}

}  // namespace chorus::check
