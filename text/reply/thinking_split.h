// Finds the thinking that any model may write first, between one of the pairs of kThinkingTags.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "text/reply/control_tokens.h"
#include "text/reply/reply.h"
#include "text/tokenizer/thinking.h"

namespace chorus::reply {

struct ThinkingSplit {
  std::string_view reasoning;
  size_t answer = 0;  // where it starts in the text; at its end if the thinking was cut short
  std::span<const PlacedToken> answer_tokens;
};

struct ThinkingStart {
  enum class Opener { kToken, kText, kPrompt };

  ThinkingTags tags;
  size_t begin = 0;  // in the text, after the opening tag
  Opener opener = Opener::kToken;
};

// These give nothing if the reply has no such thinking. The prompt opened one if the prefix is an
// opening tag. `tokenizer` may be null if there are no tokens.
std::optional<ThinkingStart> FindThinkingStart(std::string_view text,
                                               std::span<const PlacedToken> tokens,
                                               std::string_view prefix, const Tokenizer* tokenizer);
std::optional<ThinkingSplit> SplitThinking(const ReplyInput& input,
                                           std::span<const PlacedToken> tokens,
                                           const Tokenizer* tokenizer);

}  // namespace chorus::reply
