#include "runtime/cuda/latent_expander.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/kernel_library.h"
#include "runtime/cuda/vendor_attention.h"

namespace chorus::cuda {
namespace {

// A matrix that does not own its memory.
Matrix MatrixAt(const MatrixShape& shape, std::byte* data) {
  return {shape, Buffer({data, size_t{0}}, [](std::byte*) {})};
}

}  // namespace

LatentExpander::LatentExpander(Launcher launcher, LinearRunner& linear, const WorkLimits& limits,
                               const KernelChoices& choices, std::span<std::byte> scratch)
    : launcher_(launcher), linear_(linear), limits_(limits), choices_(choices), scratch_(scratch) {
  for (const KernelChoices::Entry& entry : choices.entries()) {
    const auto* shape = std::get_if<AttentionShape>(&entry.shape);
    if (shape != nullptr && shape->expanded_key_dim > 0 && shape->heads == limits.heads)
      shape_ = *shape;
  }
}

const ExpansionPlan& LatentExpander::Plan(const AttentionStep& step,
                                          std::span<const PlannedToken> tokens, Packer& packer) {
  const int multiprocessors = launcher_.queue.multiprocessors;
  plan_ =
      step.may_be_replayed() ? ExpansionPlan() : PlanExpansion(limits_, step.runs, multiprocessors);
  if (plan_.tokens == 0) return plan_;

  std::vector<GatheredContext> contexts;
  std::vector<PrefillRun> runs;
  std::vector<PlannedToken> reseated;
  std::vector<AttentionTask> tasks;
  int32_t row = 0;
  for (const TokenRun& run : step.runs.last(plan_.runs)) {
    const auto first = static_cast<int32_t>(reseated.size());
    contexts.push_back({run.seat, row});
    runs.push_back({first, run.tokens, row, run.keys});
    for (const PlannedToken& token : tokens.subspan(run.first_token, run.tokens))
      reseated.emplace_back(token).seat = row;
    for (int32_t done = 0; done < run.tokens; done += kTaskTokens) {
      const int32_t count = std::min(run.tokens - done, kTaskTokens);
      const int32_t spans = SpansUpTo(reseated[first + done + count - 1].position);
      tasks.push_back({first + done, count, 0, spans, kNoPartial, 0});
    }
    row += run.keys;
  }
  std::ranges::stable_sort(tasks, std::greater(), &AttentionTask::end_span);
  contexts_ = packer.Put(contexts);
  reseated_ = packer.Put(reseated);
  const auto count = static_cast<int32_t>(tasks.size());
  const int32_t* bounds = packer.Put(std::array{0, count}).data();
  tasks_ = {packer.Put(tasks).data(), bounds, bounds + 1, count};

  ragged_.reset();
  if (shape_ && choices_.For(*shape_, plan_.tokens) == Kernel::kFlashInferRagged) {
    const auto heads = static_cast<int>(plan_.heads_in_pass);
    const AttentionShape pass{
        .heads = heads, .kv_heads = heads, .value_dim = shape_->expanded_value_dim};
    ragged_ = PlanPrefill(runs, pass, /*causal=*/true, multiprocessors, packer).lists;
  }
  return plan_;
}

Range LatentExpander::MyTokens(const Batch& batch) const {
  return {std::ssize(batch.tokens) - plan_.tokens, std::ssize(batch.tokens)};
}

AttentionOp LatentExpander::ExpandedOp(const Batch& batch, const AttentionOp& op,
                                       Range heads) const {
  const Range mine = MyTokens(batch);
  const auto key_dim = static_cast<int>(limits_.expanded_key_dim);
  const auto value_dim = static_cast<int>(limits_.expanded_value_dim);
  return {.qkv = op.expansion.queries.Rows(mine).Columns(heads * key_dim),
          .heads = static_cast<int>(heads.size()),
          .rope_table = op.rope_table ? op.rope_table.Rows(mine) : Tensor(),
          .rope_offset = op.rope_offset - op.cache.head_dim + key_dim,
          .rope_interleaved = op.rope_interleaved,
          .scale = op.scale,
          .window = op.window,
          .cache = {.dtype = op.cache.dtype, .head_dim = key_dim, .value_dim = value_dim},
          .output = op.expansion.output.Rows(mine).Columns(heads * value_dim),
          .sinks = op.sinks ? op.sinks.Columns(heads) : Tensor()};
}

void LatentExpander::Prepare(const Batch& batch, const AttentionOp& op) const {
  Batch mine = batch;
  mine.tokens = batch.tokens.last(plan_.tokens);
  const AttentionOp only_queries = ExpandedOp(batch, op, {0, op.heads});
  launcher_("launch rope", Kernels().PrepareAttention, mine, only_queries);
  if (op.queries_only) return;
  AttentionOp only_keys = op;
  only_keys.heads = 0;
  only_keys.qkv =
      op.qkv.Rows(MyTokens(batch)).Columns({int64_t{op.heads} * op.cache.head_dim, op.qkv.columns});
  only_keys.rope_table = only_queries.rope_table;
  launcher_("launch a cache write", Kernels().PrepareAttention, mine, only_keys);
}

// A row of `expanded` is laid out as a cache slot: each head's key, and then each head's value.
void LatentExpander::Expand(const AttentionOp& op, const Tensor& latents, Range heads,
                            const Tensor& expanded) const {
  const Matrix& key_up = *op.expansion.key_up;
  const Matrix& value_up = *op.expansion.value_up;
  const auto first_part = [&](const Matrix& matrix) {
    return ViewOf(matrix).row<std::byte>(heads.begin * matrix.rows);
  };
  const int64_t key_columns = heads.size() * limits_.expanded_key_dim;
  const Matrix key_weight = MatrixAt({key_columns, latents.columns, latents.dtype},
                                     scratch_.data() + plan_.key_weight_at);
  const Matrix key_parts = MatrixAt(key_up, first_part(key_up));
  launcher_("launch a copy", Kernels().MakeKeyWeight, key_parts, ViewOf(key_weight));
  linear_.Run(LinearOp{
      .input = latents, .weight = &key_weight, .output = expanded.Columns({0, key_columns})});

  // A slot's end may be the NaN that marks a spoiled token, which must not get into its values.
  const Matrix value_weight = MatrixAt(
      {heads.size() * value_up.rows, value_up.columns, value_up.dtype}, first_part(value_up));
  linear_.Run(LinearOp{.input = latents.Columns({0, value_up.columns}),
                       .weight = &value_weight,
                       .output = expanded.Columns({key_columns, expanded.columns})});
}

bool LatentExpander::Attend(const Batch& batch, const AttentionOp& op) const {
  const DType dtype = op.cache.dtype;
  const Tensor latents{scratch_.data(), dtype, plan_.keys, op.cache.head_dim};
  const std::span row_numbers(reinterpret_cast<int32_t*>(scratch_.data() + plan_.row_numbers_at),
                              plan_.keys);
  const Tensor expanded{
      scratch_.data() + plan_.expanded_at, dtype, plan_.keys,
      plan_.heads_in_pass * (limits_.expanded_key_dim + limits_.expanded_value_dim)};
  launcher_("launch a copy", Kernels().GatherSlots, batch, contexts_, op.cache, latents,
            row_numbers.data());

  const bool ragged = ragged_ && shape_ == ShapeOf(op, /*decoding=*/false) &&
                      FitsFlashInfer(ExpandedOp(batch, op, {0, op.heads}));
  const Batch reseated{{.block_tables = row_numbers, .blocks_per_seat = 1, .block_size = 1},
                       reseated_};
  for (Range heads{0, plan_.heads_in_pass}; heads.begin < op.heads; heads = heads + heads.size()) {
    Expand(op, latents, heads, expanded);
    AttentionOp pass = ExpandedOp(batch, op, heads);
    pass.cache.data = expanded.data;
    pass.cache.heads = pass.heads;
    if (ragged) {
      launcher_("launch FlashInfer", Vendor().RaggedPrefill, pass, plan_.keys, *ragged_);
    } else {
      launcher_("launch attention", Kernels().FlashAttention, reseated, pass,
                AttentionWork{.tiled = tasks_, .tiled_task_tokens = kTaskTokens});
    }
  }
  return ragged;
}

}  // namespace chorus::cuda
