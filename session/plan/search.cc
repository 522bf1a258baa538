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
absl::Status TryLayouts(Findings& findings, size_t most) {
  ASSIGN_OR_RETURN(
      std::vector<ParallelSizes> candidates,
      ListLayouts(findings.config.decoder, findings.hardware, findings.options.plan.pinned));
  std::ranges::stable_sort(candidates, std::greater(), [](const ParallelSizes& sizes) {
    return std::tuple(sizes.pipeline * sizes.expert * sizes.expert_tensor * sizes.tensor,
                      sizes.tensor);
  });
  absl::Status first_refusal;
  for (const ParallelSizes& sizes : candidates) {
    if (findings.layouts.size() == most) break;
    absl::StatusOr<Forecast> forecast = ForecastLayout(findings.options, findings.config,
                                                       findings.hardware, findings.workload, sizes);
    if (forecast.ok()) {
      findings.layouts.push_back(*std::move(forecast));
    } else {
      ++findings.too_large;
      first_refusal.Update(Annotate(forecast.status(), "no layout fits; with " + FlagsOf(sizes)));
    }
  }
  std::ranges::stable_sort(findings.layouts, IsBetter);
  return findings.layouts.empty() ? first_refusal : absl::OkStatus();
}

// Doubles the ranks until the model fits.
std::string AdviseMoreRanks(const Findings& findings) {
  PlannedSession options = findings.options;
  for (options.plan.ranks *= 2; options.plan.ranks <= kMostRanksSuggested;
       options.plan.ranks *= 2) {
    if (options.engine.device == DeviceKind::kCpu) {  // more ranks need more nodes
      options.plan.ranks_per_node = findings.hardware.ranks_per_node;
    }
    const absl::StatusOr<Hardware> more = DescribeHardware(options);
    if (!more.ok()) continue;
    Findings tried{options, findings.config, *more, findings.workload};
    if (TryLayouts(tried, 1).ok()) return absl::StrCat(". It fits with --gpus ", more->ranks);
  }
  return "";
}

}  // namespace

absl::Status FindLayouts(Findings& findings) {
  absl::Status found = TryLayouts(findings, SIZE_MAX);
  if (absl::IsResourceExhausted(found)) return Invalid(found.message(), AdviseMoreRanks(findings));
  return found;
}

}  // namespace chorus::plan
