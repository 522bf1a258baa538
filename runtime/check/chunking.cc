#include "runtime/check/chunking.h"

#include <algorithm>

namespace chorus::check {
namespace {

// The positions that a sequence has in a step, if any.
Range ChunkAt(const Chunking& sequence, int step) {
  const int end = sequence.first_chunk + step * sequence.later_chunks;
  return {std::min(step == 0 ? 0 : end - sequence.later_chunks, sequence.length),
          std::min(end, sequence.length)};
}

}  // namespace

StepPlan PlanStep(std::span<const Chunking> sequences, int step, Seating& seating) {
  StepPlan plan;
  for (size_t i = 0; i < sequences.size(); ++i) {
    const auto seat = static_cast<int>((i + step) % sequences.size());
    const Range chunk = ChunkAt(sequences[seat], step);
    if (chunk.size() == 0) continue;
    const size_t first = plan.tokens.size();
    for (int at = chunk.begin; at < chunk.end; ++at) seating.AddToken(seat, at, 0, plan);
    RequestLogits({}, plan);
    if (first == 0 || plan.tokens[first - 1].seat != seat - 1) continue;
    const int32_t cached =
        std::min(plan.tokens[first - 1].position + 1, plan.tokens[first].position);
    plan.tokens[first].shared_spans =
        std::min(sequences[seat].shared_spans, cached / kAttentionSpan);
  }
  return plan;
}

absl::StatusOr<Values> RunSteps(
    std::span<const Chunking> sequences, Seating& seating, int64_t columns,
    absl::FunctionRef<absl::StatusOr<Values>(const StepPlan&)> run_step) {
  std::vector<Values> outputs(sequences.size());
  for (int step = 0;; ++step) {
    const StepPlan plan = PlanStep(sequences, step, seating);
    if (plan.tokens.empty()) break;
    ASSIGN_OR_RETURN(const Values rows, run_step(plan));
    for (int64_t i = 0; i < std::ssize(plan.tokens); ++i)
      AppendRow(rows, i, columns, outputs[plan.tokens[i].seat]);
  }
  Values result;
  for (const Values& output : outputs) result.insert(result.end(), output.begin(), output.end());
  return result;
}

int64_t TokensOfLargestStep(std::span<const Chunking> sequences) {
  int64_t first = 0;
  int64_t second = 0;  // no later step is larger
  for (const Chunking& sequence : sequences) {
    first += ChunkAt(sequence, 0).size();
    second += ChunkAt(sequence, 1).size();
  }
  return std::max(first, second);
}

}  // namespace chorus::check
