#include "session/plan/layouts.h"

#include <algorithm>
#include <numeric>

#include "models/decoder/layout.h"
#include "session/sizes.h"
#include "util/status.h"

namespace chorus::plan {
namespace {

std::vector<int> Choices(int pinned, int multiple) {
  if (pinned > 0) return {pinned};
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= multiple; ++divisor) {
    if (multiple % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// --etp adds communication and saves nothing over --ep, so it is tried only for the factor of the
// ranks that does not divide the number of experts.
bool IsWorthTrying(const DecoderConfig& model, const ParallelSizes& sizes,
                   const ParallelSizes& pinned) {
  if (sizes.expert_tensor == 1 || pinned.expert > 0 || pinned.expert_tensor > 0) return true;
  const ExpertsConfig* experts = model.Find<ExpertsConfig>();
  return experts != nullptr &&
         sizes.expert == std::gcd(experts->count, sizes.expert * sizes.expert_tensor);
}

}  // namespace

absl::StatusOr<std::vector<ParallelSizes>> ListLayouts(const DecoderConfig& model,
                                                       const Hardware& hardware,
                                                       const ParallelSizes& pinned) {
  const ParallelSizes least{std::max(pinned.tensor, 1), std::max(pinned.pipeline, 1),
                            std::max(pinned.expert, 1), std::max(pinned.expert_tensor, 1)};
  RETURN_IF_ERROR(CheckLayout(model, least));
  if (!Mesh::Create(hardware.ranks, least).ok()) {
    return Invalid(
        FlagsOf(least), " needs a multiple of ",
        least.pipeline * std::lcm<int64_t>(least.tensor, least.expert * least.expert_tensor),
        " ranks, and --gpus is ", hardware.ranks);
  }

  // Tensor groups stay within a node.
  std::vector<ParallelSizes> layouts;
  for (const int stages : Choices(pinned.pipeline, hardware.ranks)) {
    for (const int tensor : Choices(pinned.tensor, hardware.ranks_per_node)) {
      for (const int expert : Choices(pinned.expert, hardware.ranks / stages)) {
        for (const int expert_tensor : Choices(pinned.expert_tensor, hardware.ranks_per_node)) {
          const ParallelSizes sizes{tensor, stages, expert, expert_tensor};
          if (IsWorthTrying(model, sizes, pinned) && Mesh::Create(hardware.ranks, sizes).ok() &&
              CheckLayout(model, sizes).ok()) {
            layouts.push_back(sizes);
          }
        }
      }
    }
  }
  return layouts;
}

}  // namespace chorus::plan
