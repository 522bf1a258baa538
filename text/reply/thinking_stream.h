// SplitThinking for a reply that is still growing.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "text/reply/control_tokens.h"
#include "text/tokenizer/thinking.h"

namespace chorus::reply {

// It reports only what holds however the reply goes on, so it waits wherever a tag may have begun.
class ThinkingStream {
 public:
  // The arguments outlive it. `prefix` is ReplyInput's.
  ThinkingStream(const Tokenizer& tokenizer, std::string_view prefix)
      : tokenizer_(tokenizer), prefix_(prefix) {}

  // Both arguments start with those of the call before.
  void Read(std::string_view text, std::span<const PlacedToken> tokens);

  bool has_thinking() const { return tags_.has_value(); }
  // The part of the text that is known to be thinking, with any white space around it.
  size_t thought_begin() const { return begin_; }
  size_t thought_end() const { return end_; }
  // The answer starts no earlier than this, and exactly here once `answers`.
  size_t before_answer() const { return std::max(end_, answer_); }
  bool answers() const { return phase_ == Phase::kAnswer; }
  size_t first_answer_token() const { return next_token_; }

 private:
  enum class Phase { kStart, kThinking, kBeforeAnswer, kAnswer, kUnclear };

  void FindStart(std::string_view text, std::span<const PlacedToken> tokens);
  void FindEnd(std::string_view text, std::span<const PlacedToken> tokens);
  void EndAt(size_t tag_begin, size_t tag_end);

  const Tokenizer& tokenizer_;
  const std::string_view prefix_;
  Phase phase_ = Phase::kStart;
  std::optional<ThinkingTags> tags_;
  std::optional<TokenId> closing_token_;
  size_t searched_ = 0;  // in the text: for its first word, and then for the closing tag
  size_t next_token_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t answer_ = 0;
  size_t other_closing_token_ = std::string_view::npos;  // where the first one is in the text
};

}  // namespace chorus::reply
