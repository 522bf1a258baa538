#include "util/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t cost =
          std::min({diagonal + (letter != to[i - 1] ? 1 : 0), costs[i] + 1, costs[i - 1] + 1});
      diagonal = std::exchange(costs[i], cost);
    }
  }
  return costs.back();
}

}  // namespace

std::string Suggest(std::string_view typed, std::span<const std::string> names) {
  constexpr size_t kLongestName = 64;
  constexpr size_t kShortestAbbreviation = 4;
  typed = typed.substr(0, kLongestName);
  size_t best_distance = std::max<size_t>(typed.size() / 3, 2) + 1;
  std::string_view best;
  for (const std::string& name : names) {
    size_t distance = EditDistance(typed, name);
    if (typed.size() >= kShortestAbbreviation && name.starts_with(typed))
      distance = std::min<size_t>(distance, 2);
    if (distance < best_distance) {
      best_distance = distance;
      best = name;
    }
  }
  return best.empty() ? "" : absl::StrCat("; did you mean ", best, "?");
}

}  // namespace chorus
