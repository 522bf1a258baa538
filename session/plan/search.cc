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

// The least loss of precision with which the model fits the same ranks.
std::string AdviseQuantizing(const LayoutSearch& search) {
  const QuantizeOptions& given = search.options.model.quantize;
  const auto& quantizes_inputs = search.hardware.footprint.quantizes_inputs;
  const bool multiplies_fp8 = quantizes_inputs && quantizes_inputs({.code = CodeType::kFp8});
  const CodeType eight_bits = multiplies_fp8 ? CodeType::kFp8 : CodeType::kInt8;
  std::vector<CodeType> weights = {given.weights};
  if (search.config.decoder.quantization == nullptr) {
    if (given.weights == CodeType::kNone) weights.push_back(eight_bits);
    if (given.weights != CodeType::kInt4) weights.push_back(CodeType::kInt4);
  }
  for (const CodeType code : weights) {
    for (const bool smaller_cache : {false, true}) {
      if (smaller_cache ? given.cache != CodeType::kNone : code == given.weights) continue;
      PlannedSession options = search.options;
      options.model.quantize.weights = code;
      if (smaller_cache) options.model.quantize.cache = CodeType::kInt8;
      LayoutSearch tried{options, search.config, search.hardware, search.workload};
      if (!TryLayouts(tried, 1).ok()) continue;
      return absl::StrCat(". With some loss of precision, it fits these ranks with",
                          code != given.weights ? absl::StrCat(" --quantize ", NameOf(code)) : "",
                          smaller_cache ? " --kv-cache-dtype int8" : "");
    }
  }
  return "";
}

}  // namespace

absl::Status FindLayouts(LayoutSearch& search) {
  absl::Status found = TryLayouts(search, SIZE_MAX);
  if (!absl::IsResourceExhausted(found)) return found;
  return Invalid(found.message(), AdviseMoreRanks(search), AdviseQuantizing(search));
}

}  // namespace chorus::plan
