#include "text/tokenizer/thinking.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Each message of gpt-oss starts with the first token, its channel's name, and the second token.
constexpr std::string_view kHarmonyChannel = "<|channel|>";
constexpr std::string_view kHarmonyMessage = "<|message|>";
constexpr std::string_view kHarmonyThinking = "analysis";
// Gemma 4 has only its thinking in a channel.
constexpr ThinkingTags kGemmaChannel = {"<|channel>", "<channel|>"};

}  // namespace

std::optional<ThinkingTags> FindOpenThinking(std::string_view prompt, bool continued,
                                             std::optional<ThinkingTags> own) {
  const auto is_open = [&](const ThinkingTags& tags) {
    if (!continued && !StripSpace(prompt).ends_with(StripSpace(tags.start))) return false;
    const size_t at = prompt.rfind(tags.start);
    return at != std::string_view::npos && prompt.find(tags.end, at) == std::string_view::npos;
  };
  if (own && is_open(*own)) return own;
  const auto* known = std::ranges::find_if(kThinkingTags, is_open);
  return known != kThinkingTags.end() ? std::optional(*known) : std::nullopt;
}

AnswerFinder::AnswerFinder(const Tokenizer& tokenizer, Thinking thinking) : tokenizer_(&tokenizer) {
  if (thinking == Thinking::kPossible) phase_ = Phase::kStart;
  if (thinking == Thinking::kOpen) phase_ = Phase::kThinking;
}

void AnswerFinder::Append(TokenId id, std::string_view text, size_t old_size) {
  at_ = std::min(at_, text.size());  // invalid UTF-8 can rewrite and shorten the text
  if (phase_ == Phase::kStart) FindStart(id, text, old_size);
  if (phase_ == Phase::kThinking) FindEnd(id, text, old_size);
  if (phase_ == Phase::kThinking && may_have_channels_) FindAnswerChannel(id, text);
  if (phase_ != Phase::kBeforeAnswer) return;
  at_ = std::min(text.find_first_not_of(kSpaceBeforeAnswer, at_), text.size());
  if (at_ < text.size()) phase_ = Phase::kAnswer;
}

std::optional<size_t> AnswerFinder::answer() const {
  if (phase_ == Phase::kStart) return 0;
  return phase_ == Phase::kAnswer ? std::optional(at_) : std::nullopt;
}

void AnswerFinder::FindStart(TokenId id, std::string_view text, size_t old_size) {
  while (at_ < text.size() && absl::ascii_isspace(text[at_])) ++at_;
  const std::string_view rest = text.substr(at_);
  bool undecided = false;
  for (const ThinkingTags& tags : kThinkingTags) {
    const bool by_token = at_ >= old_size && tokenizer_->FindToken(tags.start) == id;
    if (by_token || rest.starts_with(tags.start)) {
      phase_ = Phase::kThinking;
      tags_ = {&tags, 1};
      may_have_channels_ = false;
      spelled_out_ = !by_token;
      return;
    }
    undecided |= tags.start.starts_with(rest);
  }
  if (at_ >= old_size && (tokenizer_->FindToken(kHarmonyChannel) == id ||
                          tokenizer_->FindToken(kGemmaChannel.start) == id)) {
    phase_ = Phase::kThinking;
    tags_ = {};
    return;
  }
  if (undecided) return;
  phase_ = Phase::kAnswer;
  at_ = 0;
}

void AnswerFinder::FindEnd(TokenId id, std::string_view text, size_t old_size) {
  for (const ThinkingTags& tags : tags_) {
    const std::optional<TokenId> token = tokenizer_->FindToken(tags.end);
    // A model that has tokens for its tags may spell one out only to talk about it.
    const size_t spelled =
        token && !spelled_out_
            ? std::string_view::npos
            : text.find(tags.end, old_size - std::min(old_size, tags.end.size()));
    if (token != id && spelled == std::string_view::npos) continue;
    at_ = token == id ? text.size() : spelled + tags.end.size();
    phase_ = Phase::kBeforeAnswer;
    return;
  }
}

void AnswerFinder::FindAnswerChannel(TokenId id, std::string_view text) {
  if (tokenizer_->FindToken(kHarmonyChannel) == id) {
    at_ = text.size();
  } else if (tokenizer_->FindToken(kGemmaChannel.end) == id ||
             (tokenizer_->FindToken(kHarmonyMessage) == id &&
              !text.substr(at_).starts_with(kHarmonyThinking))) {
    at_ = text.size();
    phase_ = Phase::kBeforeAnswer;
  }
}

}  // namespace chorus
