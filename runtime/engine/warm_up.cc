#include "runtime/engine/warm_up.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {
namespace {

// Each of `rows` sequences gets `length` tokens from position 0, in blocks of its own.
absl::Status RunThrowawayStep(Executor& executor, const ExecutorOptions& options, int32_t rows,
                              int32_t length) {
  const int block_size = options.block_size;
  const CacheTables& tables = options.tables;
  StepPlan& plan = executor.next_plan();
  plan.Clear();
  int32_t block = -tables.count;  // the first of one for each table
  for (int32_t seat = 0; seat < rows; ++seat) {
    for (int32_t position = 0; position < length; ++position) {
      const int32_t offset = position % block_size;
      if (offset == 0) {
        block += tables.count;
        for (int table = 0; table < tables.device_tables(); ++table) {
          plan.block_updates.push_back({TableRow(table, seat, options.seats), position / block_size,
                                        block + table % tables.count});
        }
      }
      plan.tokens.push_back({0, position, seat, block * block_size + offset});
    }
    plan.logits.push_back({.token_index = static_cast<int32_t>(plan.tokens.size()) - 1});
  }
  RETURN_IF_ERROR(executor.Submit().status());
  return executor.Collect().status();
}

}  // namespace

absl::Status WarmUp(Executor& executor, const ExecutorOptions& options, const Backend& backend) {
  const int64_t blocks = options.blocks / options.tables.count;
  const auto longest = static_cast<int32_t>(std::min<int64_t>(
      {options.max_batch_tokens, options.max_sequence_length, blocks * options.block_size}));
  RETURN_IF_ERROR(RunThrowawayStep(executor, options, 1, longest));

  const auto most_rows =
      static_cast<int32_t>(std::min<int64_t>({options.seats, options.max_batch_tokens, blocks}));
  for (int32_t rows = 1; rows <= most_rows; ++rows) {
    const std::optional<StepSize> bucket = backend.ReplaySize({rows, rows, StepKind::kDecode});
    // A back end records a size's graph at its second step.
    for (int step = 0; step < 2; ++step) {
      RETURN_IF_ERROR(RunThrowawayStep(executor, options, rows, 1));
    }
    if (!bucket) break;
    rows = static_cast<int32_t>(bucket->tokens);
  }
  return absl::OkStatus();
}

}  // namespace chorus
