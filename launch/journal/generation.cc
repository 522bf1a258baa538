#include "launch/journal/generation.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "journal.pb.h"
#include "launch/digest.h"

namespace chorus::journal {
namespace {

uint64_t DigestOf(std::span<const TokenId> ids) {
  return Digest({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
}

void PackScores(const TokenScores& scores, size_t first, proto::Scores& out) {
  for (const float logprob : scores.logprobs | std::views::drop(first)) out.add_logprobs(logprob);
  for (const std::vector<ScoredToken>& tokens : scores.alternatives | std::views::drop(first)) {
    out.add_alternative_counts(static_cast<int32_t>(tokens.size()));
    for (const ScoredToken& token : tokens) {
      out.add_alternative_ids(token.id);
      out.add_alternative_logprobs(token.logprob);
    }
  }
}

bool UnpackScores(const proto::Scores& in, TokenScores& scores) {
  scores.logprobs.assign(in.logprobs().begin(), in.logprobs().end());
  const int listed = std::min(in.alternative_ids_size(), in.alternative_logprobs_size());
  int next = 0;
  for (const int32_t count : in.alternative_counts()) {
    if (count < 0 || count > listed - next) return false;
    std::vector<ScoredToken>& tokens = scores.alternatives.emplace_back();
    for (const int end = next + count; next < end; ++next) {
      tokens.push_back({in.alternative_ids(next), in.alternative_logprobs(next)});
    }
  }
  return true;
}

}  // namespace

bool SavedGeneration::Follows(std::span<const TokenId> prompt) const {
  return prompt_digest == DigestOf(prompt);
}

std::string PackGeneration(const Completion& so_far, size_t first_token,
                           std::span<const TokenId> prompt, bool keep_prompt_ids,
                           PromptEnding ending) {
  proto::Generation out;
  out.mutable_tokens()->Add(so_far.tokens.begin() + first_token, so_far.tokens.end());
  PackScores(so_far.scores, first_token, *out.mutable_scores());
  out.set_seconds(so_far.seconds);
  if (first_token == 0) {
    out.set_prompt_digest(DigestOf(prompt));
    out.set_opens_thinking(ending.opens_thinking);
    out.set_continues_text(ending.continues_text);
    out.set_prompt_tokens(static_cast<int32_t>(prompt.size()));
    if (keep_prompt_ids) out.mutable_prompt_ids()->Add(prompt.begin(), prompt.end());
    PackScores(so_far.prompt_scores, 0, *out.mutable_prompt_scores());
    out.set_cached_prompt_tokens(so_far.cached_prompt_tokens);
  }
  return out.SerializeAsString();
}

std::optional<SavedGeneration> UnpackGeneration(std::string_view bytes) {
  proto::Generation in;
  if (bytes.size() > INT_MAX || !in.ParseFromString(bytes)) return std::nullopt;
  SavedGeneration saved{.completion = {.reason = FinishReason::kInterrupted,
                                       .tokens = {in.tokens().begin(), in.tokens().end()},
                                       .cached_prompt_tokens = in.cached_prompt_tokens(),
                                       .seconds = in.seconds()},
                        .prompt_digest = in.prompt_digest(),
                        .prompt_tokens = in.prompt_tokens(),
                        .prompt_ids = {in.prompt_ids().begin(), in.prompt_ids().end()},
                        .ending = {in.opens_thinking(), in.continues_text()}};
  if (!UnpackScores(in.scores(), saved.completion.scores) ||
      !UnpackScores(in.prompt_scores(), saved.completion.prompt_scores)) {
    return std::nullopt;
  }
  return saved;
}

}  // namespace chorus::journal
