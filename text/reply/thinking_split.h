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

// Nothing if the reply has no such thinking. The prompt opened one if `input.prefix` is an opening
// tag. `tokenizer` may be null if there are no tokens.
std::optional<ThinkingSplit> SplitThinking(const ReplyInput& input,
                                           std::span<const PlacedToken> tokens,
                                           const Tokenizer* tokenizer);

}  // namespace chorus::reply
