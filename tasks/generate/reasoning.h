// --split-reasoning: separates a model's thinking, between tags such as <think>, from its answer.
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

// The closing tag if the prompt ends inside a thinking block; else empty. Only with `continued` may
// text follow the opening tag.
std::string_view OpenThinkingEnd(std::string_view prompt, bool continued);

// Thinking that was cut short leaves no answer. The tokenizer may be null if there are no tokens.
Response SplitReasoning(const Completion& completion, bool opened, const Tokenizer* tokenizer,
                        const StopRules& decoding);

}  // namespace chorus
