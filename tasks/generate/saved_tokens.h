// Packs the tokens and scores of an unfinished row for the journal, and unpacks them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine/completion.h"

namespace chorus {

// What an export needs to know about the prompt in order to decode a row's saved tokens.
struct PromptEnding {
  bool opens_thinking = false;
  bool continues_text = false;
};

struct SavedGeneration {
  // Whether the tokens follow `prompt`. Another release may tokenize the same row differently.
  bool Follows(std::span<const TokenId> prompt) const;

  Completion completion;  // without a text
  uint64_t prompt_digest = 0;
  std::vector<TokenId> prompt_ids;  // if they were kept
  PromptEnding ending;
};

// Serializes the tokens, scores and routes of `so_far`, from `first_token` on.
std::string PackGeneration(const Completion& so_far, size_t first_token,
                           std::span<const TokenId> prompt, bool keep_prompt_ids,
                           PromptEnding ending = {});

// `bytes` is one row's PackGeneration results, concatenated. None if it is malformed.
std::optional<SavedGeneration> UnpackGeneration(std::string_view bytes);

}  // namespace chorus
