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

// What an export needs to know of the prompt to make a row's text.
struct PromptEnding {
  bool opens_thinking = false;
  bool continues_text = false;
};

struct SavedGeneration {
  // Another release may make other tokens of the same row.
  bool Follows(std::span<const TokenId> prompt) const;

  Completion completion;  // without a text
  uint64_t prompt_digest = 0;
  std::vector<TokenId> prompt_ids;  // if they were kept
  PromptEnding ending;
};

// What `so_far` has from `first_token` on.
std::string PackGeneration(const Completion& so_far, size_t first_token,
                           std::span<const TokenId> prompt, bool keep_prompt_ids,
                           PromptEnding ending = {});

// `bytes` are the packs of one row, joined. None if they are malformed.
std::optional<SavedGeneration> UnpackGeneration(std::string_view bytes);

}  // namespace chorus
