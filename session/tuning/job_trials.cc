#include "session/tuning/job_trials.h"

#include <algorithm>
#include <bit>

#include "runtime/cuda/graph_sizes.h"
#include "util/status.h"

namespace chorus::tuning {
namespace {

// `largest`, and then smaller by `factor` each time, down to `least`.
std::vector<int64_t> Shrinking(int64_t largest, int factor, int64_t least) {
  std::vector<int64_t> sizes = {largest};
  while (sizes.back() / factor >= least) sizes.push_back(sizes.back() / factor);
  return sizes;
}

struct SizeLister {
  // A cuBLASLt algorithm is used only at the size it was timed at, so list every small graph size.
  std::vector<int64_t> operator()(const cuda::ProductShape& /*shape*/) const {
    std::vector<int64_t> sizes = {largest};
    for (int64_t size = 1; size < largest;
         size = size < kMostLightTokens ? cuda::GraphBucket(size + 1) : 2 * size) {
      sizes.push_back(size);
    }
    return sizes;
  }
  std::vector<int64_t> operator()(const cuda::ExpertsShape& /*shape*/) const {
    return Shrinking(largest, 4, 8);
  }
  std::vector<int64_t> operator()(const cuda::AttentionShape& shape) const {
    return shape.decoding ? Shrinking(largest, 4, 2) : Shrinking(largest, 8, 512);
  }
  std::vector<int64_t> operator()(const cuda::ScanShape& /*shape*/) const {
    return Shrinking(largest, 8, 128);
  }

  int64_t largest;
};

}  // namespace

absl::StatusOr<std::vector<bench::HeavyOp>> FindHeavyOps(const bench::RankOfModel& model,
                                                         int most_rows, const Device& device) {
  // One full-size step contains every op. It only needs enough logits requests to fill one slice.
  const int tokens = model.options.max_batch_tokens;
  const int rows = std::min(model.options.logits_rows, tokens);
  StepPlan plan;
  for (int position = 0; position < tokens; ++position) plan.tokens.push_back({0, position, 0, 0});
  plan.logits.resize(rows);
  ASSIGN_OR_RETURN(const bench::Recording recording,
                   RecordStep(model, {rows, tokens / rows}, plan, device));

  std::vector<bench::HeavyOp> ops;
  for (const bench::RecordedOp& recorded : recording.ops) {
    const std::optional<bench::HeavyOp> op = bench::AsHeavyOp(recorded.op, /*decoding=*/false);
    if (!op) continue;
    if (const auto* attention = std::get_if<AttentionOp>(&recorded.op)) {
      if (device.gpu->plain_attention) continue;
      ops.push_back({cuda::ShapeOf(*attention, /*decoding=*/true),
                     std::min<int64_t>(cuda::GraphBucket(most_rows), tokens)});
    }
    ops.push_back(*op);
  }
  return ops;
}

std::vector<bench::HeavyOp> SizesToTry(std::span<const bench::HeavyOp> ops) {
  std::vector<bench::HeavyOp> largest;
  for (const bench::HeavyOp& op : ops) {
    const auto known = std::ranges::find(largest, op.shape, &bench::HeavyOp::shape);
    if (known == largest.end()) {
      largest.push_back(op);
    } else {
      known->size = std::max(known->size, op.size);
    }
  }
  std::vector<bench::HeavyOp> sized;
  for (const bench::HeavyOp& op : largest) {
    for (const int64_t size : std::visit(SizeLister{op.size}, op.shape))
      sized.push_back({op.shape, size});
  }
  // GEMMs go last: if time runs out they lose the least, as they use cuBLASLt even without a trial.
  std::ranges::stable_sort(sized, {}, [](const bench::HeavyOp& op) {
    if (!std::holds_alternative<cuda::ProductShape>(op.shape)) return 0;
    return std::has_single_bit(static_cast<uint64_t>(op.size)) ? 1 : 2;
  });
  return sized;
}

}  // namespace chorus::tuning
