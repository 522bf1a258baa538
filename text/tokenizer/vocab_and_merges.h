// Reads GPT-2's vocab.json and merges.txt as the tokenizer.json that transformers makes of them.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

absl::StatusOr<TokenizerFile> ReadVocabAndMerges(const std::filesystem::path& vocab,
                                                 const std::filesystem::path& merges);

}  // namespace chorus::tokenization
