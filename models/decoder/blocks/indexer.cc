#include "models/decoder/blocks/indexer.h"

#include <algorithm>

#include "runtime/sparse_ops.h"

namespace chorus {
namespace {

// 256 MiB. With very long sequences, fewer tokens are scored at a time.
constexpr int64_t kMostScores = int64_t{1} << 26;

}  // namespace

EntryCache AttendedEntries(const BlockContext& context, int dim, int rope_dim) {
  return {.dtype = context.dtype,
          .dim = dim,
          .code = context.cache_code,
          .rotated_from = (dim - rope_dim) / 8 * 8,
          .block_size = context.block_size};
}

Indexer::Indexer(const BlockContext& context, const IndexerConfig& config, int rate,
                 int rotated_from)
    : backend_(context.backend),
      config_(config),
      keys_{.dtype = context.dtype,
            .dim = config.head_dim,
            .rate = rate,
            .block_size = context.block_size},
      rotated_from_(rotated_from),
      most_entries_(RoundUp(context.max_sequence_length, context.block_size) / rate + 1) {}

void Indexer::Request(const IndexerWeights& weights, WeightLoader& loader) {
  query_up_.RequestWhole(weights.queries, loader);
  weigh_.RequestWhole(weights.head_weights, loader);
}

void Indexer::Reserve(Workspace& space) {
  space.ExpectProducts({&query_up_.weight, &weigh_.weight});
  queries_ = space.Take(query_up_.weight.rows);
  head_weights_ = space.Take(space.tokens(), config_.heads, DType::kF32);
  const int64_t most_rows = std::min<int64_t>(space.tokens(), backend_.defaults().logits_rows);
  scores_ = space.Take(std::clamp<int64_t>(kMostScores / most_entries_, 1, most_rows),
                       most_entries_, DType::kF32);
  lists_ = space.Take(space.tokens(), config_.count, DType::kF32);
}

// The reference also scales all scores by a constant, which changes no choice.
void Indexer::Choose(const BlockStep& step, const Tensor& query_latents, const Tensor& rope_table,
                     const KvCacheView& cache, const Tensor& chosen) const {
  const Tensor queries = queries_.FirstRows(step.tokens());
  const Tensor head_weights = head_weights_.FirstRows(step.tokens());
  backend_.Linear(query_up_.Op(query_latents, queries));
  backend_.Rotate({queries.Columns({rotated_from_, queries.columns}), config_.heads,
                   config_.head_dim, rope_table, config_.rope_interleaved});
  backend_.Linear(weigh_.Op(step.input, head_weights));
  backend_.ChooseEntries(step.batch,
                         {queries, head_weights, keys_.In(cache), config_.count, scores_, chosen});
}

}  // namespace chorus
