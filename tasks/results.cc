#include "tasks/results.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace chorus {

wire::Result StartResult(const Row& row, FinishReason reason, std::string_view error,
                         const Usage& usage) {
  wire::Result result;
  result.set_index(row.index);
  result.set_reason(static_cast<uint32_t>(reason));
  if (!error.empty())
    result.set_error(absl::StrCat(row.origin, row.origin.empty() ? "" : ": ", error));
  PackCounters(usage, *result.mutable_usage());
  return result;
}

wire::Result UnstartedResult(int64_t place, int32_t sample) {
  wire::Result result = StartResult({}, FinishReason::kInterrupted, "", {});
  result.set_place(place);
  result.set_sample(sample);
  return result;
}

void PackScores(std::span<const float> logprobs,
                std::span<const std::vector<ScoredToken>> alternatives, wire::Scores& out) {
  out.mutable_logprobs()->Add(logprobs.begin(), logprobs.end());
  for (const std::vector<ScoredToken>& tokens : alternatives) {
    out.add_alternative_counts(static_cast<int32_t>(tokens.size()));
    for (const ScoredToken& token : tokens) {
      out.add_alternative_ids(token.id);
      out.add_alternative_logprobs(token.logprob);
    }
  }
}

std::optional<TokenScores> UnpackScores(const wire::Scores& in) {
  TokenScores scores{.logprobs = {in.logprobs().begin(), in.logprobs().end()}};
  const int listed = std::min(in.alternative_ids_size(), in.alternative_logprobs_size());
  int next = 0;
  for (const int32_t count : in.alternative_counts()) {
    if (count < 0 || count > listed - next) return std::nullopt;
    std::vector<ScoredToken>& tokens = scores.alternatives.emplace_back();
    tokens.reserve(count);
    for (const int end = next + count; next < end; ++next)
      tokens.push_back({in.alternative_ids(next), in.alternative_logprobs(next)});
  }
  return scores;
}

void PackRoutes(const TokenRoutes& routes, int64_t first_token, wire::RoutedExperts& out) {
  out.set_layers(routes.layers);
  out.set_per_layer(routes.per_layer);
  out.mutable_ids()->Assign(routes.experts.begin() + first_token * routes.per_token(),
                            routes.experts.end());
}

std::optional<TokenRoutes> UnpackRoutes(const wire::RoutedExperts& in, int64_t tokens) {
  if (in.layers() <= 0 || in.per_layer() <= 0) return std::nullopt;
  TokenRoutes routes{in.layers(), in.per_layer(), {in.ids().begin(), in.ids().end()}};
  if (in.ids_size() % routes.per_token() != 0 || routes.tokens() != tokens) return std::nullopt;
  return routes;
}

}  // namespace chorus
