// Fills the parts of a wire::Result that all kinds of task have, and reads them.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "runtime/engine/completion.h"
#include "tasks.pb.h"
#include "tasks/row.h"

namespace chorus {

// A non-empty `error` is prefixed with the row's origin, if it has one.
wire::Result StartResult(const Row& row, FinishReason reason, std::string_view error,
                         const Usage& usage);

// Of a task that was cancelled before its row was read.
wire::Result UnstartedResult(int64_t place, int32_t sample);

inline FinishReason ReasonOf(const wire::Result& result) {
  return static_cast<FinishReason>(result.reason());
}
inline Usage UsageOf(const wire::Result& result) { return UnpackCounters<Usage>(result.usage()); }

inline void SetIds(std::span<const TokenId> ids, google::protobuf::RepeatedField<int32_t>& field) {
  field.Assign(ids.begin(), ids.end());
}

// Appends to `out`.
void PackScores(std::span<const float> logprobs,
                std::span<const std::vector<ScoredToken>> alternatives, wire::Scores& out);
// None if the lengths of the lists are inconsistent.
std::optional<TokenScores> UnpackScores(const wire::Scores& in);
// As UnpackScores, but empty in that case.
inline TokenScores ScoresIn(const wire::Scores& in) {
  return UnpackScores(in).value_or(TokenScores());
}

// The routes from `first_token` on, which counts from the start of the prompt.
void PackRoutes(const TokenRoutes& routes, int64_t first_token, wire::RoutedExperts& out);
// None unless they are those of exactly `tokens` tokens.
std::optional<TokenRoutes> UnpackRoutes(const wire::RoutedExperts& in, int64_t tokens);

}  // namespace chorus
