#include "text/reply/thinking_stream.h"

#include "text/reply/thinking_split.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

bool MayStartWithClosingTag(std::string_view text) {
  return std::ranges::any_of(kThinkingTags, [&](const ThinkingTags& tags) {
    return text.starts_with(tags.end) || tags.end.starts_with(text);
  });
}

}  // namespace

void ThinkingStream::Read(std::string_view text, std::span<const PlacedToken> tokens) {
  if (phase_ == Phase::kStart) FindStart(text, tokens);
  if (phase_ == Phase::kThinking) FindEnd(text, tokens);
  if (phase_ != Phase::kBeforeAnswer) return;
  answer_ = std::min(text.find_first_not_of(kSpaceBeforeAnswer, answer_), text.size());
  if (answer_ < text.size()) phase_ = Phase::kAnswer;
}

void ThinkingStream::FindStart(std::string_view text, std::span<const PlacedToken> tokens) {
  const std::string_view words = StripSpace(text.substr(searched_));
  searched_ = words.empty() ? text.size() : words.data() - text.data();
  const std::string_view rest = text.substr(searched_);
  const auto may_become = [&](const ThinkingTags& tags) {
    return rest.size() < tags.start.size() && tags.start.starts_with(rest);
  };
  if (std::ranges::any_of(kThinkingTags, may_become)) return;

  const std::optional<ThinkingStart> start = FindThinkingStart(text, tokens, prefix_, &tokenizer_);
  phase_ = start ? Phase::kThinking : Phase::kAnswer;
  if (!start) return;
  tags_ = start->tags;
  closing_token_ = tokenizer_.FindToken(start->tags.end);
  searched_ = begin_ = end_ = start->begin;
}

// The thinking surely ends at its own closing tag, as a token if there is one. Any other closing
// tag may end it if that one never comes, so the thought is known only up to the first of those.
void ThinkingStream::FindEnd(std::string_view text, std::span<const PlacedToken> tokens) {
  while (next_token_ < tokens.size()) {
    const PlacedToken& token = tokens[next_token_++];
    if (token.id == closing_token_) return EndAt(token.begin, token.end);
    const auto is_closed_by_it = [&](const ThinkingTags& tags) {
      return tokenizer_.FindToken(tags.end) == token.id;
    };
    if (std::ranges::any_of(kThinkingTags, is_closed_by_it))
      other_closing_token_ = std::min(other_closing_token_, token.begin);
  }
  if (tags_ && !closing_token_) {
    const std::string_view tag = tags_->end;
    if (const size_t at = text.find(tag, searched_); at != std::string_view::npos) {
      next_token_ = std::ranges::lower_bound(tokens, at + tag.size(), {}, &PlacedToken::begin) -
                    tokens.begin();
      return EndAt(at, at + tag.size());
    }
    searched_ = text.size() - std::min(text.size(), tag.size());
  }
  while (end_ < std::min(text.size(), other_closing_token_) &&
         !MayStartWithClosingTag(text.substr(end_))) {
    ++end_;
  }
}

void ThinkingStream::EndAt(size_t tag_begin, size_t tag_end) {
  if (tag_begin < begin_) {
    phase_ = Phase::kUnclear;
    return;
  }
  end_ = tag_begin;
  answer_ = tag_end;
  phase_ = Phase::kBeforeAnswer;
}

}  // namespace chorus::reply
