// A tokenizer.json, read in one pass that packs its two large tables instead of building a tree.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/special_tokens.h"
#include "text/token.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/string_list.h"

namespace chorus::tokenization {

struct BpeTables {
  StringList tokens;
  std::vector<TokenId> ids;  // one for each of `tokens`
  StringList merges;         // left, right, left, right, …
};

struct TokenizerFile {
  BpeTables tables;
  // All of the file, with `model.vocab` and `model.merges` left empty.
  std::shared_ptr<const nlohmann::ordered_json> settings;
  SpecialTokens named;  // none for a real tokenizer.json
};

absl::StatusOr<TokenizerFile> ParseTokenizerFile(std::string_view text);

}  // namespace chorus::tokenization
