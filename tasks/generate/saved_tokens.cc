#include "tasks/generate/saved_tokens.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "tasks/results.h"
#include "util/digest.h"

namespace chorus {
namespace {

uint64_t DigestOf(std::span<const TokenId> ids) {
  return Digest({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
}

}  // namespace

bool SavedGeneration::Follows(std::span<const TokenId> prompt) const {
  return prompt_digest == DigestOf(prompt);
}

std::string PackGeneration(const Completion& so_far, size_t first_token,
                           std::span<const TokenId> prompt, bool keep_prompt_ids,
                           PromptEnding ending) {
  wire::SavedTokens out;
  out.mutable_tokens()->Add(so_far.tokens.begin() + first_token, so_far.tokens.end());
  const auto from_first = [&](const auto& list) {
    return std::span(list).subspan(std::min(first_token, list.size()));
  };
  PackScores(from_first(so_far.scores.logprobs), from_first(so_far.scores.alternatives),
             *out.mutable_scores());
  out.set_seconds(so_far.seconds);
  if (so_far.routes.layers > 0) {
    // The earlier chunks have the routes of all tokens before their last.
    const size_t saved = first_token == 0 ? 0 : prompt.size() + first_token - 1;
    PackRoutes(so_far.routes, static_cast<int64_t>(saved), *out.mutable_routed_experts());
  }
  if (first_token == 0) {
    out.set_prompt_digest(DigestOf(prompt));
    out.set_opens_thinking(ending.opens_thinking);
    out.set_continues_text(ending.continues_text);
    out.set_prompt_tokens(static_cast<int32_t>(prompt.size()));
    if (keep_prompt_ids) out.mutable_prompt_ids()->Add(prompt.begin(), prompt.end());
    PackScores(so_far.prompt_scores.logprobs, so_far.prompt_scores.alternatives,
               *out.mutable_prompt_scores());
    out.set_cached_prompt_tokens(static_cast<int32_t>(so_far.usage.cached_prompt_tokens));
  }
  return out.SerializeAsString();
}

std::optional<SavedGeneration> UnpackGeneration(std::string_view bytes) {
  wire::SavedTokens in;
  if (bytes.size() > INT_MAX || !in.ParseFromString(bytes)) return std::nullopt;
  std::optional<TokenScores> scores = UnpackScores(in.scores());
  std::optional<TokenScores> prompt_scores = UnpackScores(in.prompt_scores());
  std::optional<TokenRoutes> routes = TokenRoutes();
  if (in.has_routed_experts())
    routes = UnpackRoutes(in.routed_experts(), int64_t{in.prompt_tokens()} + in.tokens_size() - 1);
  if (!scores || !prompt_scores || !routes) return std::nullopt;
  return SavedGeneration{.completion = {.reason = FinishReason::kInterrupted,
                                        .tokens = {in.tokens().begin(), in.tokens().end()},
                                        .scores = *std::move(scores),
                                        .prompt_scores = *std::move(prompt_scores),
                                        .usage = {.prompt_tokens = std::max(in.prompt_tokens(), 0),
                                                  .cached_prompt_tokens = in.cached_prompt_tokens(),
                                                  .generated_tokens = in.tokens_size()},
                                        .seconds = in.seconds(),
                                        .routes = *std::move(routes)},
                         .prompt_digest = in.prompt_digest(),
                         .prompt_ids = {in.prompt_ids().begin(), in.prompt_ids().end()},
                         .ending = {in.opens_thinking(), in.continues_text()}};
}

}  // namespace chorus
