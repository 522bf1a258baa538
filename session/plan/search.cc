#include "session/plan/search.h"

#include <algorithm>
#include <tuple>

#include "session/plan/layouts.h"
#include "session/sizes.h"
#include "util/status.h"

namespace chorus::plan {
namespace {

constexpr int kMostRanksSuggested = 1024;

bool IsBetter(const Forecast& one, const Forecast& other) {
  if (one.roofline && other.roofline) {
    return one.roofline->tokens_per_second > other.roofline->tokens_per_second;
  }
  // Without speeds, prefer replicas and then pipeline stages, which communicate the least.
  const auto order = [](const Forecast& layout) {
    const ParallelSizes& sizes = layout.sizes;
    return std::tuple(-layout.replicas, sizes.expert * sizes.expert_tensor, sizes.tensor);
  };
  return order(one) < order(other);
}

// Tries the layouts, largest replicas first, until `most` fit. If none does, returns the error of
// the first.
absl::Status TryLayouts(LayoutSearch& search, size_t most) {
  ASSIGN_OR_RETURN(std::vector<ParallelSizes> candidates,
                   ListLayouts(search.config.decoder, search.hardware, search.options.plan.pinned));
  std::ranges::stable_sort(candidates, std::greater(), [](const ParallelSizes& sizes) {
    return std::tuple(sizes.pipeline * sizes.expert * sizes.expert_tensor * sizes.tensor,
                      sizes.tensor);
  });
  absl::Status first_refusal;
  for (const ParallelSizes& sizes : candidates) {
    if (search.layouts.size() == most) break;
    absl::StatusOr<Forecast> forecast =
        ForecastLayout(search.options, search.config, search.hardware, search.workload, sizes);
    if (forecast.ok()) {
      search.layouts.push_back(*std::move(forecast));
    } else {
      ++search.too_large;
      first_refusal.Update(Annotate(forecast.status(), "no layout fits; with " + FlagsOf(sizes)));
    }
  }
  std::ranges::stable_sort(search.layouts, IsBetter);
  return search.layouts.empty() ? first_refusal : absl::OkStatus();
}

// Doubles the ranks until the model fits.
std::string AdviseMoreRanks(const LayoutSearch& search) {
  PlannedSession options = search.options;
  for (options.plan.ranks *= 2; options.plan.ranks <= kMostRanksSuggested;
       options.plan.ranks *= 2) {
    if (options.engine.device == DeviceKind::kCpu) {  // more ranks need more nodes
      options.plan.ranks_per_node = search.hardware.ranks_per_node;
    }
    const absl::StatusOr<Hardware> more = DescribeHardware(options);
    if (!more.ok()) continue;
    LayoutSearch tried{options, search.config, *more, search.workload};
    if (TryLayouts(tried, 1).ok()) return absl::StrCat(". It fits with --gpus ", more->ranks);
  }
  return "";
}

}  // namespace

absl::Status FindLayouts(LayoutSearch& search) {
  absl::Status found = TryLayouts(search, SIZE_MAX);
  if (absl::IsResourceExhausted(found)) return Invalid(found.message(), AdviseMoreRanks(search));
  return found;
}

}  // namespace chorus::plan
