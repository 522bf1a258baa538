// Finds the file that holds a tokenizer, and tells the kinds apart.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"

namespace chorus {

struct TokenizerSource {
  enum class Kind { kTokenizerJson, kSentencePiece, kVocabAndMerges, kTekken, kTiktoken };

  Kind kind;
  std::filesystem::path file;
  std::filesystem::path merges;  // with kVocabAndMerges, where `file` is the vocabulary
};

// A vocabulary and its merges are paired by name, and `file` may be either.
TokenizerSource IdentifyTokenizer(const std::filesystem::path& file);

// Prefers tokenizer.json, then tokenizer.model, vocab.json, tekken.json and tiktoken.model; else
// there must be only one. NotFound if there is none.
absl::StatusOr<TokenizerSource> FindTokenizer(const std::filesystem::path& folder);

}  // namespace chorus
