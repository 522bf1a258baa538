// --split-reasoning: parts what a model thinks, between tags such as <think>, from what it answers.
#pragma once

#include <string>

#include "runtime/engine/completion.h"
#include "runtime/engine/engine.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

struct Response {
  std::string answer;
  std::string reasoning;
};

// If a response to this prompt starts inside the thinking, the tag that would end it; else empty.
// With `continued`, the prompt may hold the start of the thinking.
std::string_view OpenThinkingEnd(std::string_view prompt, bool continued);

// Thinking that was cut short leaves no answer. The tokenizer may be null if there are no tokens.
Response SplitReasoning(const Completion& completion, bool opened, const Tokenizer* tokenizer,
                        const StopRules& decoding);

}  // namespace chorus
