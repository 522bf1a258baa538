// Mistral's tekken.json, which ranks byte strings and lists no merges.
#pragma once

#include <filesystem>

#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

absl::StatusOr<TokenizerFile> ReadTekken(const std::filesystem::path& path);

}  // namespace chorus::tokenization
